"""Answering with server-sent events, which the threads of a request's work may send."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import suppress
from typing import Any

from fastapi.responses import StreamingResponse

from beamcli.server.refusals import refusal

Send = Callable[[Any], None]


async def streamed(path: str, work: Callable[[Send], Coroutine[Any, Any, None]]) -> Any:
    """The answer begins with the first event, so an error before that has its own status."""
    loop, queue = asyncio.get_running_loop(), asyncio.Queue[Any]()

    def send(event: Any) -> None:
        with suppress(RuntimeError):  # the server has stopped
            loop.call_soon_threadsafe(queue.put_nowait, event)

    async def run() -> None:
        try:
            await work(send)
        except Exception as error:
            send(error)
        finally:
            send(None)

    async def lines(event: Any) -> AsyncIterator[bytes]:
        try:
            while event is not None:
                if isinstance(event, Exception):
                    data = bytes(refusal(path, event).body)
                else:
                    data = (event if isinstance(event, str) else json.dumps(event)).encode()
                yield b"data: " + data + b"\n\n"
                event = await queue.get()
        finally:
            task.cancel()

    task = asyncio.create_task(run())
    if isinstance(first := await queue.get(), Exception):
        raise first
    headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}  # a proxy must not hold them
    return StreamingResponse(lines(first), headers=headers, media_type="text/event-stream")
