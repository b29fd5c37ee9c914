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

from typer import Context, Option

from beamcli.api import Decoder
from beamcli.cli.reporting import log
from beamcli.errors import InputError, UsageError
from beamcli.io.files import content_hash
from beamcli.io.output import Output
from beamcli.io.streams import InUse, check_output, is_standard, open_output
from beamcli.options import DecodeOptions, ScoreOptions, given_files, given_options
from beamcli.pipeline.ledger import Ledger, ledger_path

Record = TypeVar("Record")

Resume = Annotated[
    bool, Option("--resume/--no-resume", help="Go on where an earlier run with this -o stopped.")
]
Shard = Annotated[
    str | None, Option(metavar="I/N", help="Do only the I-th of N equal parts of the file, from 1.")
]


# Arguments that leave the output as it is, or that count in another form, such as a hash.
_NOT_IN_IDENTITY = {
    *("file", "source", "target", "n_best_file", "output", "model", "config", "resume", "quiet"),
    *("fast", "device", "dtype", "threads", "ray", "batch_size"),
    *("max_perplexity", "baseline", "max_drop", "junit"),
    "on_error",  # so that a job can get past a bad line
}


def check_long_job(arguments: Mapping[str, Any], inputs: Sequence[Path | None]) -> None:
    """Before the wait for a model."""
    output = arguments["output"]
    if arguments["resume"] and (is_standard(output) or (output.exists() and not output.is_file())):
        raise UsageError("--resume needs -o with a regular file")
    if _shard(arguments["shard"]) and not all(map(_is_file, inputs)):
        raise UsageError("--shard reads its input twice, so give a regular file by name")


def identity(
    context: Context,
    decoder: Decoder,
    options: DecodeOptions | ScoreOptions,
    inputs: Sequence[Path | None],
) -> dict[str, Any]:
    """All that decides the output's bytes. Defaults are left out, so new flags change nothing."""
    own = given_options(options)
    for flag in context.command.params:
        name = str(flag.name)
        if not hasattr(options, name) and context.params[name] != flag.default:
            own[name.removesuffix("_name")] = context.params[name]
    own = {name: value for name, value in own.items() if name not in _NOT_IN_IDENTITY}
    own |= {name: content_hash(path) for name, path in given_files(options).items()}
    own |= {"command": context.info_name, "model": decoder.model_hash, "dtype": decoder.dtype}
    if all(map(_is_file, inputs)):
        own["input"] = [content_hash(str(path)) for path in inputs]
    return own


def _is_file(path: Path | None) -> bool:
    return path is not None and not is_standard(path) and path.is_file()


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
                state = "was finished" if self._ledger.mark.finished else "is resuming"
                log.info("%s %s after %s records", self._output, state, f"{done:,}")
            self._ledger.begin()
            try:
                yield self._sink
            except InputError:
                self._ledger.allow_mending()
                raise
            self._ledger.finish(b"" if self._ledger.mark.size else self._sink.write(""))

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
