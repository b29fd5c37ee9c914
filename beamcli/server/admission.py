"""Letting requests in, up to a number of lines. The engine's scheduler then batches their lines."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from typing import TypeVar

from fastapi import HTTPException, Request

from beamcli.server.guard import BUSY

Value = TypeVar("Value")
_AT_ONCE = 256  # requests, each of which has a thread that waits for the engine


class Admission:
    """For the event loop's thread alone."""

    def __init__(self, most_lines: int) -> None:
        self.lines, self._most_lines = 0, most_lines
        self._threads = ThreadPoolExecutor(_AT_ONCE, "beamcli-server")

    async def answer(self, request: Request, lines: int, work: Callable[[Event], Value]) -> Value:
        """`work` is told when to give up. The request's body must have been read."""
        if lines > self._most_lines:
            raise HTTPException(413, f"a request may have {self._most_lines} lines")
        if self.lines + lines > self._most_lines:
            raise HTTPException(503, "the queue is full; try again in a moment", BUSY)
        self.lines, abandoned = self.lines + lines, Event()
        answer = asyncio.get_running_loop().run_in_executor(self._threads, work, abandoned)
        left = asyncio.ensure_future(request.receive())  # what comes after the body is a goodbye
        try:
            await asyncio.wait([answer, left], return_when=asyncio.FIRST_COMPLETED)  # type: ignore[type-var]
            if not answer.done():
                raise HTTPException(499, "the client has left")
            return answer.result()
        finally:
            self.lines -= lines
            abandoned.set()
            left.cancel()
            answer.cancel()

    def close(self) -> None:
        self._threads.shutdown()
