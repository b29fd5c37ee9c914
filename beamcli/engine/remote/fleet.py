"""Carrying requests to the schedulers of worker processes, and again if a worker dies."""

import logging
import math
import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol
from weakref import WeakKeyDictionary

from beamcli.engine.batching import window_size
from beamcli.engine.interface import Capabilities, Plan, Priority
from beamcli.engine.remote.worker import PackedPlan, SharedFile, StartOrder
from beamcli.errors import BeamcliError, RunError, last_line
from beamcli.options import DType
from beamcli.text.sources import Source

log = logging.getLogger(__name__)

ATTEMPTS = 3  # of a task, and in a row of a worker's start
PATIENCE = 600.0  # seconds with no worker ready; loading a large model takes minutes


class WorkerLost(Exception):
    pass


Call = Callable[[str, Any], Any]  # a method of a `Worker` by name; raises WorkerLost


class Launcher(Protocol):
    """Where workers come from."""

    name: str
    places: list[tuple[str, int | None]]  # each worker's device and threads

    def launch(self, place: int) -> Call: ...

    def share(self, path: Path) -> SharedFile: ...

    def stop_workers(self) -> None:
        """And launch no more."""

    def disconnect(self) -> None:
        """After the last call."""


class _Task(NamedTuple):
    plan: PackedPlan
    sources: Sequence[Source]
    abandoned: threading.Event
    future: Future[Any]
    attempt: int = 1


def _share_out(answers: Sequence[Future[Any]], reply: Future[Any]) -> None:
    for place, answer in enumerate(answers):
        error = reply.exception()
        answer.set_exception(error) if error else answer.set_result(reply.result()[place])


class Fleet:
    """A thread for each place keeps a worker there, and feeds it from one queue."""

    def __init__(
        self, launcher: Launcher, archives: Sequence[tuple[Path, str]], dtype: DType
    ) -> None:
        self._launcher, self._closed = launcher, False
        self._tasks: queue.SimpleQueue[_Task | None] = queue.SimpleQueue()
        self._lock = threading.RLock()
        self._packed: WeakKeyDictionary[Plan, PackedPlan] = WeakKeyDictionary()
        self._ready: set[int] = set()
        self._places_left = len(launcher.places)
        self._failure: BeamcliError | None = None
        self._first: Future[Capabilities] = Future()  # of the first worker to start
        self._watchdog = self._start_watchdog()
        files, hashes = [launcher.share(path) for path, _ in archives], [h for _, h in archives]
        order = partial(StartOrder, files, hashes, dtype)
        self._threads = [
            threading.Thread(None, self._keep, args=(i, order(*at)), daemon=True)
            for i, at in enumerate(launcher.places)
        ]
        try:
            for thread in self._threads:
                thread.start()
            first = self._first.result()
        except BaseException:
            self.close()
            raise
        # The same whichever worker started first, so that the same lines share a batch.
        self._task_size = window_size(first.on_cpu, launcher.places[0][1] or 1)
        size = self._task_size * len(self._threads)
        self.capabilities = first._replace(device=launcher.name, window_size=size)

    def submit(
        self, plan: Plan, sources: Sequence[Source], abandoned: threading.Event, priority: Priority
    ) -> list[Future[Any]]:
        if plan not in self._packed:
            self._packed[plan] = PackedPlan.of(plan)
        size = max(1, min(math.ceil(len(sources) / len(self._threads)), self._task_size))
        answers = [Future[Any]() for _ in sources]
        for start in range(0, len(sources), size):
            task = _Task(self._packed[plan], sources[start : start + size], abandoned, Future())
            task.future.add_done_callback(partial(_share_out, answers[start : start + size]))
            self._put(task)
        return answers

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        self._fail(RunError("this decoder is closed"))
        self._launcher.stop_workers()
        for thread in set(self._threads) - {threading.current_thread()}:
            with suppress(RuntimeError):  # it never started
                thread.join(5)
        self._launcher.disconnect()

    def _put(self, task: _Task) -> None:
        with self._lock:
            self._tasks.put(task) if not self._failure else task.future.set_exception(self._failure)

    def _fail(self, error: BeamcliError) -> None:
        """For good: all that waits gets the error, and the threads end."""
        with self._lock, suppress(queue.Empty):
            if self._failure:
                return
            self._failure = error
            self._watchdog.cancel()
            if not self._first.done():
                self._first.set_exception(error)
            while task := self._tasks.get_nowait():
                task.future.set_exception(error)
        for _ in self._threads:
            self._tasks.put(None)

    def _start_watchdog(self) -> threading.Timer:
        error = RunError(f"no worker has been ready for {PATIENCE:.0f} s; is there room for one?")
        timer = threading.Timer(PATIENCE, self._fail, [error])
        timer.daemon = True
        timer.start()
        return timer

    def _keep(self, place: int, order: StartOrder) -> None:
        failed_starts = 0
        while failed_starts < ATTEMPTS and not self._failure:
            try:
                failed_starts += 1
                call, plan = self._launcher.launch(place), None
                self._admit(place, call("start", order))
                while task := self._tasks.get():
                    self._confirm_alive(call, task)
                    failed_starts = 0
                    plan = self._work(call, task, plan)
            except WorkerLost as loss:
                if not self._closed:
                    log.warning("a worker was lost (%s); its lines will be done again", loss)
            except BeamcliError as error:
                self._fail(error)
            except Exception as error:
                self._fail(RunError(f"a worker failed: {last_line(error)}"))
            with self._lock:
                if self._ready == {place} and not self._failure:
                    self._watchdog = self._start_watchdog()
                self._ready.discard(place)
        with self._lock:
            self._places_left -= 1
            if not self._places_left:
                self._fail(
                    RunError("the workers die whenever they start; is there memory for them?")
                )

    def _admit(self, place: int, reply: Capabilities | BeamcliError) -> None:
        if isinstance(reply, BeamcliError):
            raise reply
        with self._lock:
            if not self._first.done():
                self._first.set_result(reply)
            self._watchdog.cancel()
            self._ready.add(place)
        if reply.dtype != (first := self._first.result().dtype):
            raise RunError(f"one worker runs in {first}, another in {reply.dtype}; give a --dtype")

    def _confirm_alive(self, call: Call, task: _Task) -> None:
        """A worker that died while idle costs the task no attempt."""
        try:
            call("ping", None)
        except Exception:
            self._put(task)
            raise

    def _work(self, call: Call, task: _Task, known_plan: PackedPlan | None) -> PackedPlan | None:
        """A plan can be large, so a worker keeps its last. -> the one that it now has"""
        if task.abandoned.is_set():
            task.future.set_exception(CancelledError())
            return known_plan
        try:
            reply = call("answer", (None if task.plan is known_plan else task.plan, task.sources))
        except Exception as loss:
            if task.attempt < ATTEMPTS:
                self._put(task._replace(attempt=task.attempt + 1))
            else:
                problem = f"{ATTEMPTS} workers in turn died on the same lines ({loss})"
                task.future.set_exception(RunError(f"{problem}; try a smaller --batch-size"))
            raise
        if isinstance(reply, BeamcliError):
            task.future.set_exception(reply)
            return None
        task.future.set_result(reply)
        return task.plan
