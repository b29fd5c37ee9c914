"""The Python API: load a model, then decode any iterable of lines lazily."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from beamcli.models.locate import export_archive, locate_archive
from beamcli.models.metadata import read_metadata, read_tokenizer
from beamcli.options import DEFAULT_MODEL, DecodeOptions, DType
from beamcli.results import Hypothesis, Result
from beamcli.runtime.job import DecodeJob
from beamcli.text.lines import windows
from beamcli.text.targets import TargetDecoder


def load(
    model: str | os.PathLike[str] = DEFAULT_MODEL,
    *,
    device: str = "auto",
    dtype: DType = "auto",
    threads: int | None = None,
) -> Decoder:
    """Load an archive, a sample model, or a Hugging Face name or folder.

    An archive is a TorchScript program: load only those that you trust.
    """
    return Decoder(locate_archive(os.fspath(model)), device=device, dtype=dtype, threads=threads)


def export(source: str | os.PathLike[str], output: str | os.PathLike[str]) -> None:
    """Convert a Hugging Face name or folder into an archive at `output`."""
    export_archive(os.fspath(source), Path(output))


class Decoder:
    """A model that is ready to decode, with any options. `load` makes one."""

    def __init__(self, archive: Path, *, device: str, dtype: DType, threads: int | None) -> None:
        self.archive = archive
        self._metadata = read_metadata(archive)
        self._tokenizer = read_tokenizer(archive, self._metadata)
        self._targets = TargetDecoder(self._tokenizer, self._metadata.silent_ids)

        from beamcli.runtime.engine import Engine  # torch takes a second: refuse bad files first

        self._engine = Engine(archive, self._metadata, self._tokenizer.size, device, dtype, threads)

    @property
    def window_size(self) -> int:
        """How many lines keep this device busy, and so how far `decode` reads ahead."""
        return self._engine.window_size

    @property
    def unknown_id(self) -> int | None:
        """The token for what the vocabulary cannot spell. It is in `ids`, but not in the text."""
        return self._metadata.unknown_id

    def decode(
        self, lines: Iterable[str], options: DecodeOptions | None = None
    ) -> Iterator[Result]:
        """One result per line, in order. A bad line raises after the results before it."""
        if isinstance(lines, str):
            raise TypeError("decode takes an iterable of lines; put a single line in a list")
        answers = self.decode_windows(windows(lines, self.window_size), options)
        return (result for results in answers for result in results)

    def decode_windows(
        self,
        line_windows: Iterable[Sequence[str]],
        options: DecodeOptions | None = None,
        progress: Callable[[int], None] = lambda lines: None,
    ) -> Iterator[list[Result]]:
        """As `decode`, but each window of lines is answered before the next is read.

        `progress` is called with each further number of lines done.
        """
        job = DecodeJob(self._engine, self._tokenizer, self._metadata, options or DecodeOptions())
        return job.run(line_windows, progress)

    def token_texts(self, hypothesis: Hypothesis) -> list[str]:
        """The part of a hypothesis's text that each of its tokens adds."""
        return self._targets.token_texts(hypothesis.ids)
