"""The marker before a label's keyboard shortcut, as in "Save _As" or "E&xit"."""

import re
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from beamcli.io.documents.blanking import BLANK, blanked

_USUAL_MARKERS = "&_"
_LONGEST_LABEL, _LABEL_WORDS, _SHORT_LABEL_WORDS = 200, 8, 3
_LEAST_EVIDENCE = 0.03  # of the messages that have the marker's character
_WORD = re.compile(r"[^\W_]+")
# Other parts of one or two letters are taken for pieces of a word, as in a_ll.
_SHORT_NAME = re.compile(r"id|pg|db|ip|io|os|ui|fd|lc|is|to|no|on|of|by|at|[nxyz]")
_ENDING = re.compile(r"(?:\s*(?:\.\.\.|[\u2026:\uff1a]|</\w+>))*$")


class _Odds(IntEnum):
    NONE = 0
    POSSIBLE = 1  # in a catalogue that uses this marker
    LIKELY = 2
    CERTAIN = 3  # which shows that the catalogue uses it


class Accelerator(NamedTuple):
    marker: str
    key: str
    label: str  # the message without the marker

    def removed_from(self, translation: str) -> str:
        found = self._in(translation)
        return _unmarked(found) if found else translation

    def added_to(self, translation: str, patterns: Sequence[re.Pattern[str]]) -> str:
        """Unless it has one. `patterns` are further text that takes no marker."""
        if self._in(translation):
            return translation
        free, key = blanked(translation, patterns), self.key.lower()
        same = [at for at, character in enumerate(free) if character.lower() == key]
        places = [at for at in same if not free[at - 1 : at].isalnum()] or same
        letters = [at for at, character in enumerate(free) if character.isalpha()]
        if all(free[at].lower() != free[at].upper() for at in letters):
            places = places or letters
        if places:
            return translation[: places[0]] + self.marker + translation[places[0] :]
        suffix = f"({self.marker}{self.key.upper()})"  # as Chinese or Japanese programs have it
        return _ENDING.sub(lambda ending: suffix + ending[0], translation, count=1)

    def _in(self, translation: str) -> re.Match[str] | None:
        """A word such as user_id or AT&T, which the label has too, is not it."""
        words = _marked_words(translation, self.marker)
        return next((word for word in words if word[0] not in self.label), None)


class Accelerators:
    """Of one catalogue, whose other messages and header settle the doubtful cases."""

    def __init__(self, messages: Sequence[str], declared: str | None) -> None:
        self._markers = _USUAL_MARKERS if declared is None else re.sub(r"[\s,]", "", declared)
        self._vocabulary = {"ok"} | {
            word for message in messages for word in re.findall(r"[\w&]+", message.lower())
        }
        self._in_use = {
            marker for marker in self._markers if declared or self._is_used(marker, messages)
        }

    def of(self, message: str) -> Accelerator | None:
        candidates = [
            (odds, word)
            for odds, word in self._candidates(message)
            if odds >= (_Odds.POSSIBLE if word["marker"] in self._in_use else _Odds.LIKELY)
        ]
        highest = max((odds for odds, _ in candidates), default=None)
        match [word for odds, word in candidates if odds == highest]:
            case [word]:
                return Accelerator(word["marker"], word["right"][0], _unmarked(word))
        return None

    def _is_used(self, marker: str, messages: Sequence[str]) -> bool:
        """One name like O_big among hundreds of identifiers is no evidence."""
        having = [message for message in messages if marker in message]
        found = (candidate for message in having for candidate in self._candidates(message))
        certain = sum(odds == _Odds.CERTAIN and word["marker"] == marker for odds, word in found)
        return certain > _LEAST_EVIDENCE * len(having)

    def _candidates(self, message: str) -> Iterator[tuple[_Odds, re.Match[str]]]:
        for marker in self._markers if len(message) <= _LONGEST_LABEL else ():
            yield from ((self._odds(word), word) for word in _marked_words(message, marker))

    def _odds(self, word: re.Match[str]) -> _Odds:
        left, right, message = word["left"], word["right"], word.string
        words = _WORD.findall(re.sub("<[^<>]*>", "", _unmarked(word)))
        is_label = bool(words) and not words[0][0].islower() and len(words) <= _LABEL_WORDS
        is_label = is_label and not re.search(r"(?<!\.)\.$", message)
        if re.search(r"(?<!\w)[\"'`\u2018\u201c]$", message[: word.start()]):
            return _Odds.NONE  # a quoted name
        if not left:
            if right.istitle() or (right.isupper() and is_label):
                return _Odds.CERTAIN
            if right.islower() and is_label and len(words) <= _SHORT_LABEL_WORDS:
                return _Odds.POSSIBLE if _SHORT_NAME.fullmatch(right) else _Odds.LIKELY
            return _Odds.POSSIBLE if is_label or not word.start() else _Odds.NONE
        is_known = (left + right).lower() in self._vocabulary
        if not (right.isalpha() and right.islower()):  # AT&T or MAX_SIZE, but also O&K
            is_word = is_known and is_label and (left + right).isupper()
            return _Odds.POSSIBLE if is_word else _Odds.NONE
        if word["marker"] != "_":
            doubtful = _Odds.POSSIBLE if is_label or is_known else _Odds.NONE
            return _Odds.CERTAIN if left.istitle() else doubtful
        are_words = min(len(left), len(right)) > 2 and {left.lower(), right} <= self._vocabulary
        if right == "id" or (are_words and not (is_known and left.istitle())):
            return _Odds.NONE  # as file_name, but not Pre_view
        if left.istitle() and is_label:
            return _Odds.CERTAIN
        is_split = any(len(p) < 3 and not _SHORT_NAME.fullmatch(p) for p in (left.lower(), right))
        return _Odds.POSSIBLE if is_label and (is_split or is_known) else _Odds.NONE


def _marked_words(text: str, marker: str) -> Iterator[re.Match[str]]:
    """Those with one marker, but for entities, emphasis, code, addresses and placeholders."""
    if marker not in text:
        return
    sign = re.escape(marker)
    word = rf"(?<![\w{sign}])(?P<left>[^\W_]*+)(?P<marker>{sign})(?P<right>[^\W_]++)"
    for found in re.finditer(rf"{word}(?![\w{sign}=]|\(\))", text):
        at, rest = found.start("marker"), text[found.end() :]
        is_entity = marker == "&" and rest.startswith(";")
        is_emphasis = marker == "_" and not found["left"] and re.search(r"\S_(?!\w)", rest)
        if not is_entity and not is_emphasis and blanked(text[:at] + text[at + 1 :])[at] != BLANK:
            yield found


def _unmarked(word: re.Match[str]) -> str:
    before, after = word.string[: word.start()], word.string[word.end() :]
    if len(word[0]) == 2 and before.endswith(("(", "\uff08")) and after.startswith((")", "\uff09")):
        return before[:-1].rstrip() + after[1:]  # a suffix such as (&P)
    return before + word["left"] + word["right"] + after
