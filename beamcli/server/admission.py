"""Letting requests in, up to a number of sentences, which the engine's scheduler then batches."""

import asyncio
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from threading import Event, Lock
from typing import TypeVar

from fastapi import HTTPException, Request

from beamcli.server.guard import BUSY
from beamcli.server.options import MAX_REQUESTS

Value = TypeVar("Value")


class Admission:
    """A request is known by the event that tells its work to give up."""

    def __init__(self, most_sentences: int) -> None:
        self._most, self._taken, self._lock = most_sentences, dict[Event, int](), Lock()
        # Each request has a thread that waits for the engine.
        self._threads = ThreadPoolExecutor(MAX_REQUESTS, "beamcli-server")

    @property
    def sentences(self) -> int:
        with self._lock:
            return sum(self._taken.values())

    async def answer(self, request: Request, lines: int, work: Callable[[Event], Value]) -> Value:
        """Each line counts as one sentence until `work` knows better. The body must be read."""
        with self._lock:
            self._take(abandoned := Event(), lines)
        answer = asyncio.get_running_loop().run_in_executor(self._threads, work, abandoned)
        left = asyncio.ensure_future(request.receive())  # what comes after the body is a goodbye
        try:
            await asyncio.wait([answer, left], return_when=asyncio.FIRST_COMPLETED)  # type: ignore[type-var]
            if not answer.done():
                raise HTTPException(499, "the client has left")
            return answer.result()
        finally:
            with self._lock:
                del self._taken[abandoned]
                abandoned.set()
            left.cancel()
            answer.cancel()

    def add(self, abandoned: Event, sentences: int) -> None:
        """For a request's work to call. It raises if that must not go on."""
        with self._lock:
            if abandoned.is_set():
                raise CancelledError
            self._take(abandoned, sentences)

    def close(self) -> None:
        with self._lock:
            for abandoned in self._taken:
                abandoned.set()
        self._threads.shutdown(wait=False)  # one step of a large model could outlast the deadline

    def _take(self, abandoned: Event, sentences: int) -> None:
        if (own := self._taken.get(abandoned, 0) + sentences) > self._most:
            raise HTTPException(413, f"a request may have {self._most:,} sentences; send fewer")
        if sum(self._taken.values()) + sentences > self._most:
            raise HTTPException(503, "the queue is full; try again in a moment", BUSY)
        self._taken[abandoned] = own
