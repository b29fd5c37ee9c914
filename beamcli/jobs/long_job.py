"""Which records of its input a job does, and where their output goes: shards and resuming."""

import hashlib
import json
import logging
import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path
from typing import ClassVar, Generic, TypeVar

from beamcli.api import Decoder
from beamcli.declaration import Options, flags_of, given_files
from beamcli.errors import InputError
from beamcli.io.files import ListedFiles, content_hash
from beamcli.io.inputs import is_file
from beamcli.io.locks import claimed
from beamcli.io.output import InUse, Output, check_output, open_output, open_whole
from beamcli.jobs.identity import changes, identity
from beamcli.jobs.ledger import Ledger, forget_deleted, ledger_path
from beamcli.jobs.options import Job
from beamcli.progress import Progress
from beamcli.results import Result
from beamcli.store import upgrades

Record = TypeVar("Record")
log = logging.getLogger(__name__)


def files_read(decoder: Decoder, options: Options) -> InUse:
    flags = flags_of(type(options))
    files: InUse = {Path(path): flags[name].role for name, path in given_files(options).items()}
    return files | dict.fromkeys(decoder.archives, "model")


class LongJob(ABC, Generic[Record]):
    """A command says how its records are read, answered and printed."""

    command: ClassVar[str]
    _shared_out: int | None = None  # the records that are divided among the shards
    total: int | None = None  # the input's records, if they were counted for the progress

    def __init__(
        self,
        decoder: Decoder,
        job: Job,
        options: Options,
        windows: Iterator[list[Record]],
        progress: Progress,
    ) -> None:
        self._decoder, self._job, self._options, self._progress = decoder, job, options, progress
        self._first, self._hash = 0, hashlib.sha256()  # of the records that `_windows` has left
        self._listed = ListedFiles()
        self._reads_media = decoder.pipeline.model.metadata.modality != "text"
        if job.part:
            (index, parts), count = job.part, self.count()
            self._shared_out = count
            self._first, end = (count * edge // parts for edge in (index - 1, index))
            windows, self.total = _between(windows, self._first, end), end
        self._windows = windows

    @abstractmethod
    def count(self) -> int:
        """The input's records, before any is read."""

    @abstractmethod
    def answer(self, windows: Iterable[list[Record]], first: int) -> Generator[list[Result]]: ...

    @abstractmethod
    def render(self, record: Record, result: Result, is_first: bool) -> str: ...

    @abstractmethod
    def warnings(self, record: Record, result: Result) -> list[str]: ...

    @abstractmethod
    def last_warnings(self) -> list[str]: ...

    @abstractmethod
    def listed_file(self, record: Record) -> str | None:
        """The file that the record names, if the model reads one."""

    def essence(self, record: Record) -> object:
        """What of a record must not change before a job is resumed, as JSON values."""
        return record

    def results(self) -> Generator[tuple[list[Record], list[Result]]]:
        """Each window with its results, of which there are fewer before an error."""
        unanswered: deque[list[Record]] = deque()

        def windows() -> Iterator[list[Record]]:
            for window in self._windows:
                unanswered.append(window)
                yield window

        self._progress.start(self.total and self.total - self._first)
        with closing(self.answer(windows(), self._first)) as answers:
            for results in answers:
                self._progress.hide()
                yield (window := unanswered.popleft()), results
                for warning in chain(*map(self.warnings, window, results)):
                    log.warning("%s", warning)
        self._progress.hide()
        for warning in self.last_warnings():
            log.warning("%s", warning)

    def write(self, in_use: InUse) -> None:
        job, in_use = self._job, in_use | files_read(self._decoder, self._options)
        if job.resume:
            check_output(ledger_path(Path(str(job.output))), in_use)
        is_begun = is_file(job.output)
        with ExitStack() as opened:
            with claimed(job.output):  # only until the file itself is locked
                if not job.resume and is_begun and os.path.getsize(str(job.output)):
                    output = open_whole(job.output, in_use)  # a failure leaves the older output
                else:
                    output = open_output(job.output, in_use, "a+" if job.resume else "w")
                self.sink = opened.enter_context(output)
            if not job.resume:
                forget_deleted(job.output)
            ledger = self._resume(self.sink, is_begun) if job.resume else None
            done = self._first
            try:
                with closing(self.results()) as windows:
                    for window, results in windows:
                        written = self.sink.write(self._text(window, results, done))
                        done += len(results)
                        if ledger and len(results) == len(window):
                            input_hash = self._digest(window)
                            ledger.advance(len(window), input_hash, self._listed.hash, written)
            except InputError:
                if ledger:
                    ledger.allow_mending()
                raise
            if ledger:
                ledger.finish(b"" if ledger.mark.size else self.sink.write(""))

    def _text(self, window: list[Record], results: list[Result], first: int) -> str:
        pairs = enumerate(zip(window, results, strict=False), first)
        return "".join(self.render(*pair, place == 0) for place, pair in pairs)

    def _resume(self, sink: Output, is_begun: bool) -> Ledger:
        decoder, inputs = self._decoder, self._job.inputs
        current = identity(decoder, self._options, self._job, command=self.command)
        if all(map(is_file, inputs)):
            current["input"] = [content_hash(str(path)) for path in inputs]
        output = Path(str(self._job.output))
        ledger = Ledger(output, sink.stream, current, self._shared_out)
        saved, done = ledger.stored.get("job", current), ledger.mark.records

        def repeats() -> bool:
            window = next(self._windows, [])
            self._windows = chain([window], self._windows)
            answers = chain(*self.answer([window[:done]], self._first))
            results = list(map(upgrades.without_additions, answers))
            return upgrades.begins_with(output, self._text(window, results, self._first))

        def is_same_model() -> bool:
            return upgrades.had_hash(decoder.members, ledger.stored, saved["model"], repeats)

        unknown = {"input"} - (saved.keys() & current.keys())  # as a pipe's is
        if changed := changes(saved, current, unknown, is_same_model):
            names = (name if name.startswith("-") else f"the {name}" for name in changed)
            raise ledger.refusal(f"{', '.join(names)} changed since it was begun")
        if is_begun:
            ledger.check_shards()
        ledger.check_output()
        if done:
            if self._skip(done) != ledger.mark.input_hash:
                raise ledger.refusal("the input changed since it was begun")
            if ledger.mark.listed_hash not in ("", self._listed.hash):
                raise ledger.refusal("a file that the input lists changed since it was read")
            state = "was finished" if ledger.mark.finished else "is resuming"
            log.info("%s %s after %s records", self._job.output, state, f"{done:,}")
        ledger.begin()
        return ledger

    def _skip(self, count: int) -> str | None:
        """-> the hash of these records, if there are as many"""
        self._first += count
        for window in self._windows:
            input_hash = self._digest(window[:count])
            if len(window) >= count:
                self._windows = chain(filter(None, [window[count:]]), self._windows)
                return input_hash
            count -= len(window)
        return None

    def _digest(self, records: list[Record]) -> str:
        for record in records:
            self._hash.update(json.dumps(self.essence(record)).encode())
            if path := self.listed_file(record):
                self._listed.add(path)
        return self._hash.hexdigest()[:16]


def _between(windows: Iterator[list[Record]], start: int, end: int) -> Iterator[list[Record]]:
    for window in windows:
        if part := window[max(start, 0) : end]:
            yield part
        start, end = start - len(window), end - len(window)
        if end <= 0:
            return
