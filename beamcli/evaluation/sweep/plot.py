"""A sweep's figures: those of Yang, Huang and Ma (2018), and quality against diversity."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from beamcli.declaration import as_value
from beamcli.errors import UsageError
from beamcli.evaluation.metrics.diversity import Diversity
from beamcli.evaluation.metrics.quality import Quality, References
from beamcli.evaluation.sweep.comparison import by_cell
from beamcli.evaluation.sweep.rows import Row, by_series
from beamcli.io.files import check_writable, replacing
from beamcli.text.tidying import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import SubFigure

_SUFFIXES = (".png", ".svg", ".pdf")
_LENGTH_BINS = 5
_MARKERS = "os^Dv<>PX"
_NOTE: dict[str, Any] = {"textcoords": "offset points", "fontsize": 8}
Series = dict[str, list[Row]]


def check_plot(path: Path) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise UsageError(f"--plot must end in one of {', '.join(_SUFFIXES)}, not {path.name!r}")
    if find_spec("matplotlib") is None:
        raise UsageError("--plot needs matplotlib, the extra `plot`; run `pip install matplotlib`")
    check_writable(path)


def save_plot(
    path: Path, rows: Sequence[Row], references: Sequence[Sequence[str]], tokenize: str
) -> None:
    heights = {}
    if rows[0].lists:
        heights["diversity"] = 5.0
    if not rows[0].lists or len({row.cell.beam for row in rows}) > 1:
        heights["beam"] = 13 if references else 7.5
    with _parts(path, list(heights.values())) as parts:
        for name, part in zip(heights, parts, strict=True):
            if name == "diversity":
                _draw_diversity(part, rows)
            else:
                _draw_by_beam(part, by_series(rows), references, tokenize)


def save_comparison(path: Path, rows: Sequence[Row], labels: dict[str, str]) -> None:
    """A panel for each figure, with the models along it and a line for each cell."""
    names = list(rows[0].figures)
    down, across = -(-len(names) // 2), min(len(names), 2)
    with _parts(path, [4 * down]) as (part,):
        for number, name in enumerate(names, 1):
            _by_model(part.add_subplot(down, across, number, title=labels[name]), rows, name)


@contextmanager
def _parts(path: Path, heights: list[float]) -> Iterator[list[SubFigure]]:
    """Of a figure, one above the other. Each gets its legend, and then the figure is saved."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, sum(heights)), layout="constrained")
    parts = list(figure.subfigures(len(heights), squeeze=False, height_ratios=heights).flat)
    yield parts
    for part in parts:
        for axes in part.axes:
            axes.grid(alpha=0.25)
            axes.spines[["top", "right"]].set_visible(False)
        handles, labels = part.axes[0].get_legend_handles_labels()
        columns = min(max(120 // max(map(len, labels)), 1), 3)
        part.legend(handles, labels, loc="outside upper center", ncols=columns, frameon=False)
    with replacing(path) as partial:
        figure.savefig(partial, format=path.suffix[1:].lower(), dpi=90)


def _by_model(axes: Axes, rows: Sequence[Row], name: str) -> None:
    cells = by_cell(rows)
    for index, (cell, models) in enumerate(cells.items()):
        _line(axes, index, range(len(models)), [row.figures[name] for row in models], cell.flags)
        for place, row in enumerate(models[1:], 1):
            change, p = row.differences[name]
            text = f"{change:+.3g}" + ("" if p is None else f", p = {p:.3f}")
            # Stacked above the model's highest point, since its points may lie close together
            top = max(others[place].figures[name] for others in cells.values())
            offset, colour = (0, 7 + 10 * (len(cells) - 1 - index)), axes.lines[-1].get_color()
            axes.annotate(text, (place, top), offset, color=colour, ha="center", **_NOTE)
    ticks = [printable(row.model or "").replace("$", r"\$") for row in models]
    axes.set_xticks(range(len(models)), ticks, rotation=15, ha="right")
    axes.margins(0.15, 0.25)


def _draw_by_beam(
    figure: SubFigure, series: Series, references: Sequence[Sequence[str]], tokenize: str
) -> None:
    panels = iter(figure.subplots(4 if references else 2, 2).flat)
    if references:
        _by_beam(next(panels), series, "BLEU", lambda row: _quality(row).bleu)
        _by_beam(next(panels), series, "Brevity penalty", lambda row: _quality(row).brevity_penalty)
        _by_beam(next(panels), series, "Length ratio", lambda row: _quality(row).length_ratio)
    else:
        _by_beam(next(panels), series, "Mean length in tokens", lambda row: row.length)
    _copies(next(panels), series)
    first = next(iter(series.values()))  # these two panels have room for one series
    _end_steps(next(panels), first)
    _logprob_by_length(next(panels), first[-1])
    if references:
        _by_source_length(next(panels), next(panels), series, references, tokenize)


def _quality(row: Row) -> Quality:
    assert row.quality is not None
    return row.quality


def _line(axes: Axes, index: int, x: Sequence[float], y: Sequence[float], label: str) -> None:
    """Hollow markers of several shapes keep lines apart where they coincide."""
    axes.plot(x, y, marker=_MARKERS[index % len(_MARKERS)], fillstyle="none", label=label)


def _beam_axis(axes: Axes, rows: Sequence[Row]) -> None:
    beams = sorted({row.cell.beam for row in rows})
    axes.set(xscale="log", xlabel="Beam")
    axes.set_xticks(beams, map(str, beams))
    axes.minorticks_off()


def _by_beam(axes: Axes, series: Series, title: str, value: Callable[[Row], float]) -> None:
    for index, (label, rows) in enumerate(series.items()):
        _line(axes, index, [row.cell.beam for row in rows], [value(row) for row in rows], label)
    _beam_axis(axes, [row for rows in series.values() for row in rows])
    axes.set_title(title)


def _copies(axes: Axes, series: Series) -> None:
    _by_beam(axes, series, "Copies of the source", lambda row: row.copied)
    top = max(axes.get_ylim()[1], 1)
    axes.set_ylim(-0.04 * top, top)
    axes.locator_params("y", integer=True)


def _end_steps(axes: Axes, rows: Sequence[Row]) -> None:
    for rank, (label, style) in enumerate({"first": "-", "second": "--", "third": ":"}.items()):
        steps = {row.cell.beam: step for row in rows if (step := row.end_steps[rank])}
        axes.plot(list(steps), list(steps.values()), f".{style}", color="C0", label=label)
    _beam_axis(axes, rows)
    axes.set_title(f"Mean step of the first three end tokens, {rows[0].cell.series}", wrap=True)
    axes.legend(frameon=False)


def _logprob_by_length(axes: Axes, row: Row) -> None:
    outputs = [output for output in row.outputs if output.length]
    lengths, logprobs = [best.length for best in outputs], [best.logprob for best in outputs]
    axes.scatter(lengths, logprobs, s=10, alpha=0.4, color="C0")
    axes.set(title=f"Log-probability, {row.cell.flags}", xlabel="Output length in tokens")
    axes.locator_params("x", integer=True)


def _by_source_length(
    bleu_axes: Axes,
    ratio_axes: Axes,
    series: Series,
    references: Sequence[Sequence[str]],
    tokenize: str,
) -> None:
    widest = {label: rows[-1] for label, rows in series.items()}
    any_row = next(iter(widest.values()))
    lengths = [output.source_length for output in any_row.outputs]
    bins = _bins(lengths)
    centres = [fmean(lengths[line] for line in lines) for lines in bins]
    scorers = [
        References([[reference[line] for line in lines] for reference in references], tokenize)
        for lines in bins
    ]
    for index, (label, row) in enumerate(widest.items()):
        scores = [
            scorer.quality([row.outputs[line].text for line in lines])
            for scorer, lines in zip(scorers, bins, strict=True)
        ]
        _line(bleu_axes, index, centres, [score.bleu for score in scores], label)
        _line(ratio_axes, index, centres, [score.length_ratio for score in scores], label)
    beams = dict.fromkeys(str(row.cell.beam) for row in widest.values())
    at = f"{'beam' if len(beams) == 1 else 'beams'} {', '.join(beams)}"
    for axes, name in ((bleu_axes, "BLEU"), (ratio_axes, "Length ratio")):
        axes.set(title=f"{name} by source length, {at}", xlabel="Source length in tokens")


def _bins(lengths: Sequence[int]) -> list[list[int]]:
    """The lines that have text, shortest first, in groups of about one size."""
    order = sorted((line for line, n in enumerate(lengths) if n), key=lengths.__getitem__)
    edges = [len(order) * part // _LENGTH_BINS for part in range(_LENGTH_BINS + 1)]
    return [order[start:end] for start, end in pairwise(edges) if start < end]


def _draw_diversity(figure: SubFigure, rows: Sequence[Row]) -> None:
    left, right = figure.subplots(1, 2)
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
        _line(axes, index, across, up, label)
        for x, y, row in points if len(points) > 1 else ():
            strength = as_value(row.cell.diversity_strength)
            axes.annotate(strength, (x, y), (4, 4), **_NOTE)
    axes.set(title=title, xlabel="distinct-4")
