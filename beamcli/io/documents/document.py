"""What every format of document gives, and what they share."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple, Protocol

log = logging.getLogger(__name__)


class Passage(NamedTuple):
    line: int  # from 1, for messages
    text: str
    context: str | None = None  # a PO entry's msgctxt
    original: str | None = None  # its msgid, if that has an accelerator's marker that `text` lacks


class Translation(NamedTuple):
    source: str
    target: str
    context: str | None = None


class Document(Protocol):
    """It is made from the file's lines, and raises an InputError if they are malformed."""

    passages: list[Passage]
    patterns: Sequence[str]  # further text to protect

    def filled(self, translations: Sequence[str | None]) -> str:
        """The whole document. None leaves a passage as it was."""


class Version:
    """A file, as its lines and as a document."""

    def __init__(
        self, name: str, lines: list[str], reader: Callable[[list[str]], Document]
    ) -> None:
        self.name, self.lines, self._reader = name, lines, reader
        self.text, self.document = "".join(f"{line}\n" for line in lines), reader(lines)

    def like(self, text: str) -> "Version":
        """Another text in the same format."""
        return Version(self.name, text.split("\n")[:-1], self._reader)


_held = ContextVar[list[Passage] | None]("held", default=None)


@contextmanager
def quietly() -> Iterator[list[Passage]]:
    """Meanwhile the passages with broken markup are listed, and not warned of."""
    token = _held.set(broken := list[Passage]())
    try:
        yield broken
    finally:
        _held.reset(token)


def warn_of_broken_markup(passage: Passage) -> None:
    if (held := _held.get()) is not None:
        return held.append(passage)
    log.warning("line %d is left as it was: its translation broke its markup", passage.line)
