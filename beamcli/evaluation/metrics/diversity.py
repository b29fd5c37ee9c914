"""How varied n-best lists are, and how good their best outputs. Memory does not grow with them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

from beamcli.evaluation.metrics.oracle import Oracle
from beamcli.evaluation.metrics.quality import make_bleu
from beamcli.evaluation.metrics.sentence_bleu import (
    ORDERS,
    SentenceBleu,
    against_each_other,
    ngrams,
)


@dataclass(frozen=True, kw_only=True)
class ListFigures:
    """One list's. A figure is None, or has no keys, where the list does not define it."""

    outputs: int = 0  # none for a blank or skipped source
    distinct: dict[int, float] = field(default_factory=dict)
    self_bleu: float | None = None
    unique: float | None = None
    length: float | None = None
    logprob: float | None = None
    oracle_bleu: dict[int, float] = field(default_factory=dict)
    oracle_chrf: dict[int, float] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Diversity:
    """Means over the lists, each of which counts once whatever its size."""

    lists: int
    blank: int  # lists without outputs, which only the oracle scores count
    outputs: int
    distinct: dict[int, float]  # by order: distinct n-grams over words
    self_bleu: float | None  # None if no list has two outputs
    unique: float
    length: float  # in words
    logprob: float | None  # None unless every list has them
    length_ratio: float | None
    oracle_bleu: dict[int, float]  # by k
    oracle_chrf: dict[int, float]
    oracle_corpus_bleu: dict[int, float]


class DiversityMeter:
    def __init__(self, tokenize: str, ks: Sequence[int] | None = None) -> None:
        self._tokenize = tokenize
        self._bleu = SentenceBleu(tokenize)
        self._oracle = Oracle(self._bleu, ks)
        self._means: defaultdict[str, _Mean] = defaultdict(_Mean)
        self._counts: Counter[str] = Counter()
        self._references = 0

    def add(
        self,
        texts: Sequence[str],
        logprobs: Sequence[float] | None = None,
        references: Sequence[str] = (),
    ) -> ListFigures:
        """A list with no text and no log-probability but 0 is a blank or skipped source's."""
        words = [text.split() for text in texts]
        blank = not any(words) and not any(logprobs or ())
        scored = [""] if blank else texts
        counted = [self._bleu.count(text) for text in scored]

        picks = self._oracle.add(scored, counted, references) if references else {}
        if not any(reference.strip() for reference in references):
            picks = {}  # nothing could score above 0
        self._references = len(references)
        self._counts.update(lists=1, blank=int(blank), judged=int(bool(picks)))
        oracle_bleu = {k: pick.bleu for k, pick in picks.items()}
        oracle_chrf = {k: pick.chrf for k, pick in picks.items()}
        if blank:
            return ListFigures(oracle_bleu=oracle_bleu, oracle_chrf=oracle_chrf)

        others = against_each_other(counted) if len(texts) > 1 else []
        figures = ListFigures(
            outputs=len(texts),
            distinct=_distinct(words),
            self_bleu=fmean(map(self._bleu.score, others)) if others else None,
            unique=len(set(map(tuple, words))) / len(texts),
            length=fmean(map(len, words)),
            logprob=fmean(logprobs) if logprobs else None,
            oracle_bleu=oracle_bleu,
            oracle_chrf=oracle_chrf,
        )
        self._gather(figures, references)
        return figures

    @property
    def longest(self) -> int:
        """The size of the longest list that had references."""
        return self._oracle.longest

    def summary(self, longest: int | None = None) -> Diversity:
        """Meters that are given the same `longest` report the same oracles."""
        means, sums = self._means, self._oracle.sums(longest)
        judged = max(self._counts["judged"], 1)
        length, reference_length = means["length"].value or 0.0, means["reference_length"].value
        all_have_logprobs = means["logprob"].count == means["length"].count
        return Diversity(
            lists=self._counts["lists"],
            blank=self._counts["blank"],
            outputs=self._counts["outputs"],
            distinct={order: means[f"distinct_{order}"].value or 0.0 for order in ORDERS},
            self_bleu=means["self_bleu"].value,
            unique=means["unique"].value or 0.0,
            length=length,
            logprob=means["logprob"].value if all_have_logprobs else None,
            length_ratio=length / reference_length if reference_length else None,
            oracle_bleu={k: picks.bleu / judged for k, picks in sums.items()},
            oracle_chrf={k: picks.chrf / judged for k, picks in sums.items()},
            oracle_corpus_bleu={
                k: self._bleu.score(picks.statistics, corpus=True) for k, picks in sums.items()
            },
        )

    def signatures(self) -> dict[str, str | None]:
        """sacrebleu's, for the lists added so far."""
        from sacrebleu.metrics import CHRF

        sentence_bleu = make_bleu(self._tokenize, effective_order=True)
        metrics = {
            "self_bleu": (sentence_bleu, -1),  # sacrebleu's mark for a number that varies
            "sentence_bleu": (sentence_bleu, self._references),
            "bleu": (make_bleu(self._tokenize), self._references),
            "chrf": (CHRF(), self._references),
        }
        signatures = {}
        for name, (metric, references) in metrics.items():
            metric.num_refs = references
            signatures[name] = str(metric.get_signature()) if references else None
        return signatures

    def _gather(self, figures: ListFigures, references: Sequence[str]) -> None:
        self._counts["outputs"] += figures.outputs
        for name in ("self_bleu", "unique", "length", "logprob"):
            self._means[name].add(getattr(figures, name))
        for order, share in figures.distinct.items():
            self._means[f"distinct_{order}"].add(share)
        if references:
            self._means["reference_length"].add(fmean(len(text.split()) for text in references))


@dataclass
class _Mean:
    total: float = 0.0
    count: int = 0

    def add(self, value: float | None) -> None:
        if value is not None:
            self.total += value
            self.count += 1

    @property
    def value(self) -> float | None:
        return self.total / self.count if self.count else None


def _distinct(outputs: Sequence[Sequence[str]]) -> dict[int, float]:
    """Over words, not n-grams, as Vijayakumar et al. have it."""
    total = sum(map(len, outputs))
    if not total:
        return {}
    return {
        order: len({ngram for words in outputs for ngram in ngrams(words, order)}) / total
        for order in ORDERS
    }
