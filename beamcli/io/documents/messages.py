"""What message files in JSON and YAML share. Translations are spliced into the file's own text."""

import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from beamcli.errors import InputError
from beamcli.io.documents.document import Passage
from beamcli.io.documents.message_values import Key, is_prose, message_keys
from beamcli.io.documents.splicing import spliced
from beamcli.io.documents.wrapping import rewrapped
from beamcli.text.icu import is_unclosed

log = logging.getLogger(__name__)

_MOST_LEVELS = 100
_HARD_BREAK = re.compile(r"(?<![\w,])\n|\n(?![a-z])")  # any other is inside a sentence


class Value(NamedTuple):
    key: Key
    line: int
    start: int
    end: int
    text: str | None  # None for a number or the like, and for the start of a list or a mapping
    in_flow: bool = False  # between YAML's brackets


class Messages(ABC):
    patterns = (
        r"@(?:\.\w+)?:(?:\([\w.-]+\)|\{[^{}]*\}|[\w.-]*\w)",  # vue-i18n's link
        r"\$t\([^()]*\)|\$\w+\$",  # i18next's link, and Chrome's placeholder
        r"%<\w+>[-+\d.]*[a-z]|%[a-z_]{2,}%|(?<![\w:]):[a-z_]+\b(?!:)",  # Ruby, Symfony, Laravel
    )

    def __init__(self, lines: list[str]) -> None:
        self.text = "".join(f"{line}\n" for line in lines)
        self.values = list(self._values())
        keys = message_keys({value.key for value in self.values if value.text is not None})
        self.messages = [
            value
            for value in self.values
            if value.text and value.key in keys and is_prose(value.key, value.text.strip())
        ]
        self.passages = [Passage(value.line, unwrapped(value)) for value in self.messages]
        for passage in self.passages:
            if is_unclosed(passage.text):
                raise InputError("has a plural or a select that lacks a closing }", passage.line)

    def filled(self, translations: Sequence[str | None]) -> str:
        # Without placeholders, nothing tells Chrome's file from one of errors and their details.
        keys, texts = {value.key[1:] for value in self.values}, {v.key for v in self.messages}
        notes = [v for v in self.values if v.key[1:] == ("description",) and v.key not in texts]
        if notes and ("message",) in keys and ("placeholders",) not in keys:
            log.warning(
                'line %d: each "description" beside a "message" is kept, as a note for translators',
                notes[0].line,
            )
        edits = {
            value: self.written(value, like(value, text))
            for value, passage, text in zip(self.messages, self.passages, translations, strict=True)
            if text is not None and text != passage.text
        }
        return self.spliced(edits)

    def spliced(self, edits: Mapping[Value, str]) -> str:
        return spliced(self.text, sorted((v.start, v.end, text) for v, text in edits.items()))

    def raw(self, value: Value) -> str:
        return self.text[value.start : value.end]

    @abstractmethod
    def written(self, value: Value, text: str) -> str:
        """The text in the value's place, and in its style if that can hold it."""

    @abstractmethod
    def _values(self) -> Iterator[Value]:
        """In the file's order."""


def unwrapped(value: Value) -> str:
    lines = _HARD_BREAK.split(str(value.text).strip())
    return "\n".join(line.replace("\n", " ") for line in lines)


def like(value: Value, translation: str) -> str:
    """With the value's outer white space, and wrapped to as many lines."""
    text = str(value.text)
    sources, lines = _HARD_BREAK.split(text.strip()), translation.split("\n")
    if len(sources) == len(lines):
        lines = [
            "\n".join(rewrapped(line, source.count("\n") + 1)) if "\n" in source else line
            for source, line in zip(sources, lines, strict=True)
        ]
    return text.replace(text.strip(), "\n".join(lines), 1)


def check_depth(levels: int, line: int) -> None:
    if levels > _MOST_LEVELS:
        raise InputError(f"is nested over {_MOST_LEVELS} levels deep; take out some levels", line)
