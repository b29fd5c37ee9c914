"""What every reader takes and gives."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from beamcli.errors import InputError
from beamcli.io.lines import Line

_LARGEST = 1e100  # of a number, so that sums stay finite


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


def not_blank(lines: Iterable[Line]) -> Iterator[Line]:
    return (line for line in lines if line.text.strip())


def finite(value: str | float, name: str, line: int) -> float:
    try:
        if abs(number := float(value)) <= _LARGEST:
            return number
    except (ValueError, OverflowError):
        pass
    raise InputError(f"{name} is {excerpt(str(value))}; it must be a finite number", line)


def excerpt(text: str) -> str:
    return repr(text if len(text) <= 40 else f"{text[:40]}…")
