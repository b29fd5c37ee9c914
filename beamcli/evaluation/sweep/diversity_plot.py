"""Quality against diversity, drawn from a sweep that measured lists."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from beamcli.evaluation.metrics.diversity import Diversity
from beamcli.evaluation.sweep.rows import Row
from beamcli.options import as_value

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MARKERS = "os^Dv<>PX"


def draw_diversity(left: Axes, right: Axes, rows: Sequence[Row]) -> None:
    if rows[0].quality:
        _against_diversity(left, rows, "Oracle BLEU of the whole list", lambda row: row.oracle)
        _against_diversity(right, rows, "BLEU of the first output", lambda row: row.bleu)
    else:
        title = "Mean log-probability of the"
        _against_diversity(left, rows, f"{title} list", lambda row: _lists(row).logprob)
        _against_diversity(right, rows, f"{title} first output", lambda row: row.logprob)


def _lists(row: Row) -> Diversity:
    assert row.lists is not None
    return row.lists


def _against_diversity(
    axes: Axes, rows: Sequence[Row], title: str, quality: Callable[[Row], float | None]
) -> None:
    """A line joins the cells that differ in their strength alone."""
    lines: dict[str, list[tuple[float, float, Row]]] = {}
    for row in rows:
        label = replace(row.cell, diversity_strength=None).flags
        lines.setdefault(label, []).append((_lists(row).distinct[4], quality(row) or 0.0, row))
    for index, (label, points) in enumerate(lines.items()):
        across, up, _ = zip(*sorted(points, key=lambda point: point[0]), strict=True)
        axes.plot(across, up, marker=MARKERS[index % len(MARKERS)], fillstyle="none", label=label)
        for x, y, row in points if len(points) > 1 else ():
            strength = as_value(row.cell.diversity_strength)
            axes.annotate(strength, (x, y), (4, 4), textcoords="offset points", fontsize=8)
    axes.set(title=title, xlabel="distinct-4")
