"""Oracle@k: the best of a list's first k outputs, as the references judge them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, count, takewhile

from beamcli.errors import UsageError
from beamcli.metrics.sentence_bleu import (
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
        self._sums: dict[int, Picks] = {}
        self._whole_lists = _NO_PICKS

    def add(
        self, texts: Sequence[str], counted: Sequence[Counted], references: Sequence[str]
    ) -> dict[int, Picks]:
        """The picks by k of a list that has at least one output."""
        best = list(accumulate(self._judge(texts, counted, references), Picks.improved_by))
        # A k that no earlier list reached takes the whole of each.
        self._sums = {
            k: self._sums.get(k, self._whole_lists) + best[min(k, len(best)) - 1]
            for k in self._ks(max([len(best), *self._sums]))
        }
        self._whole_lists += best[-1]
        return {k: best[min(k, len(best)) - 1] for k in self._ks(len(best))}

    def sums(self) -> dict[int, Picks]:
        return self._sums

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


def _round_ks() -> Iterator[int]:
    yield from (1, 5)
    for power in count(1):
        yield from (digit * 10**power for digit in (1, 2, 5))
