"""`--shard` and `--resume`: which records a run does, and where their output goes."""

import hashlib
import json
import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Generic, TypeVar

from typer import Option

from beamcli.cli.ledger import Ledger, ledger_path
from beamcli.cli.output import Output
from beamcli.cli.reporting import log
from beamcli.cli.streams import InUse, check_output, open_output
from beamcli.decoder import Decoder
from beamcli.errors import UsageError
from beamcli.files import content_hash
from beamcli.options import DecodeOptions, ScoreOptions, given_files, given_options

Record = TypeVar("Record")

Resume = Annotated[
    bool, Option("--resume/--no-resume", help="Go on where an earlier run with this -o stopped.")
]
Shard = Annotated[
    str | None, Option(metavar="I/N", help="Do only the I-th of N equal parts of the file, from 1.")
]


def check_long_job(arguments: Mapping[str, Any], inputs: Sequence[Path | None]) -> None:
    """Before the wait for a model."""
    output = arguments["output"]
    if arguments["resume"] and (
        output is None or str(output) == "-" or (output.exists() and not output.is_file())
    ):
        raise UsageError("--resume needs -o with a regular file")
    if _shard(arguments["shard"]) and not all(map(_is_file, inputs)):
        raise UsageError("--shard reads its input twice, so give a regular file by name")


def identity(
    decoder: Decoder,
    options: DecodeOptions | ScoreOptions,
    inputs: Sequence[Path | None],
    **others: object,
) -> dict[str, Any]:
    """All that decides the output's bytes. --on-error may change, to get past a bad line."""
    own = given_options(options) | {name: value for name, value in others.items() if value}
    own |= {name: content_hash(path) for name, path in given_files(options).items()}
    own |= {"model": decoder.model_hash, "dtype": decoder.dtype}
    own["input"] = [content_hash(path) if path and _is_file(path) else None for path in inputs]
    return {name: value for name, value in own.items() if name not in ("on_error", "batch_size")}


def _is_file(path: Path | None) -> bool:
    return path is not None and str(path) != "-" and path.is_file()


def _shard(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UsageError(f"--shard must be I/N with I from 1 to N, as in 1/4, not {text!r}")
    return int(match[1]), int(match[2])


class LongJob(Generic[Record]):
    """`first` is the place in the input of the first record that `windows` gives."""

    def __init__(
        self,
        arguments: Mapping[str, Any],
        windows: Iterator[list[Record]],
        count: Callable[[], int],
        essence: Callable[[Record], object],  # what of a record must not change, as JSON values
    ) -> None:
        self._output: Path | None = arguments["output"]
        self._resumes: bool = arguments["resume"]
        self._essence, self._hash = essence, hashlib.sha256()
        self._unwritten: deque[tuple[int, str]] = deque()  # each window's size and hash
        self._ledger: Ledger | None = None
        self.first = 0
        self.end: int | None = None
        if shard := _shard(arguments["shard"]):
            (index, parts), total = shard, count()
            self.first, self.end = (total * own // parts for own in (index - 1, index))
            windows = _between(windows, self.first, self.end)
        self._windows = windows

    @contextmanager
    def opened(self, in_use: InUse, identify: Callable[[], Mapping[str, Any]]) -> Iterator[Output]:
        if not self._resumes:
            with open_output(self._output, in_use) as self._sink:
                yield self._sink
            return
        assert self._output is not None
        check_output(ledger_path(self._output), in_use)
        with open_output(self._output, in_use, "a+") as self._sink:
            self._ledger = Ledger(self._output, self._sink.stream, identify())
            if done := self._ledger.mark.records:
                if self._skip(done) != self._ledger.mark.input_hash:
                    raise self._ledger.refusal("the input changed since it was begun")
                log.info("resuming after %s records", f"{done:,}")
            self._ledger.begin()
            yield self._sink

    def windows(self) -> Iterator[list[Record]]:
        for window in self._windows:
            if self._ledger:
                self._unwritten.append((len(window), self._digest(window)))
            yield window

    def write(self, records: int, text: str) -> None:
        """The output of the next window, or of its records before an error."""
        written = self._sink.write(text)
        if self._ledger:
            size, input_hash = self._unwritten.popleft()
            if records == size:
                self._ledger.advance(records, input_hash, written)

    def _skip(self, count: int) -> str | None:
        """-> the hash of these records, if there are as many"""
        self.first += count
        for window in self._windows:
            input_hash = self._digest(window[:count])
            if len(window) >= count:
                self._windows = chain(filter(None, [window[count:]]), self._windows)
                return input_hash
            count -= len(window)
        return None

    def _digest(self, records: list[Record]) -> str:
        for record in records:
            self._hash.update(json.dumps(self._essence(record)).encode())
        return self._hash.hexdigest()[:16]


def _between(windows: Iterator[list[Record]], start: int, end: int) -> Iterator[list[Record]]:
    for window in windows:
        if own := window[max(start, 0) : end]:
            yield own
        start, end = start - len(window), end - len(window)
        if end <= 0:
            return
