"""sacrebleu's sentence BLEU for a whole list, with each output's n-grams counted once."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from beamcli.evaluation.metrics.quality import make_bleu

ORDERS = (1, 2, 3, 4)
Ngram = tuple[str, ...]
Statistics = list[int]  # length, reference length, matches by order, n-grams by order
NO_STATISTICS = [0] * (2 + 2 * len(ORDERS))


class Counted(NamedTuple):
    length: int
    ngrams: Counter[Ngram]


def ngrams(words: Sequence[str], order: int) -> Iterator[Ngram]:
    return zip(*(words[start:] for start in range(order)), strict=False)


class SentenceBleu:
    def __init__(self, tokenize: str) -> None:
        self._bleu = make_bleu(tokenize)

    def count(self, text: str) -> Counted:
        tokens = self._bleu.tokenizer(text.rstrip()).split()
        return Counted(len(tokens), Counter(g for order in ORDERS for g in ngrams(tokens, order)))

    def score(self, statistics: Statistics, *, corpus: bool = False) -> float:
        length, reference_length, *counts = statistics
        return self._bleu.compute_bleu(
            counts[: len(ORDERS)],
            counts[len(ORDERS) :],
            length,
            reference_length,
            smooth_method="exp",
            effective_order=not corpus,
        ).score


def against_references(
    outputs: Sequence[Counted], references: Sequence[Counted]
) -> list[Statistics]:
    allowed: Counter[Ngram] = Counter()
    for reference in references:
        allowed |= reference.ngrams
    lengths = [reference.length for reference in references]
    return [_statistics(output, allowed, lengths) for output in outputs]


def against_each_other(outputs: Sequence[Counted]) -> list[Statistics]:
    """Each of two or more outputs, with the rest as its references."""
    # The second-highest count clips an n-gram as the rest would: only the highest exceeds it.
    highest: dict[Ngram, int] = {}
    second: dict[Ngram, int] = {}
    for output in outputs:
        for ngram, count in output.ngrams.items():
            top = highest.get(ngram, 0)
            second[ngram] = max(second.get(ngram, 0), min(top, count))
            highest[ngram] = max(top, count)
    lengths = Counter(output.length for output in outputs)
    return [_statistics(output, second, lengths - Counter([output.length])) for output in outputs]


def _statistics(output: Counted, allowed: dict[Ngram, int], lengths: Iterable[int]) -> Statistics:
    matches = [0] * len(ORDERS)
    for ngram, count in output.ngrams.items():
        matches[len(ngram) - 1] += min(count, allowed.get(ngram, 0))
    closest = min(lengths, key=lambda length: (abs(length - output.length), length))
    totals = [max(output.length - order + 1, 0) for order in ORDERS]
    return [output.length, closest, *matches, *totals]
