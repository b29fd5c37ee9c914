"""The one scheduler: it holds the waiting and the running sentences, and fills freed rows.

A request is one sentence. Requests wait in small batches, each of which is encoded at once. Each
core has a worker, which admits a batch whenever it has room, and then takes one step of all that it
runs. One single-threaded step for each core is quicker than splitting each small product.

Urgent requests, which someone is waiting for, have a lane of their own. They share no step with a
long job, and take four fifths of a worker's time if they need it.
"""

import math
import os
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import chain
from threading import Event, Lock
from time import monotonic
from typing import Any, NamedTuple
from weakref import WeakSet

from beamcli.engine.backend import Backend
from beamcli.engine.batch import Batch, Steps
from beamcli.engine.batching import make_batches
from beamcli.engine.interface import Plan, Priority
from beamcli.engine.listening import Work, listened
from beamcli.errors import RunError, is_out_of_memory, last_line
from beamcli.models.compiled import CompiledStepper
from beamcli.models.prompt_layout import common_length
from beamcli.plugins import PluginError
from beamcli.search.compiled import CompiledSearch
from beamcli.search.driver import Run
from beamcli.text.sources import Source

_URGENT, _BULK = 0, 1  # the lanes
_URGENT_TURNS = 4  # seconds for each second of the other lane
_PIECES = 5  # of a worker's room, in which sentences are admitted that can join a running step
_DOES_NOT_FIT = (
    "this sentence alone does not fit in memory; try a smaller -b or --max-length, fewer "
    "--threads, or a narrower --dtype"
)


class _Request(NamedTuple):
    source: Source
    abandoned: Event
    answer: Future[Any]


@dataclass(eq=False)
class _Task:
    """Requests with one plan, on their way to being a running batch."""

    plan: Plan
    work: Work
    requests: list[_Request]
    load: float  # the share of a worker's room that each request takes
    joins: bool  # the steps of other tasks
    needs_torch: bool
    threads: int  # for a model whose bits depend on their number
    steps: Steps[Sequence[Any]] | None = field(default=None, init=False)
    run: Run | None = field(default=None, init=False)  # which it waits to have stepped
    answered: int = field(default=0, init=False)

    @property
    def room_taken(self) -> float:
        return self.load * (len(self.requests) - self.answered)

    @property
    def size(self) -> int:
        longest = max(len(request.source.ids) for request in self.requests)
        return self.plan.rows * len(self.requests) * longest

    def report(self, place: int, answer: Any) -> None:
        if not (future := self.requests[place].answer).done():
            self.answered += 1
            future.set_result(answer)

    def fail(self, error: BaseException) -> None:
        for request in self.requests:
            if not request.answer.done():
                request.answer.set_exception(error)
        self.drop()

    def shed_abandoned(self) -> None:
        """Before its start, since it may have taken along the requests of several callers."""
        requests, self.requests = self.requests, []
        for request in requests:
            if request.abandoned.is_set():
                request.answer.set_exception(CancelledError())
            else:
                self.requests.append(request)

    def drop(self) -> None:
        """Its batch refers back to it, so the caches would wait for the garbage collector."""
        self.answered, self.steps, self.run = len(self.requests), None, None


class Scheduler:
    """Its threads start with the first request, and stay until it is closed."""

    def __init__(self, backend: Backend) -> None:
        self.backend, self.capabilities = backend, backend.capabilities
        self._start_afresh()
        _schedulers.add(self)

    def _start_afresh(self) -> None:
        self._lock, self._busy = Lock(), 0  # the workers that are running
        self._waiting = deque[_Task](), deque[_Task]()
        self._pool: ThreadPoolExecutor | None = None
        self._too_large = math.inf  # the size of a task that ran out of memory

    def submit(
        self,
        plan: Plan,
        sources: Sequence[Source],
        abandoned: Event,
        priority: Priority = Priority.USUAL,
        work: Work | None = None,  # in place of decoding or scoring
    ) -> list[Future[Any]]:
        requests = [_Request(source, abandoned, Future()) for source in sources]
        tasks = self._tasks(plan, requests, work)
        with self._lock:
            self._pool = self._pool or ThreadPoolExecutor(self.backend.workers, "beamcli")
            if not self._busy:
                self._too_large = math.inf  # the shortage may have passed
            if priority is Priority.URGENT:
                tasks = [task for task in tasks if not self._is_taken_along(task)]
            for _ in range(min(len(tasks), self.backend.workers - self._busy)):
                self._pool.submit(self._work)  # it raises once the program has begun to exit
                self._busy += 1
            if priority is Priority.OVERDUE:
                self._waiting[_BULK].extendleft(reversed(tasks))
            else:
                self._waiting[_URGENT if priority is Priority.URGENT else _BULK].extend(tasks)
        return [request.answer for request in requests]

    def close(self) -> None:
        with self._lock:
            pool, self._pool = self._pool, None
        if pool:
            pool.shutdown()

    def _tasks(self, plan: Plan, requests: list[_Request], work: Work | None) -> list[_Task]:
        backend, sources = self.backend, [request.source for request in requests]
        lengths = [len(source.ids) for source in sources]
        if backend.budget.shares_prompts:
            shared = common_length([source.ids[:-1] for source in sources])
            lengths = [length - shared for length in lengths]
        is_scored = any(source.targets for source in sources)
        joins = not (work or is_scored) and backend.is_joinable(plan)
        if needs_torch := not (joins or (is_scored and backend.scores_without_torch(plan))):
            backend.tensors  # noqa: B018 (it imports torch, which is safest in the caller's thread)
        limits = backend.budget, backend.workers, plan.options.batch_size, _PIECES if joins else 1
        batches = make_batches(lengths, plan.rows, *limits)
        threads = max(1, backend.cores // min(backend.workers, len(batches) or 1))
        kind = joins, needs_torch, threads
        return [
            _Task(plan, work or Batch.answer, [requests[i] for i in places], 1 / room, *kind)
            for places, room in batches
        ]

    def _is_taken_along(self, task: _Task) -> bool:
        """One that cannot join a step joins a waiting task of other callers, if one is like it."""
        for other in self._waiting[_URGENT]:
            load, count = max(task.load, other.load), len(task.requests) + len(other.requests)
            is_alike = other.plan is task.plan and other.work is task.work
            if is_alike and not task.joins and load * count <= 1:
                other.requests, other.load = other.requests + task.requests, load
                return True
        return False

    def _work(self) -> None:
        running: tuple[list[_Task], ...] = [], []
        owed = 0.0  # seconds, to the bulk lane
        while True:
            with self._lock:
                lanes = [lane for lane in (_URGENT, _BULK) if running[lane] or self._waiting[lane]]
                if not lanes:
                    self._busy -= 1
                    return
                if not self.backend.takes_turns:
                    lanes = [lane for lane in lanes if running[lane]] or lanes
                lane = lanes[-1] if owed > 0 else lanes[0]
                admitted = self._admit(self._waiting[lane], running[lane])
            started = monotonic()
            for tasks in [admitted] if admitted else _by_step(running[lane]):
                self._step(tasks, self._waiting[lane])
            running[lane][:] = [task for task in running[lane] if task.room_taken]
            spent = monotonic() - started
            owed = owed if len(lanes) > 1 else 0
            owed += spent / _URGENT_TURNS if lane == _URGENT else -spent

    def _admit(self, waiting: deque[_Task], running: list[_Task]) -> list[_Task]:
        """One task, or several small ones that will share their encoder's pass and their steps."""
        if running and not self.backend.takes_turns:
            return []
        # A task that cannot join another of its plan waits, and so grows.
        apart = {task.plan for task in running if not task.joins}
        ready = (task for task in waiting if task.plan not in apart)
        room = 1.001 - sum(task.room_taken for task in running)
        if not (first := next(ready, None)) or (running and first.room_taken > room):
            return []
        admitted, room = [first], min(room, 1 / _PIECES) - first.room_taken
        for task in ready if first.joins else ():
            if not task.joins or (room := room - task.room_taken) < 0:
                break
            admitted.append(task)
        for task in admitted:
            waiting.remove(task)
        running += admitted
        return admitted

    def _step(self, tasks: list[_Task], waiting: deque[_Task]) -> None:
        """One step of the model for all of them, and then each task's own work up to its next."""
        for task in tasks:
            if not task.steps:
                task.shed_abandoned()
            if all(request.abandoned.is_set() for request in task.requests):
                task.fail(CancelledError())
            elif not task.steps and task.size >= self._too_large and len(task.requests) > 1:
                self._retry(task, waiting)
        if not (tasks := [task for task in tasks if task.room_taken]):
            return
        first, backend = tasks[0], self.backend
        # The last workers take over the idle cores.
        threads = max(1, backend.cores // self._busy) if backend.is_compiled else first.threads
        try:
            with backend.running(first.plan, threads, first.needs_torch):
                if not first.steps:
                    self._start(tasks)
                elif first.run:
                    _joined([task.run for task in tasks if task.run]).step()
                for task in tasks:
                    self._resume(task)
        except BaseException as error:  # it goes to the callers, and the worker goes on
            for task in tasks:
                self._recover(task, error, len(tasks) > 1, waiting)

    def _start(self, tasks: list[_Task]) -> None:
        lists = [[request.source for request in task.requests] for task in tasks]
        encoded, first = self.backend.encode(list(chain(*lists))), 0
        for task, sources in zip(tasks, lists, strict=True):
            places = range(first, first := first + len(sources))
            own = [encoding.select(places) for encoding in encoded] if tasks[1:] else encoded
            if sources[0].media and sources[0].media.samples is not None:
                task.steps = listened(self.backend, task.plan, sources, own, task.work)
            else:
                task.steps = task.work(Batch(self.backend, task.plan, sources, own, task.report))

    def _resume(self, task: _Task) -> None:
        assert task.steps
        try:
            task.run = next(task.steps)
        except StopIteration as finished:
            for place, answer in enumerate(finished.value):
                task.report(place, answer)

    def _recover(
        self, task: _Task, error: BaseException, is_shared: bool, waiting: deque[_Task]
    ) -> None:
        """Halve the task until it fits in memory, or the sentence at fault stands alone."""
        too_large = is_out_of_memory(error)
        if is_shared:  # the fault may be another task's
            self._retry(task, waiting)
        elif isinstance(error, PluginError) or not (too_large or isinstance(error, RunError)):
            task.fail(error)
        elif len(task.requests) > 1:
            self._too_large = min(task.size, self._too_large) if too_large else self._too_large
            self._retry(task, waiting)
        else:
            task.report(0, RunError(_DOES_NOT_FIT if too_large else last_line(error)))
            task.drop()

    def _retry(self, task: _Task, waiting: deque[_Task]) -> None:
        left = [request for request in task.requests if not request.answer.done()]
        halves = filter(None, [left[len(left) // 2 :], left[: len(left) // 2]])
        task.drop()
        with self._lock:
            waiting.extendleft(
                replace(task, requests=half, load=1 / len(half), joins=False) for half in halves
            )


def _after_fork() -> None:
    """A child has none of its parent's threads, of which one may have held a lock."""
    for scheduler in _schedulers:
        scheduler._start_afresh()


_schedulers = WeakSet[Scheduler]()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def _by_step(tasks: list[_Task]) -> list[list[_Task]]:
    """Those that can take a step together. They must use the same output layer."""
    groups = defaultdict[object, list[_Task]](list)
    for task in tasks:
        stepper: Any = task.run.stepper if task.joins and task.run else None
        groups[task if stepper is None else stepper.output].append(task)
    return list(groups.values())


def _joined(runs: Sequence[Any]) -> Run:
    if len(runs) == 1:
        return runs[0]
    steppers, searches = [run.stepper for run in runs], [run.search for run in runs]
    return Run(CompiledStepper.joined(steppers), CompiledSearch.joined(searches))
