"""One line on a sweep: whether quality falls with the beam, why, and the setting to use."""

from collections.abc import Sequence
from typing import NamedTuple

from beamcli.evaluation.metrics.measures import Measure
from beamcli.evaluation.metrics.quality import UNRELATED_ADVICE, UNRELATED_BLEU
from beamcli.evaluation.sweep.comparison import best_of, labels_of
from beamcli.evaluation.sweep.rows import Row, by_series
from beamcli.options import STARTING_PRUNE, DecodeOptions

_BLEU_NOISE = 0.5
_BLEU_TIE = 0.2  # not worth a wider beam
_LEAST_SHARE_OF_FALL = 0.25  # for a symptom to be named as a cause
_LEAST_SYMPTOM = 0.03  # without references: the share of the length, or of the lines


class _Widening(NamedTuple):
    """One setting at two beams."""

    narrow: Row
    wide: Row

    @property
    def span(self) -> str:
        narrow, wide = self.narrow.cell, self.wide.cell
        return f"from beam {narrow.beam} to {wide.beam} with {wide.series}"

    @property
    def fall(self) -> float:
        return _bleu(self.narrow) - _bleu(self.wide)

    def symptoms(self) -> dict[str, float]:
        """Each with the share of the quality that it would cost."""
        narrow, wide = self
        lines = max(wide.searched, 1)
        if narrow.quality and wide.quality:
            lengths = narrow.quality.length_ratio, wide.quality.length_ratio
            evidence = f"length ratio {lengths[0]:.2f} to {lengths[1]:.2f}"
            shortening = _loss(narrow.quality.brevity_penalty, wide.quality.brevity_penalty)
            padding = _loss(max(lengths[1], 1), max(lengths[0], 1))
        else:
            evidence = f"mean length {narrow.length:.1f} to {wide.length:.1f} tokens"
            shortening, padding = _loss(narrow.length, wide.length), 0
        return {
            f"shortening ({evidence})": shortening,
            f"copying ({narrow.copied} to {wide.copied} copies of the source)": (
                (wide.copied - narrow.copied) / lines
            ),
            f"padding ({evidence})": padding,
        }

    def causes(self) -> str:
        least = _LEAST_SYMPTOM
        if self.narrow.quality:
            least = _LEAST_SHARE_OF_FALL * _loss(_bleu(self.narrow), _bleu(self.wide))
        costs = self.symptoms()
        return " and ".join(
            sorted((s for s in costs if costs[s] >= least), key=lambda s: -costs[s])
        )


def verdict(rows: Sequence[Row], shared: DecodeOptions, measures: Sequence[Measure] = ()) -> str:
    series = list(by_series(rows).values())
    is_unrelated = rows[0].quality and _bleu(rows[0]) < UNRELATED_BLEU and not measures
    if len(rows) == 1 and rows[0].figures and not is_unrelated:
        figures = (f"{value:.4g} {labels_of(measures)[n]}" for n, value in rows[0].figures.items())
        return f"The outputs score {', '.join(figures)}."
    if measures:
        best, _, figure = best_of(rows, measures)
        return f"Use {best.cell.decode_flags(shared)} ({figure})." + _on_lists(rows, shared)
    if not rows[0].quality:
        return _without_references(series)
    return _with_references(rows, series, shared) + _on_lists(rows, shared)


def _on_lists(rows: Sequence[Row], shared: DecodeOptions) -> str:
    best = max(rows, key=lambda row: row.oracle or 0)
    if best.lists is None or (best.oracle or 0) < UNRELATED_BLEU:
        return ""
    return (
        f" For lists, use {best.cell.decode_flags(shared)} -n {best.cell.n_best} "
        f"({best.oracle:.1f} oracle BLEU, distinct-4 {best.lists.distinct[4]:.2f})."
    )


def _with_references(rows: Sequence[Row], series: list[list[Row]], shared: DecodeOptions) -> str:
    top = max(map(_bleu, rows))
    if top < UNRELATED_BLEU:
        return f"BLEU is near 0 in every cell; {UNRELATED_ADVICE}."
    tied = (row for row in rows if _bleu(row) >= top - _BLEU_TIE)
    best = min(tied, key=lambda row: (row.cell.beam, -_bleu(row)))
    advice = f"{best.cell.decode_flags(shared)} ({_bleu(best):.1f} BLEU)"
    series = [by_beam for by_beam in series if len(by_beam) > 1]
    if not series:
        return f"Use {advice}."
    worst = max(
        (_Widening(max(by_beam, key=_bleu), by_beam[-1]) for by_beam in series),
        key=lambda w: w.fall,
    )
    if worst.fall <= _BLEU_NOISE:
        return f"BLEU holds up to beam {worst.wide.cell.beam}; use {advice}."
    causes = worst.causes()
    if "copying" in causes and all(row.cell.prune is None for row in rows):
        advice += f", and try --prune {STARTING_PRUNE}"
    because = f"through {causes}" if causes else "though not through length or copying"
    return f"BLEU falls by {worst.fall:.1f} {worst.span}, {because}; use {advice}."


def _without_references(series: list[list[Row]]) -> str:
    # Greedy output runs long, so even a better search looks like shortening beside it.
    series = [[row for row in by_beam if row.cell.beam > 1] for by_beam in series]
    series = [by_beam for by_beam in series if len(by_beam) > 1]
    if not series:
        return "Give --ref, or several --beams above 1, for a verdict."
    widenings = [_Widening(by_beam[0], by_beam[-1]) for by_beam in series]
    widenings.sort(key=lambda widening: max(widening.symptoms().values()))
    mildest, worst = widenings[0], widenings[-1]
    if not worst.causes():
        beam = worst.wide.cell.beam
        return f"No shortening or copying up to beam {beam}; give --ref to compare quality."
    advice = mildest.wide.cell.series
    if mildest.causes():
        advice = f"a narrower beam or --method bp-norm --prune {STARTING_PRUNE}"
    return f"Outputs show {worst.causes()} {worst.span}; try {advice}, and check with --ref."


def _bleu(row: Row) -> float:
    assert row.quality is not None
    return row.quality.bleu


def _loss(before: float, after: float) -> float:
    return 1 - after / before if before else 0.0
