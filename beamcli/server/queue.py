"""Requests with equal options that wait together share one window, and so its batches."""

import asyncio
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from threading import Event
from typing import Any

from fastapi import HTTPException, Request

from beamcli.server.guard import BUSY

Work = Callable[[list[Any], Event], Sequence[Any]]  # items, and when to give up -> their answers
_LULL = 0.002  # seconds without a new request, after which no more are expected
_AT_ONCE = 4  # sets of options, so that one slow search leaves the other cores of use


@dataclass(eq=False)
class _Ticket:
    items: Sequence[Any]
    answers: asyncio.Future[Sequence[Any]] = field(default_factory=asyncio.Future)


class Queue:
    """For the event loop's thread alone."""

    def __init__(self, most_lines: int, window_size: int) -> None:
        self.lines, self._most_lines, self._window_size = 0, most_lines, window_size
        self._waiting: dict[Hashable, list[_Ticket]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._threads = ThreadPoolExecutor(_AT_ONCE, "beamcli-server")

    async def answers(
        self, request: Request, key: Hashable, work: Work, items: Sequence[Any]
    ) -> Sequence[Any]:
        """`work` must be the same for equal keys. The request's body must have been read."""
        if len(items) > self._most_lines:
            raise HTTPException(413, f"a request may have {self._most_lines} lines")
        if self.lines + len(items) > self._most_lines:
            raise HTTPException(503, "the queue is full; try again in a moment", BUSY)
        if key not in self._waiting:
            self._waiting[key] = []
            self._tasks.add(task := asyncio.create_task(self._work_off(key, work)))
            task.add_done_callback(self._tasks.discard)
        waiting, ticket = self._waiting[key], _Ticket(items)
        waiting.append(ticket)
        self.lines += len(items)
        # What comes after the body is a goodbye.
        left: asyncio.Future[Any] = asyncio.ensure_future(request.receive())
        try:
            await asyncio.wait([ticket.answers, left], return_when=asyncio.FIRST_COMPLETED)
            if not ticket.answers.done():
                raise HTTPException(499, "the client has left")
            return ticket.answers.result()
        finally:
            self.lines -= len(items)
            left.cancel()
            ticket.answers.cancel()
            if ticket in waiting:
                waiting.remove(ticket)

    def close(self) -> None:
        self._threads.shutdown()

    async def _work_off(self, key: Hashable, work: Work) -> None:
        waiting = self._waiting[key]
        while waiting:
            tickets, size = [waiting.pop(0)], 0
            while waiting and (size := size + len(waiting[0].items)) < self._window_size:
                tickets.append(waiting.pop(0))
            await self._run(tickets, work)
            # Clients that were just answered tend to ask again at once. Without this wait, the
            # crowd would split into one large window and one that is nearly empty.
            seen, expected = -1, len(waiting) + len(tickets)
            while expected > 1 and seen < (seen := len(waiting)) < expected:
                await asyncio.sleep(_LULL)
        del self._waiting[key]

    async def _run(self, tickets: list[_Ticket], work: Work) -> None:
        abandoned, items = Event(), [item for ticket in tickets for item in ticket.items]
        for_all = asyncio.gather(*(ticket.answers for ticket in tickets), return_exceptions=True)
        for_all.add_done_callback(lambda _: abandoned.set())  # early only if all clients have left

        def attempt() -> Sequence[Any] | Exception:
            try:
                return work(items, abandoned)
            except Exception as error:  # it is each request's answer, and the queue must go on
                return error

        found, start = await asyncio.get_running_loop().run_in_executor(self._threads, attempt), 0
        for ticket in tickets:
            end = start + len(ticket.items)
            if not ticket.answers.done():
                if isinstance(found, Exception):
                    ticket.answers.set_exception(found)
                else:
                    ticket.answers.set_result(found[start:end])
            start = end
