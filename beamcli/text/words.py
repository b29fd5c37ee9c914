"""Where words begin and end. Scripts without spaces have a boundary at every character."""

import re
import unicodedata
from itertools import pairwise

WORD = re.compile(r"[^\W\d_]+")  # of letters only
UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2e80-\u9fff\U00020000-\U0003ffff]")
PAUSE = re.compile(r"[,;:.!?\u2026\u2013\u2014\u060c\u3001\u3002\uff0c\uff01\uff1f]\W*$")
_SPACED_END = re.compile(r"[-\u2013\u2014]|[,;:.!?%\u00bb\u201d]+(?!\w)")  # as in "Quoi ?"
_SPACED_START = re.compile(r"(?:^|\s)[\u00ab\u201e] $")
_LEADING_VOWELS = "\u0e40\u0e41\u0e42\u0e43\u0e44\u0ec0\u0ec1\u0ec2\u0ec3\u0ec4"  # Thai and Lao
_TRAILING_LETTERS = "\u0e30\u0e32\u0e33\u3063\u3083\u3085\u3087\u30c3\u30e3\u30e5\u30e7"


def is_unspaced(character: str) -> bool:
    return bool(UNSPACED.match(character))


def is_letter(character: str) -> bool:
    """Whether it joins its neighbours into a word."""
    return unicodedata.category(character)[0] in "LMN" and not is_unspaced(character)


def boundaries(text: str) -> list[int]:
    """With both ends."""
    letters = [False, *map(is_letter, text), False]
    return [at for at in range(len(text) + 1) if not (letters[at] and letters[at + 1])]


def between_words(text: str, at: int) -> bool:
    """Or between two characters of a script without spaces. Punctuation stays with its word."""
    before, after = text[at - 1], text[at]
    if before == " ":
        is_start = _SPACED_START.search(text, max(at - 3, 0), at)
        return not (after == " " or is_start or _SPACED_END.match(text, at))
    return (
        (is_unspaced(before) or before in "\uff0c\uff01\uff1f\uff1a\uff1b" or is_unspaced(after))
        and (unicodedata.category(after) in ("Lo", "Lu", "Ll", "Nd", "Ps", "Pi"))
        and unicodedata.category(before) not in ("Ps", "Pi", "Nd")
        and before not in _LEADING_VOWELS
        and after not in _TRAILING_LETTERS
    )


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
