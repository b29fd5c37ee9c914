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

    def __init__(self, count: int, cores: int) -> None:
        self._count, self._cores = count, cores
        self._pool = ThreadPoolExecutor(count, thread_name_prefix="beamcli")
        self._closing = threading.Event()
        self._callers_threads = torch.get_num_threads()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._closing.set()
        self._pool.shutdown(cancel_futures=True)
        torch.set_num_threads(self._callers_threads)  # new threads inherit the last value set

    def raise_if_closing(self) -> None:
        """For jobs to call often, so that Ctrl-C does not wait for a whole batch."""
        if self._closing.is_set():
            raise CancelledError

    def start(
        self, work: Callable[[Job], Answer], jobs: Sequence[Job]
    ) -> Iterator[tuple[Job, Answer]]:
        """Each job with its answer, as they complete. Few jobs get several cores each."""

        def run_one(job: Job) -> tuple[Job, Answer]:
            threads = max(1, self._cores // min(self._count, len(jobs)))
            if torch.get_num_threads() != threads:
                torch.set_num_threads(threads)  # running threads keep their own
            return job, work(job)

        futures = [self._pool.submit(run_one, job) for job in jobs]
        return (future.result() for future in as_completed(futures))
