"""What runs in a worker's process, and what it is sent."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from beamcli._version import __version__
from beamcli.errors import BeamcliError, UsageError
from beamcli.options import DecodeOptions, DType, ScoreOptions
from beamcli.pipeline.decoding import DecodeJob
from beamcli.pipeline.model import load_model
from beamcli.pipeline.runner import Facts
from beamcli.pipeline.scoring import ScoreJob
from beamcli.results import Result

SharedFile = Callable[[Path], Path]  # given a scratch folder -> the file, on this machine


class StartOrder(NamedTuple):
    archives: Sequence[SharedFile]
    device: str
    dtype: DType
    threads: int | None
    version: str = __version__


class JobOrder(NamedTuple):
    number: int  # tells one job from the next
    options: DecodeOptions | ScoreOptions
    files: Mapping[str, SharedFile]  # those that the options name


class Task(NamedTuple):
    job: JobOrder
    first_id: int
    items: Sequence[Any]  # lines or requests


class Answer(NamedTuple):
    results: list[Result]
    error: BeamcliError | None  # what stopped it after those


class Worker:
    """A `BeamcliError` is returned, not raised, so that no transport wraps it."""

    def start(self, setup: StartOrder) -> Facts | BeamcliError:
        if setup.version != __version__:
            return UsageError(f"a worker has beamcli {__version__}; install {setup.version} on all")
        try:
            with tempfile.TemporaryDirectory(prefix="beamcli-") as folder:
                archives = [str(fetch(Path(folder))) for fetch in setup.archives]
                self._model = load_model(archives, setup.device, setup.dtype, setup.threads)
        except BeamcliError as error:
            return error
        self._jobs: dict[int, DecodeJob | ScoreJob] = {}
        return Facts.of(self._model)

    def ping(self, nothing: None) -> None:
        """Answers if the worker is alive."""

    def answer(self, task: Task) -> Answer:
        results: list[Result] = []
        try:
            if task.job.number not in self._jobs:
                self._jobs = {task.job.number: self._prepare(task.job)}
            job = self._jobs[task.job.number]
            if isinstance(job, DecodeJob):
                answers = job.run([task.items], lambda lines: None, False, task.first_id)
            else:
                answers = job.run([task.items], lambda lines: None)
            for own in answers:
                results += own
        except BeamcliError as error:
            return Answer(results, error)
        return Answer(results, None)

    def _prepare(self, order: JobOrder) -> DecodeJob | ScoreJob:
        if isinstance(order.options, ScoreOptions):
            return ScoreJob(self._model, order.options)
        with tempfile.TemporaryDirectory(prefix="beamcli-") as folder:
            files: dict[str, Any] = {name: own(Path(folder)) for name, own in order.files.items()}
            return DecodeJob(self._model, replace(order.options, **files))
