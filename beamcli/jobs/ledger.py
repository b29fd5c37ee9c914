"""`--resume`: the file beside an output that says how far its job has come."""

import json
import logging
import os
import re
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from io import FileIO
from itertools import islice
from pathlib import Path
from typing import Any

from beamcli.declaration import Name
from beamcli.errors import RunError, UsageError
from beamcli.io.lines import open_file
from beamcli.io.locks import claimed
from beamcli.io.versioned import reading_versioned
from beamcli.jobs.identity import HASH_MARK
from beamcli.options import DecodeOptions

log = logging.getLogger(__name__)

_FIGURE = re.compile(rb"(-?\d+\.\d+(?:e-\d+)?)")
_WARNINGS = re.compile(rb', "(?:beamcli_)?warnings": \[[^]]*]')
FORMAT_VERSION = 2
# Marks a job whose command has no --plain, but which was begun when every search was plain.
_PLAIN_MARK = "plain_by_default"


@dataclass(frozen=True)
class Mark:
    """The first `records` of the input gave the first `size` bytes of the output."""

    records: int = 0
    input_hash: str = ""
    size: int = 0
    output_crc: int = 0
    finished: bool = False
    listed_hash: str = ""  # of the files that these records name; earlier releases kept none


class Ledger:
    def __init__(
        self, output: Path, stream: FileIO, identity: Mapping[str, Any], shared_out: int | None
    ) -> None:
        """`shared_out` counts the records of all shards, if the job is one."""
        self._shared_out = shared_out
        self.path, self._output, self._stream = ledger_path(output), output, stream
        self._identity, self.mark = dict(identity), Mark()
        self.stored: dict[str, Any] = {}  # what an earlier run left
        if os.fstat(stream.fileno()).st_size:
            self._read()

    def refusal(self, cause: str) -> UsageError:
        return UsageError(
            f"cannot resume {self._output}: {cause}. To start afresh, delete it or change -o"
        )

    def begin(self) -> None:
        """Drop whatever follows the mark."""
        self.mark = replace(self.mark, finished=False)
        self._save()
        self._stream.truncate(self.mark.size)
        self._stream.seek(self.mark.size)

    def finish(self, written: bytes) -> None:
        """`written` is what ends the output: an empty .gz is not without bytes."""
        self.mark = replace(self.mark, finished=True)
        self.advance(0, self.mark.input_hash, self.mark.listed_hash, written)

    def allow_mending(self) -> None:
        """After a bad line. The mark's own hash still guards the records that are done."""
        self._identity.pop("input", None)
        self._save()

    def advance(self, records: int, input_hash: str, listed_hash: str, written: bytes) -> None:
        mark = self.mark
        self.mark = replace(
            mark,
            records=mark.records + records,
            input_hash=input_hash,
            listed_hash=listed_hash,
            size=mark.size + len(written),
            output_crc=zlib.crc32(written, mark.output_crc),
        )
        self._save()

    def check_shards(self) -> None:
        """Also if the output is still empty, since other shards may be done."""
        stored = self.stored
        if not stored and self._shared_out is not None:
            with suppress(OSError, ValueError):
                stored = dict(json.loads(self.path.read_bytes()))
        if self._shared_out is not None and stored.get("shared_out") not in (
            None,
            self._shared_out,
        ):
            raise UsageError(
                f"cannot resume {self._output}: the input had {stored['shared_out']} lines and now "
                f"has {self._shared_out}, so the shards' borders have moved. Leave a blank line in "
                "place of one that you remove, or delete every shard's output and start afresh"
            )

    def check_output(self) -> None:
        has_grown = self.mark.finished and os.fstat(self._stream.fileno()).st_size > self.mark.size
        if has_grown or self._crc_of_first(self.mark.size) != self.mark.output_crc:
            raise self.refusal("it was changed or cut since it was written")

    def begins_with(self, text: str) -> bool:
        """But for warnings and the last digits of figures, which differ between releases."""
        with open_file(self._output) as file:
            stored = b"".join(islice(file, text.count("\n")))
        ours, theirs = (_FIGURE.split(_WARNINGS.sub(b"", each)) for each in (text.encode(), stored))
        figures = zip(map(float, ours[1::2]), map(float, theirs[1::2]), strict=False)
        return ours[::2] == theirs[::2] and all(abs(a - b) < 1e-3 for a, b in figures)

    def _read(self) -> None:
        if not self.path.exists():
            raise self.refusal(f"it is not empty, and there is no {self.path}")
        with reading_versioned(
            self.path,
            FORMAT_VERSION,
            "whole; it may be damaged",
            lambda problem: self.refusal(f"{self.path} {problem}"),
        ) as stored:
            self.stored, self.mark = _upgraded(stored), Mark(**stored["mark"])
            if not all(type(n) is int and n >= 0 for n in (self.mark.records, self.mark.size)):
                raise ValueError("its mark is not a count")

    def _crc_of_first(self, size: int) -> int | None:
        crc = 0
        self._stream.seek(0)
        while size and (block := self._stream.read(min(size, 1 << 20))):
            crc, size = zlib.crc32(block, crc), size - len(block)
        return None if size else crc

    def _save(self) -> None:
        """The output reaches the disk first, so a power cut leaves no mark beyond its end."""
        stored = {
            "format_version": FORMAT_VERSION,
            "job": self._identity,
            "mark": asdict(self.mark),
            **HASH_MARK,
            **({_PLAIN_MARK: True} if self.stored.get(_PLAIN_MARK) else {}),
            **({} if self._shared_out is None else {"shared_out": self._shared_out}),
        }
        partial = self.path.with_name(f"{self.path.name}.new")  # a kill leaves at most this one
        try:
            os.fsync(self._stream)
            with partial.open("w", encoding="utf-8") as file:
                file.write(json.dumps(stored) + "\n")
                file.flush()
                os.fsync(file)
            partial.replace(self.path)
        except OSError as error:
            with suppress(OSError):
                partial.unlink()
            raise RunError(f"cannot write {self.path}: {error.strerror}") from error


def _upgraded(stored: dict[str, Any]) -> dict[str, Any]:
    job = dict(stored["job"])
    if stored["format_version"] == 1 and job.get("command") == "decode":
        return stored | {"job": job | {"plain": True}, _PLAIN_MARK: True}
    return stored | {"job": job}


def _state_of(output: Path) -> dict[str, Any]:
    """Empty if there is none. A `Ledger` reports any damage."""
    with (
        suppress(OSError, UsageError),
        reading_versioned(ledger_path(output), FORMAT_VERSION, "", UsageError) as stored,
    ):
        return _upgraded(stored) | {"mark": Mark(**stored["mark"])}
    return {}


def _has_content(output: Path) -> bool:
    return output.is_file() and output.stat().st_size > 0


def as_begun(options: DecodeOptions, output: Path) -> DecodeOptions:
    """With what an earlier release implied, when it began the job in this output."""
    stored = _state_of(output) if _has_content(output) else {}
    if options.plain is None and stored.get(_PLAIN_MARK):
        options = replace(options, plain=True)
    encoding = stored.get("job", {}).get("file_encoding")
    if encoding and options.file_encoding == "utf-8":
        log.info("the glossary and other lists are read as %s, as when the job began", encoding)
        options = replace(options, file_encoding=encoding)
    return options


def refuse_half_done(output: Path) -> None:
    """For a run without --resume, which would throw the work away."""
    if _has_content(output) and ledger_path(output).exists():
        mark = _state_of(output).get("mark")
        if not (mark and mark.finished):
            with claimed(output):  # which tells if the job is still running
                raise UsageError(
                    f"{output} holds a job that is not finished. Add --resume to go on with it, "
                    f"or delete {output} to start afresh"
                )


def forget_deleted(output: Name | None) -> None:
    """The state of a deleted output would make the next one in its place look half done."""
    if output and not _has_content(Path(output)) and _state_of(Path(output)):
        with suppress(OSError):
            ledger_path(Path(output)).unlink()


def ledger_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.resume")
