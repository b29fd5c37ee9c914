"""What runs a `Decoder`'s jobs: a model in this process, or a fleet of workers."""

from collections.abc import Callable, Generator, Iterable, Sequence
from typing import NamedTuple, Protocol

from beamcli.io.pairs import Request
from beamcli.options import DecodeOptions, ScoreOptions
from beamcli.pipeline.decoding import DecodeJob, Window
from beamcli.pipeline.model import LoadedModel
from beamcli.pipeline.scoring import ScoreJob
from beamcli.results import Result

Progress = Callable[[int], None]


class Facts(NamedTuple):
    device: str
    dtype: str
    window_size: int

    @staticmethod
    def of(model: LoadedModel) -> "Facts":
        return Facts(str(model.engine.device), model.engine.dtype_name, model.engine.window_size)


class Runner(Protocol):
    """Its jobs check their options at once, and read nothing until they are iterated.

    Close a job that may be left unfinished: a traceback keeps it alive, and its threads at work.
    """

    facts: Facts

    def decode(
        self,
        windows: Iterable[Window],
        options: DecodeOptions,
        progress: Progress,
        read_ahead: bool,
        first_id: int,
    ) -> Generator[list[Result]]: ...

    def score(
        self, windows: Iterable[Sequence[Request]], options: ScoreOptions, progress: Progress
    ) -> Generator[list[Result]]: ...

    def close(self) -> None: ...


class LocalRunner:
    def __init__(self, model: LoadedModel) -> None:
        self._model, self.facts = model, Facts.of(model)

    def decode(
        self,
        windows: Iterable[Window],
        options: DecodeOptions,
        progress: Progress,
        read_ahead: bool,
        first_id: int,
    ) -> Generator[list[Result]]:
        return DecodeJob(self._model, options).run(windows, progress, read_ahead, first_id)

    def score(
        self, windows: Iterable[Sequence[Request]], options: ScoreOptions, progress: Progress
    ) -> Generator[list[Result]]:
        return ScoreJob(self._model, options).run(windows, progress)

    def close(self) -> None:
        """A job's threads end with it."""
