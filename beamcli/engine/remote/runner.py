"""Cutting each window of a job into tasks, and putting their answers back in order."""

import math
import weakref
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from itertools import count
from pathlib import Path
from typing import Any

from beamcli.engine.batching import window_size
from beamcli.engine.remote.pool import Launcher, Pool
from beamcli.engine.remote.worker import Answer, JobOrder, StartOrder, Task
from beamcli.errors import InputError
from beamcli.io.pairs import Request
from beamcli.options import DecodeOptions, DType, ScoreOptions, given_files
from beamcli.pipeline.decoding import Window, one_ahead
from beamcli.pipeline.runner import Facts, Progress
from beamcli.results import Result


class FleetRunner:
    """At most two windows are in flight."""

    def __init__(self, launcher: Launcher, archives: Sequence[Path], dtype: DType) -> None:
        self._launcher, self._numbers = launcher, count()
        shared = [launcher.share(archive) for archive in archives]
        setups = [StartOrder(shared, device, dtype, threads) for device, threads in launcher.places]
        self._pool = Pool(launcher, setups)
        self._finalizer = weakref.finalize(self, self._pool.close)
        try:
            own: Facts = self._pool.result(self._pool.facts)
        except BaseException:
            self.close()
            raise
        # The same whichever worker started first, so that the same lines share a batch.
        self._task_size = window_size(own.device == "cpu", launcher.places[0][1] or 1)
        self.facts = Facts(launcher.name, own.dtype, self._task_size * len(setups))

    def decode(
        self,
        windows: Iterable[Window],
        options: DecodeOptions,
        progress: Progress,
        read_ahead: bool,
        first_id: int,
    ) -> Generator[list[Result]]:
        return self._run(self._order(options), windows, progress, read_ahead, first_id)

    def score(
        self, windows: Iterable[Sequence[Request]], options: ScoreOptions, progress: Progress
    ) -> Generator[list[Result]]:
        return self._run(self._order(options), windows, progress, read_ahead=False, first_id=0)

    def close(self) -> None:
        self._finalizer()

    def _order(self, options: DecodeOptions | ScoreOptions) -> JobOrder:
        """A task of no lines checks the options."""
        files = {}
        for name, path in given_files(options).items():
            try:
                files[name] = self._launcher.share(Path(path))
            except OSError as error:
                raise InputError(f"cannot read {path}: {error.strerror}") from error
        order = JobOrder(next(self._numbers), options, files)
        if refusal := self._pool.result(self._pool.submit(Task(order, 0, []))).error:
            raise refusal
        return order

    def _run(
        self,
        order: JobOrder,
        windows: Iterable[Sequence[Any]],
        progress: Progress,
        read_ahead: bool,
        first_id: int,
    ) -> Generator[list[Result]]:
        unanswered: set[Future[Answer]] = set()

        def submit_each(first_id: int) -> Iterator[list[Future[Answer]]]:
            for window in windows:
                share = math.ceil(len(window) / len(self._launcher.places))
                size = max(1, min(share, self._task_size))
                futures = [
                    self._pool.submit(Task(order, first_id + start, window[start : start + size]))
                    for start in range(0, len(window), size)
                ]
                unanswered.update(futures)
                first_id += len(window)
                yield futures

        try:
            for futures in (
                one_ahead(submit_each(first_id)) if read_ahead else submit_each(first_id)
            ):
                results: list[Result] = []
                for future in futures:
                    own, error = self._pool.result(future)
                    unanswered.remove(future)
                    results += own
                    progress(len(own))
                    if error:
                        yield results
                        raise error
                yield results
        finally:
            for future in unanswered:
                future.cancel()
