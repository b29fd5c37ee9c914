"""What every reader takes and gives."""

import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from io import BufferedIOBase
from typing import Any, NamedTuple

from beamcli.errors import InputError
from beamcli.io.encodings import Declaration
from beamcli.io.lines import read_lines
from beamcli.text.tidying import NOT_TEXT, NOT_TEXT_ADVICE

MAX_RECORD_CHARACTERS = 32_000_000  # a JSON record of 1,024 outputs of 1,024 tokens fits
_LARGEST = 1e100  # of a number, so that sums stay finite


class Line(NamedTuple):
    number: int  # from 1
    text: str


@dataclass(frozen=True)
class Entry:
    text: str
    logprob: float | None = None  # natural, and summed over the tokens
    fields: tuple[str, ...] = ()  # of a Moses line: those between its text and its score
    last_fields: tuple[str, ...] = ()  # and those after its score


@dataclass(frozen=True)
class NBestList:
    id: int  # the source's line, from 0
    line: int  # where the list starts in its own file, from 1
    entries: tuple[Entry, ...]
    source: str | None = None
    parsed: dict[str, Any] | None = None  # a JSON Lines record

    @property
    def texts(self) -> list[str]:
        return [entry.text for entry in self.entries]

    @property
    def logprobs(self) -> list[float] | None:
        known = [entry.logprob for entry in self.entries if entry.logprob is not None]
        return known if len(known) == len(self.entries) else None


def numbered_lines(
    stream: BufferedIOBase,
    encoding: str,
    limit: int = MAX_RECORD_CHARACTERS,
    declaration: Declaration | None = None,
) -> Iterator[Line]:
    for number, text in enumerate(read_lines(stream, encoding, limit, declaration), 1):
        yield checked(bare_line(number, text), limit)


def bare_line(number: int, text: str) -> Line:
    return Line(number, text.removeprefix("\ufeff").removesuffix("\r"))


def checked(line: Line, limit: int = MAX_RECORD_CHARACTERS) -> Line:
    if NOT_TEXT.search(line.text):
        raise InputError(NOT_TEXT_ADVICE, line.number)
    if len(line.text) > limit:
        raise InputError(f"over {limit:,} characters; check the file's line ends", line.number)
    return line


def not_blank(lines: Iterable[Line]) -> Iterator[Line]:
    return (line for line in lines if line.text.strip())


def composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def finite(value: str | float, name: str, line: int) -> float:
    try:
        if abs(number := float(value)) <= _LARGEST:
            return number
    except (ValueError, OverflowError):
        pass
    raise InputError(f"{name} is {excerpt(str(value))}; it must be a finite number", line)


def excerpt(text: str) -> str:
    return repr(text if len(text) <= 40 else f"{text[:40]}…")
