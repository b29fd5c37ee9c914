"""ROUGE-1, ROUGE-2 and ROUGE-L (Lin, 2004), as F1 in percent.

On English text they equal those of Google's rouge-score without stemming. That package drops all
letters outside ASCII, while here they count.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from beamcli.evaluation.metrics.sentence_bleu import ngrams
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
        from rapidfuzz.distance import LCSseq

        shared, total = LCSseq.similarity(first, second), len(first) + len(second)
    else:
        ours, theirs = Counter(ngrams(first, order)), Counter(ngrams(second, order))
        shared, total = (ours & theirs).total(), ours.total() + theirs.total()
    return 200 * shared / total if shared else 0.0
