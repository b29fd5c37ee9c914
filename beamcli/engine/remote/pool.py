"""Handing tasks to workers that may die."""

import logging
import queue
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any, Protocol

from beamcli.engine.remote.worker import Answer, SharedFile, StartOrder, Task
from beamcli.errors import BeamcliError, RunError, last_line
from beamcli.pipeline.runner import Facts

log = logging.getLogger(__name__)

ATTEMPTS = 3  # of a task, and in a row of a worker's start
PATIENCE = 600.0  # seconds with no worker ready; loading a large model takes minutes


class WorkerLost(Exception):
    pass


Call = Callable[[str, Any], Any]  # a method of a `Worker` by name; raises WorkerLost
_Entry = tuple[Task, Future[Answer], int]  # with the number of its attempt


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


class Pool:
    """A thread for each place keeps a worker there, and feeds it from one queue."""

    def __init__(self, launcher: Launcher, setups: Sequence[StartOrder]) -> None:
        self._launcher = launcher
        self._tasks: queue.SimpleQueue[_Entry | None] = queue.SimpleQueue()
        self._lock, self._closed = threading.Lock(), False
        self._ready: set[int] = set()
        self._failure: BeamcliError | None = None
        self.facts: Future[Facts] = Future()  # of the first worker to start
        self._threads = [
            threading.Thread(target=self._keep, args=own, daemon=True) for own in enumerate(setups)
        ]
        for thread in self._threads:
            thread.start()

    def submit(self, task: Task) -> Future[Answer]:
        future: Future[Answer] = Future()
        self._tasks.put((task, future, 1))
        return future

    def result(self, future: Future[Any]) -> Any:
        staffed = time.monotonic()
        while not wait([future], 0.2).done:
            if self._failure or self._closed:
                raise self._failure or RunError("this decoder is closed")
            if not any(thread.is_alive() for thread in self._threads):
                raise RunError("the workers die whenever they start; is there memory for them?")
            if self._ready:
                staffed = time.monotonic()
            elif time.monotonic() - staffed > PATIENCE:
                raise RunError(
                    f"no worker has been ready for {PATIENCE:.0f} s; is there room for one?"
                )
        return future.result()

    def close(self) -> None:
        self._closed = True
        for _ in self._threads:
            self._tasks.put(None)
        self._launcher.stop_workers()
        for thread in set(self._threads) - {threading.current_thread()}:
            thread.join(5)
        self._launcher.disconnect()

    def _keep(self, place: int, setup: StartOrder) -> None:
        failed_starts = 0
        while failed_starts < ATTEMPTS and not self._closed:
            try:
                failed_starts += 1
                call = self._launcher.launch(place)
                self._admit(place, call("start", setup))
                while (entry := self._tasks.get()) is not None:
                    self._confirm_alive(call, entry)
                    failed_starts = 0
                    self._work(call, *entry)
                return
            except WorkerLost as loss:
                if not self._closed:
                    log.warning("a worker was lost (%s); its lines will be done again", loss)
            except BeamcliError as error:
                self._failure = error
                return
            except Exception as error:
                self._failure = RunError(f"a worker failed: {last_line(error)}")
                return
            finally:
                self._ready.discard(place)

    def _admit(self, place: int, facts: Facts | BeamcliError) -> None:
        if isinstance(facts, BeamcliError):
            raise facts
        with self._lock:
            if not self.facts.done():
                self.facts.set_result(facts)
        if facts.dtype != (first := self.facts.result().dtype):
            raise RunError(f"one worker runs in {first}, another in {facts.dtype}; give a --dtype")
        self._ready.add(place)

    def _confirm_alive(self, call: Call, entry: _Entry) -> None:
        """A worker that died while idle costs the task no attempt."""
        try:
            call("ping", None)
        except WorkerLost:
            self._tasks.put(entry)
            raise

    def _work(self, call: Call, task: Task, future: Future[Answer], attempt: int) -> None:
        if attempt == 1 and not future.set_running_or_notify_cancel():
            return
        try:
            future.set_result(call("answer", task))
        except WorkerLost as loss:
            if attempt < ATTEMPTS:
                self._tasks.put((task, future, attempt + 1))
            else:
                problem = f"{ATTEMPTS} workers in turn died on the same lines ({loss})"
                future.set_result(Answer([], RunError(f"{problem}; try a smaller --batch-size")))
            raise
