"""ROUGE-1, ROUGE-2 and ROUGE-L (Lin, 2004), as F1 in percent.

On English text they equal those of Google's rouge-score without stemming. That package drops all
letters outside ASCII, while here they count.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise

from beamcli.text.words import boundaries


def rouge(order: int | None, output: str, references: Sequence[str]) -> float:
    """Against the best reference. Without an `order`, by the longest common subsequence."""
    words = _words(output)
    return max(_f1(order, words, _words(reference)) for reference in references)


def _words(text: str) -> list[str]:
    text = text.lower()
    return [text[start:end] for start, end in pairwise(boundaries(text)) if text[start].isalnum()]


def _f1(order: int | None, first: list[str], second: list[str]) -> float:
    if order is None:
        shared, total = _common_length(first, second), len(first) + len(second)
    else:
        ours, theirs = (
            Counter(zip(*(words[skip:] for skip in range(order)), strict=False))
            for words in (first, second)
        )
        shared, total = (ours & theirs).total(), ours.total() + theirs.total()
    return 200 * shared / total if shared else 0.0


def _common_length(first: list[str], second: list[str]) -> int:
    """One row of the usual table is the bits of an integer (Hyyrö, 2004)."""
    places: dict[str, int] = defaultdict(int)
    for index, word in enumerate(first):
        places[word] |= 1 << index
    row = ones = (1 << len(first)) - 1
    for word in second:
        matches = row & places[word]
        row = (row + matches | row - matches) & ones
    return len(first) - row.bit_count()
