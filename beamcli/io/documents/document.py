"""What every format of document gives, and what they share."""

import re
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from beamcli.text.masking import mask


class Passage(NamedTuple):
    line: int  # from 1, for messages
    text: str


class Document(Protocol):
    """It is made from the file's lines, and raises an InputError if they are malformed."""

    passages: list[Passage]
    patterns: Sequence[str]  # further text to protect

    def filled(self, translations: Sequence[str | None]) -> str:
        """The whole document. None leaves a passage as it was."""


def rewrapped(text: str, count: int) -> list[str]:
    """In `count` lines of about one length, or in fewer if there is no safe place to break."""
    masked = mask(text, keep_pairs=True)
    words, lines = re.split(r" (?=[^\W\d_])", masked.text), list[str]()
    words = [masked.restored(word) for word in words]
    while count > 1 and len(words) > 1:
        goal, size = len(" ".join(words)) / count, 1
        while (
            size < len(words) - count + 1
            and len(" ".join(words[:size])) + len(words[size]) / 2 < goal
        ):
            size += 1
        lines.append(" ".join(words[:size]))
        words, count = words[size:], count - 1
    return [*lines, " ".join(words)]
