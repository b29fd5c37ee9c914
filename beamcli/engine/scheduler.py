"""Cutting sources into batches, and running those side by side in this process.

torch releases the GIL, so threads can share one model. One single-threaded batch for each core is
quicker than splitting each small product over the cores.
"""

import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from threading import Event, Lock
from typing import Any

import torch

from beamcli.engine.backend import Backend
from beamcli.engine.batch import Batch
from beamcli.engine.batching import make_batches
from beamcli.engine.interface import Batches, Plan
from beamcli.errors import RunError, is_out_of_memory, last_line
from beamcli.models.prompts import common_length
from beamcli.plugins import PluginError, running_plugins
from beamcli.text.sources import Source

Work = Callable[[Batch], Sequence[Any]]  # -> an answer or a RunError for each source
_DOES_NOT_FIT = (
    "this sentence alone does not fit in memory; try a smaller -b or --max-length, fewer "
    "--threads, or a narrower --dtype"
)


class LocalScheduler:
    """Its threads start with the first batch, and stay until it is closed."""

    def __init__(self, backend: Backend) -> None:
        self.backend, self.capabilities = backend, backend.capabilities
        self._workers = backend.workers
        self._pools: dict[int, ThreadPoolExecutor] = {}  # by process, since a fork has no threads
        self._unfinished: set[Future[Any]] = set()
        self._too_large = math.inf  # the rows x tokens of a batch that ran out of memory
        self._lock = Lock()

    def submit(
        self,
        plan: Plan,
        lines: Sequence[Sequence[Source]],
        abandoned: Event,
        work: Work = Batch.answer,
    ) -> Batches:
        sources = [source for line in lines for source in line]
        lengths, limit = [len(source.ids) for source in sources], plan.options.batch_size
        if self.backend.budget.shares_prompts:
            shared = common_length([source.ids[:-1] for source in sources])
            lengths = [length - shared for length in lengths]
        batches = make_batches(lengths, plan.rows, self.backend.budget, self._workers, limit)
        run = partial(self._run, plan, work, abandoned, len(batches), torch.get_num_threads())
        with self._lock:
            if all(future.done() for future in list(self._unfinished)):
                self._too_large = math.inf  # the shortage may have passed
            if os.getpid() not in self._pools:
                self._pools = {os.getpid(): ThreadPoolExecutor(self._workers, "beamcli")}
            start = self._pools[os.getpid()].submit
            futures: Batches = {start(run, [sources[i] for i in batch]): batch for batch in batches}
            self._unfinished.update(futures)
        for future in futures:
            future.add_done_callback(self._unfinished.discard)
        return futures

    def close(self) -> None:
        with self._lock:
            if pool := self._pools.pop(os.getpid(), None):
                pool.shutdown()

    def _run(
        self,
        plan: Plan,
        work: Work,
        abandoned: Event,
        batch_count: int,
        callers_threads: int,
        sources: list[Source],
    ) -> Sequence[Any]:
        def between_steps() -> None:
            if abandoned.is_set():
                raise CancelledError
            if self.backend.is_elastic:  # the last batches take over the idle cores
                self._share_cores_among(len(self._unfinished))

        try:
            between_steps()
            self._share_cores_among(batch_count)
            return self._work_or_halve(plan, work, sources, between_steps)
        finally:
            _use_threads(callers_threads)  # new threads inherit the last value that was set

    def _work_or_halve(
        self, plan: Plan, work: Work, sources: list[Source], between_steps: Callable[[], None]
    ) -> Sequence[Any]:
        """Halve the batch until it fits in memory, or the sentence at fault stands alone."""
        size = plan.rows * len(sources) * len(sources[0].ids)  # the longest is first
        if size < self._too_large or len(sources) == 1:
            try:
                with (
                    self.backend.running(),
                    running_plugins() if plan.has_plugins else nullcontext(),
                ):
                    return work(Batch(self.backend, plan, sources, between_steps))
            except (MemoryError, RunError, RuntimeError) as error:
                too_large = is_out_of_memory(error)
                if isinstance(error, PluginError) or not (too_large or isinstance(error, RunError)):
                    raise
                if len(sources) == 1:
                    return [RunError(_DOES_NOT_FIT if too_large else last_line(error))]
                if too_large:
                    self._too_large = min(size, self._too_large)
        halves = sources[: len(sources) // 2], sources[len(sources) // 2 :]
        return [a for half in halves for a in self._work_or_halve(plan, work, half, between_steps)]

    def _share_cores_among(self, batches: int) -> None:
        _use_threads(max(1, self.backend.cores // min(self._workers, max(batches, 1))))


def _use_threads(count: int) -> None:
    if torch.get_num_threads() != count:
        torch.set_num_threads(count)  # other running threads keep their own
