"""The Python API: load a model, then decode or score any iterable of lines lazily."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from itertools import count
from typing import TYPE_CHECKING, Any, Self

from beamcli.io.lines import windows
from beamcli.io.pairs import Pair, Request, from_pair
from beamcli.options import (
    DEFAULT_MODEL,
    FAST_PRUNE,
    DecodeInput,
    DecodeOptions,
    DType,
    ExportOptions,
    ScoreOptions,
)
from beamcli.pipeline.decoding import Window
from beamcli.pipeline.model import OpenedModel, load_model, open_model
from beamcli.pipeline.runner import LocalRunner, Runner
from beamcli.results import Hypothesis, Result
from beamcli.store.export import export as export_archive

if TYPE_CHECKING:
    from torch import nn

Name = str | os.PathLike[str]


def load(
    model: Name | Sequence[Name] = DEFAULT_MODEL,
    *,
    device: str = "auto",
    dtype: DType = "auto",
    threads: int | None = None,
    ray: str | None = None,
) -> Decoder:
    """Load an archive, a sample model, or a Hugging Face name or folder. Several are an ensemble.

    An archive is a TorchScript program: load only those that you trust. With several devices or
    with `ray`, the decoder has worker processes until it is closed.
    """
    names = [
        os.fspath(name) for name in ([model] if isinstance(model, str | os.PathLike) else model)
    ]
    if ray is None and "," not in device:
        loaded = load_model(names, device, dtype, threads)
        return Decoder(loaded, LocalRunner(loaded))
    from beamcli.engine.remote.launch import start_fleet

    opened = open_model(names)
    return Decoder(opened, start_fleet(opened.archives, device, dtype, threads, ray))


def export(source: Name | nn.Module, output: Name, **own: Any) -> None:
    """Write an archive of a Hugging Face name or folder, a TorchScript file, or a module.

    The latter two need `tokenizer`, and take the other flags of `export` by keyword too.
    """
    export_archive(source, output, ExportOptions(**own))


class Decoder:
    """A model that is ready to decode, with any options. `load` makes one."""

    def __init__(self, model: OpenedModel, runner: Runner) -> None:
        self._model, self._runner = model, runner
        self.archives = model.archives
        self.archive = model.archives[0]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop any worker processes. The program's exit does so too."""
        self._runner.close()

    @property
    def model_hash(self) -> str:
        """Changes with the archive's weights, code, vocabulary or settings."""
        return self._model.hash

    @property
    def device(self) -> str:
        return self._runner.facts.device

    @property
    def dtype(self) -> str:
        return self._runner.facts.dtype

    @property
    def window_size(self) -> int:
        """How many lines keep this device busy, and so how far `decode` reads ahead."""
        return self._runner.facts.window_size

    @property
    def unknown_id(self) -> int | None:
        """The token for what the vocabulary cannot spell. It is in `ids`, but not in the text."""
        return self._model.metadata.unknown_id

    @property
    def language_tags(self) -> list[str]:
        """The target languages that a line may name at its start, as in >>fra<<."""
        return list(self._model.tags)

    @property
    def default_method(self) -> str:
        return self._model.metadata.default_method

    @property
    def fast_prune(self) -> float:
        """The threshold of `--fast`: the one that `calibrate` recommended, or else a default."""
        return self._model.metadata.recommended.get("prune") or FAST_PRUNE

    def signature(self, options: DecodeOptions | ScoreOptions | None = None) -> dict[str, object]:
        """What every report says of the program, the model and its options."""
        return self._model.signature(self.device, self.dtype, options)

    def decode(
        self, lines: Iterable[str | DecodeInput], options: DecodeOptions | None = None
    ) -> Iterator[Result]:
        """One result per line, in order. A bad line raises after the results before it."""
        if isinstance(lines, str):
            raise TypeError("decode takes an iterable of lines; put a single line in a list")
        at_hand = isinstance(lines, Sequence)
        answers = self.decode_windows(windows(lines, self.window_size), options, read_ahead=at_hand)
        return (result for results in answers for result in results)

    def decode_windows(
        self,
        line_windows: Iterable[Window],
        options: DecodeOptions | None = None,
        progress: Callable[[int], None] = lambda lines: None,
        *,
        read_ahead: bool = False,
        first_id: int = 0,
    ) -> Generator[list[Result]]:
        """As `decode`, but each window of lines is answered before the next is read.

        `progress` is called with each further number of lines done. `read_ahead` starts the next
        window before one is given out, so that the device never waits. Close the generator if you
        leave it unfinished, to end its threads.
        """
        options = options or DecodeOptions()
        return self._runner.decode(line_windows, options, progress, read_ahead, first_id)

    def score(self, pairs: Iterable[Pair], options: ScoreOptions | None = None) -> Iterator[Result]:
        """One result per pair, in order. A bad pair raises after the results before it.

        A pair is a source with its target or a list of targets, or a `Result`, scored by its ids.
        """
        requests = windows(map(from_pair, count(), pairs), self.window_size)
        return (result for results in self.score_windows(requests, options) for result in results)

    def score_windows(
        self,
        request_windows: Iterable[Sequence[Request]],
        options: ScoreOptions | None = None,
        progress: Callable[[int], None] = lambda lines: None,
    ) -> Generator[list[Result]]:
        """What the `score` command calls; `Request` is not part of the public API."""
        return self._runner.score(request_windows, options or ScoreOptions(), progress)

    def token_texts(self, hypothesis: Hypothesis) -> list[str]:
        """The part of a hypothesis's text that each of its tokens adds."""
        return self._model.targets.token_texts(hypothesis.ids)
