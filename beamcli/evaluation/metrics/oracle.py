"""Oracle@k: the best of a list's first k outputs, as the references judge them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, count, takewhile

from beamcli.errors import UsageError
from beamcli.evaluation.metrics.sentence_bleu import (
    NO_STATISTICS,
    Counted,
    SentenceBleu,
    Statistics,
    against_references,
)


@dataclass(frozen=True)
class Picks:
    """The best BLEU and the best chrF, which may be two outputs'; or sums of those."""

    bleu: float
    chrf: float
    statistics: Statistics  # of the pick by BLEU

    def __add__(self, other: "Picks") -> "Picks":
        statistics = [a + b for a, b in zip(self.statistics, other.statistics, strict=True)]
        return Picks(self.bleu + other.bleu, self.chrf + other.chrf, statistics)

    def improved_by(self, other: "Picks") -> "Picks":
        best = other if other.bleu > self.bleu else self
        return Picks(best.bleu, max(self.chrf, other.chrf), best.statistics)


_NO_PICKS = Picks(0.0, 0.0, NO_STATISTICS)


class Oracle:
    def __init__(self, bleu: SentenceBleu, ks: Sequence[int] | None) -> None:
        if ks is not None and (not ks or min(ks) < 1):
            raise UsageError("--oracle must be numbers from 1 up, such as 1,5,20")
        self._bleu = bleu
        self._given_ks = None if ks is None else sorted(set(ks))
        self._sums: list[Picks] = []  # at k - 1, up to the longest list

    @property
    def longest(self) -> int:
        return len(self._sums)

    def add(
        self, texts: Sequence[str], counted: Sequence[Counted], references: Sequence[str]
    ) -> dict[int, Picks]:
        """The picks by k of a list that has at least one output."""
        best = list(accumulate(self._judge(texts, counted, references), Picks.improved_by))
        ks = range(1, max(len(best), self.longest) + 1)
        self._sums = [_at(self._sums or [_NO_PICKS], k) + _at(best, k) for k in ks]
        return {k: _at(best, k) for k in self._ks(len(best))}

    def sums(self, longest: int | None) -> dict[int, Picks]:
        """`longest` replaces its own longest list's size among the default ks."""
        ks = self._ks(longest or self.longest) if self._sums else []
        return {k: _at(self._sums, k) for k in ks}

    def _ks(self, longest: int) -> list[int]:
        return self._given_ks or [*takewhile(lambda k: k < longest, _round_ks()), longest]

    def _judge(
        self, texts: Sequence[str], counted: Sequence[Counted], references: Sequence[str]
    ) -> Iterator[Picks]:
        from sacrebleu.metrics import CHRF

        chrf = CHRF(references=[[reference] for reference in references])
        chrfs = {text: chrf.corpus_score([text], None).score for text in set(texts)}
        matches = against_references(counted, [self._bleu.count(text) for text in references])
        for text, statistics in zip(texts, matches, strict=True):
            yield Picks(self._bleu.score(statistics), chrfs[text], statistics)


def _at(by_k: Sequence[Picks], k: int) -> Picks:
    """A shorter list offers what it has."""
    return by_k[min(k, len(by_k)) - 1]


def _round_ks() -> Iterator[int]:
    yield from (1, 5)
    for power in count(1):
        yield from (digit * 10**power for digit in (1, 2, 5))
