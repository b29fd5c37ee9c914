"""Running batches side by side. torch releases the GIL, so threads can share one model."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from typing import Self, TypeVar

import torch

Job = TypeVar("Job")
Answer = TypeVar("Answer")


class Workers:
    """One single-threaded worker per core beats splitting each small product over the cores."""

    def __init__(self, count: int, cores: int, elastic: bool) -> None:
        """`elastic` lets the last jobs take over idle cores, for work whose rounding allows it."""
        self._count, self._cores, self._elastic = count, cores, elastic
        self._unfinished: set[object] = set()
        self._pool = ThreadPoolExecutor(count, thread_name_prefix="beamcli")
        self._closing = threading.Event()
        self._callers_threads = torch.get_num_threads()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._closing.set()
        self._pool.shutdown(cancel_futures=True)
        torch.set_num_threads(self._callers_threads)  # new threads inherit the last value set

    def between_steps(self) -> None:
        """For jobs to call often, so that Ctrl-C does not wait for a whole batch."""
        if self._closing.is_set():
            raise CancelledError
        if self._elastic:
            self._share_cores_among(len(self._unfinished))

    def start(
        self, work: Callable[[Job], Answer], jobs: Sequence[Job]
    ) -> Iterator[tuple[Job, Answer]]:
        """Each job with its answer, as they complete. Few jobs get several cores each."""

        def run_one(job: Job) -> tuple[Job, Answer]:
            self._share_cores_among(len(jobs))
            return job, work(job)

        futures = [self._pool.submit(run_one, job) for job in jobs]
        self._unfinished.update(futures)
        for future in futures:
            future.add_done_callback(self._unfinished.discard)
        return (future.result() for future in as_completed(futures))

    def _share_cores_among(self, jobs: int) -> None:
        threads = max(1, self._cores // min(self._count, max(jobs, 1)))
        if torch.get_num_threads() != threads:
            torch.set_num_threads(threads)  # running threads keep their own
