"""Where words begin and end. Scripts without spaces have a boundary at every character."""

import re
import unicodedata
from itertools import pairwise

UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2e80-\u9fff\U00020000-\U0003ffff]")


def is_unspaced(character: str) -> bool:
    return bool(UNSPACED.match(character))


def is_letter(character: str) -> bool:
    """Whether it joins its neighbours into a word."""
    return unicodedata.category(character)[0] in "LMN" and not is_unspaced(character)


def boundaries(text: str) -> list[int]:
    """With both ends."""
    letters = [False, *map(is_letter, text), False]
    return [at for at in range(len(text) + 1) if not (letters[at] and letters[at + 1])]


def word_spans(text: str) -> list[tuple[int, int]]:
    """Without the punctuation. A protected piece's private character is a word."""
    spans = pairwise(boundaries(text))
    return [(a, b) for a, b in spans if text[a].isalnum() or unicodedata.category(text[a]) == "Co"]


def one_spacing(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def space_between(before: str, after: str) -> str:
    """What goes between two translated sentences."""
    is_wide = before and unicodedata.east_asian_width(before[-1]) in ("W", "F")
    return "" if is_wide or not before or not after else " "


def is_copy(source: str, output: str) -> bool:
    """Whether more than half of the output's words are words of its source."""
    source_words, words = set(source.split()), output.split()
    return 2 * sum(word in source_words for word in words) > len(words)
