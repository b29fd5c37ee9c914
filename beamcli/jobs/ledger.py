"""`--resume`: the file beside an output that says how far its job has come."""

import json
import os
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from io import FileIO
from pathlib import Path
from typing import Any

from beamcli.declaration import Name
from beamcli.errors import RunError, UsageError
from beamcli.io.locks import claimed
from beamcli.io.versioned import reading_versioned
from beamcli.store import upgrades

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Mark:
    """The first `records` of the input gave the first `size` bytes of the output."""

    records: int = 0
    input_hash: str = ""
    size: int = 0
    output_crc: int = 0
    finished: bool = False
    listed_hash: str = ""  # of the files that these records name, if it is known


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
        if self._shared_out is None:
            return
        stored = self.stored
        with suppress(OSError, ValueError):
            stored = stored or dict(json.loads(self.path.read_bytes()))
        if stored.get("shared_out") not in (None, self._shared_out):
            raise UsageError(
                f"cannot resume {self._output}: the input had {stored['shared_out']} lines and now "
                f"has {self._shared_out}, so the shards' borders have moved. Leave a blank line in "
                "place of one that you remove, or delete every shard's output and start afresh"
            )

    def check_output(self) -> None:
        has_grown = self.mark.finished and os.fstat(self._stream.fileno()).st_size > self.mark.size
        if has_grown or self._crc_of_first(self.mark.size) != self.mark.output_crc:
            raise self.refusal("it was changed or cut since it was written")

    def _read(self) -> None:
        if not self.path.exists():
            raise self.refusal(f"it is not empty, and there is no {self.path}")
        with reading_versioned(
            self.path,
            FORMAT_VERSION,
            "whole; it may be damaged",
            lambda problem: self.refusal(f"{self.path} {problem}"),
        ) as stored:
            self.stored, self.mark = upgrades.upgraded_job(stored), Mark(**stored["mark"])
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
            **upgrades.job_marks(self.stored),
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


def _state_of(output: Path) -> dict[str, Any]:
    """Empty if there is none. A `Ledger` reports any damage."""
    with (
        suppress(OSError, UsageError),
        reading_versioned(ledger_path(output), FORMAT_VERSION, "", UsageError) as stored,
    ):
        return upgrades.upgraded_job(stored) | {"mark": Mark(**stored["mark"])}
    return {}


def _has_content(output: Path) -> bool:
    return output.is_file() and output.stat().st_size > 0


def begun_job(output: Path) -> dict[str, Any]:
    return _state_of(output) if _has_content(output) else {}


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
