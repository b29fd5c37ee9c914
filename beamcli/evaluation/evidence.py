"""What goes with a failure: whether it could be chance, and the sentences most to blame."""

import heapq
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from beamcli.evaluation.report import Lines

SHOWN_SENTENCES = 3
NO_BASELINE = "significance needs a --baseline"
LEVEL = 0.05
_RESAMPLES, _MOST_DRAWS = 1000, 20_000_000
Quote = Callable[[int], list[str]]  # the texts to show under a line's figure


def sacrebleu_p(
    metric: Any, before: Sequence[str], now: Sequence[str], references: Sequence[Sequence[str]]
) -> float:
    from sacrebleu.significance import PairedTest

    if list(before) == list(now):  # sacrebleu would call no difference at all significant
        return 1.0
    systems = [("before", before), ("now", now)]
    test = PairedTest(systems, {"metric": metric}, references, "bs", _resamples(len(now)))
    _, results = test()
    return results[next(iter(test.metrics))][1].p_value


def by_lines(
    label: str, now: Lines, before: Lines | None, too_low: bool, quote: Quote = lambda index: []
) -> list[str]:
    """For a figure that is a sum over lines. `before` is None without a baseline."""
    verdict = NO_BASELINE
    if before and now.keys() & before.keys():
        verdict = significance(bootstrap_p(before, now), "paired bootstrap")
    elif before is not None:
        verdict = "significance needs a baseline that was saved with --per-sentence"
    means, earlier = ({i: a / b for i, (a, b) in lines.items()} for lines in (now, before or {}))
    return [verdict, *worst_sentences(label, means, earlier, too_low, quote)]


def bootstrap_p(before: Lines, now: Lines) -> float:
    """sacrebleu's test (Koehn, 2004), for figures that sacrebleu does not have."""
    import numpy as np

    table = np.array([(*before[index], *now[index]) for index in now if index in before])
    if np.array_equal(table[:, :2], table[:, 2:]):
        return 1.0

    def gap(rows: Any) -> float:
        a, b, c, d = rows.sum(0)
        return abs(a / b - c / d)

    generator = np.random.default_rng(0)
    draws = (generator.integers(len(table), size=len(table)) for _ in range(_resamples(len(table))))
    gaps = np.array([gap(table[draw]) for draw in draws])
    as_large = np.sum(gaps - gaps.mean() >= gap(table))
    return float((as_large + 1) / (len(gaps) + 1))


def worst_sentences(
    label: str,
    now: Mapping[int, float],
    before: Mapping[int, float] | None,
    too_low: bool,
    quote: Quote,
) -> list[str]:
    """Values are by line, from 0. Those that got worst, or if none did, those that are."""
    sign = 1 if too_low else -1
    before = before or {}
    changes = {index: sign * (now[index] - before[index]) for index in now if index in before}
    ranks = {index: change for index, change in changes.items() if change < 0}
    if not ranks:
        before, ranks = {}, {index: sign * value for index, value in now.items()}
    lines = []
    for index in heapq.nsmallest(SHOWN_SENTENCES, ranks, ranks.__getitem__):
        earlier = f"{before[index]:.4g} to " if before else ""
        lines += [f"line {index + 1}: {label} {earlier}{now[index]:.4g}"]
        lines += [f"  {text}" for text in quote(index)]
    return lines


def _resamples(sentences: int) -> int:
    return max(min(_RESAMPLES, _MOST_DRAWS // sentences), 100)


def significance(p: float, test: str) -> str:
    verdict = "significant" if p < LEVEL else "not significant"
    return f"the difference from the baseline is {verdict} (p = {p:.3f}; {test})"
