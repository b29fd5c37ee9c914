"""What every format of document gives, and what they share."""

import logging
from collections.abc import Sequence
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


def warn_of_broken_markup(passage: Passage) -> None:
    log.warning("line %d is left as it was: its translation broke its markup", passage.line)
