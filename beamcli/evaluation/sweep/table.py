"""A sweep for a person: a table per setting, a chart, and the verdict."""

import math
from collections.abc import Iterator, Sequence

from rich.bar import Bar
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from beamcli.evaluation.metrics.diversity import Diversity
from beamcli.evaluation.sweep.comparison import by_cell
from beamcli.evaluation.sweep.rows import Row, by_series
from beamcli.text.tidying import printable

_WIDTH = 80  # fixed, so that a log reads the same whatever the terminal
Lines = list[dict[str, str]]  # of a table, each by column


def render_sweep(
    rows: Sequence[Row], labels: dict[str, str], signature: str, verdict: str, is_terminal: bool
) -> str:
    console = Console(force_terminal=is_terminal, force_jupyter=False, width=_WIDTH)
    with console.capture() as capture:
        for title, tables in (_by_cell if rows[0].model else _by_series)(rows, labels):
            console.print(Text(title, "bold cyan"), soft_wrap=True)
            for table in filter(None, tables):
                console.print(_table(table), crop=False)
            console.print()
        if len(rows) > 1 and not rows[0].model:
            console.print(*_chart(rows), "")
        if not rows[0].model and (outranked := _outranked(rows)):
            title = "Lines on which the reference, or the empty output, outranks the output"
            console.print(Text(title, "bold"), outranked, "")
        console.print(Text(signature, "dim"), "", sep="\n", soft_wrap=True)
        console.print(Text(printable(verdict), "bold"), soft_wrap=True)
    return "".join(line.rstrip(" ") + "\n" for line in capture.get().splitlines())


def _by_series(rows: Sequence[Row], labels: dict[str, str]) -> Iterator[tuple[str, list[Lines]]]:
    for title, series in by_series(rows).items():
        scores = [
            {"beam": str(row.cell.beam)}
            | {labels[n]: f"{s.value:.4g}" for n, s in row.scores.items()}
            for row in series
            if row.scores
        ]
        lists = [_list_figures(row, row.lists) for row in series if row.lists]
        yield title, [list(map(_figures, series)), scores, lists]


def _by_cell(rows: Sequence[Row], labels: dict[str, str]) -> Iterator[tuple[str, list[Lines]]]:
    """The models side by side, with two figures to a table so that it fits."""
    for cell, models in by_cell(rows).items():
        names = list(models[0].figures)
        pairs = (names[start : start + 2] for start in range(0, len(names), 2))
        yield cell.flags, [[_compared(row, pair, labels) for row in models] for pair in pairs]


def _compared(row: Row, names: Sequence[str], labels: dict[str, str]) -> dict[str, str]:
    line = {"model": printable(row.model or "")}
    for index, name in enumerate(names):
        change, p = row.differences.get(name, (None, None))
        digits = 2 if abs(row.figures[name]) >= 2 or name in ("bleu", "chrf") else 4
        unique = " " * index
        line[f"  {labels[name]}"] = f"{row.figures[name]:.{digits}f}"
        line[f"{unique}change"] = "" if change is None else f"{change:+.{digits}f}"
        line[f"{unique}p"] = "" if p is None else f"{p:.3f}"
    return line


def _table(lines: Sequence[dict[str, str]]) -> Table:
    # No figure is ever cut: a table that needs more than the width takes it.
    widths = {name: max(len(name), *(len(line[name]) for line in lines)) for name in lines[0]}
    columns = (
        Column(Text(name), justify="right", min_width=width) for name, width in widths.items()
    )
    table = Table(
        *columns, box=None, padding=(0, 0, 0, 1), width=sum(widths.values()) + len(widths)
    )
    for line in lines:
        table.add_row(*map(Text, line.values()))
    return table


def _figures(row: Row) -> dict[str, str]:
    quality = {"length": f"{row.length:.1f}"}
    if row.quality:
        quality = {
            "BLEU": f"{row.quality.bleu:5.2f}",
            "chrF": f"{row.quality.chrf:5.2f}",
            "BP": f"{row.quality.brevity_penalty:.3f}",
            "ratio": f"{row.quality.length_ratio:.3f}",
        }
    steps = " ".join("   -" if step is None else f"{step:4.1f}" for step in row.end_steps)
    return {
        "beam": str(row.cell.beam),
        **quality,
        "logprob": f"{row.logprob:.2f}",
        "end steps": f" {steps}",
        "empty": str(row.empty),
        "capped": str(row.capped),
        "copied": str(row.copied),
        "sent/s": f"{row.sentences_per_second:.1f}",
    }


def _list_figures(row: Row, lists: Diversity) -> dict[str, str]:
    figures = {
        "beam": str(row.cell.beam),
        "   n": str(row.cell.n_best),
        "distinct-1 to 4": " " + " ".join(f"{share:.3f}" for share in lists.distinct.values()),
        "self-BLEU": "-" if lists.self_bleu is None else f"{lists.self_bleu:.1f}",
        "unique": f"{lists.unique:.0%}",
    }
    for name, by_k in (("oracle BLEU", lists.oracle_bleu), ("oracle chrF", lists.oracle_chrf)):
        if row.cell.n_best in by_k:
            figures[name] = f"{by_k[row.cell.n_best]:.2f}"
    return figures


def _short(series: str) -> str:
    for words in ("--method ", "--strategy diverse ", "--strategy ", "--diversity "):
        series = series.replace(words, "")
    return series.replace("--diversity-strength", "λ").replace("--groups", "G")


def _outranked(rows: Sequence[Row]) -> Table | None:
    counts = (Column(name, justify="right") for name in ("beam", "reference", "empty"))
    table = Table(Column(), *counts, box=None, pad_edge=False)
    for series, members in by_series(row for row in rows if row.outranked).items():
        for row in members:
            label = _short(series) if row is members[0] else ""
            table.add_row(label, str(row.cell.beam), *map(str, row.outranked or ()))
    return table if table.rows else None


def _charted(rows: Sequence[Row]) -> tuple[str, list[float]]:
    if rows[0].oracle is not None:
        return "Oracle BLEU", [row.oracle or 0 for row in rows]
    if rows[0].lists:
        return "distinct-4 in percent", [100 * row.lists.distinct[4] for row in rows if row.lists]
    if rows[0].quality:
        return "BLEU", [row.bleu or 0 for row in rows]
    return "Mean length", [row.length for row in rows]


def _chart(rows: Sequence[Row]) -> tuple[Text, Table]:
    title, values = _charted(rows)
    # From zero, the bars would all look alike.
    start, end = max(math.floor(min(values) - 1), 0), max(*values, 1)
    chart = Table.grid(Column(), Column(justify="right"), Column(), Column(ratio=1), padding=(0, 1))
    chart.expand = True
    shown = None
    for row, value in zip(rows, values, strict=True):
        label = "" if row.cell.series == shown else _short(row.cell.series)
        shown = row.cell.series
        bar = Bar(end - start, 0, value - start, color="cyan")
        chart.add_row(label, str(row.cell.beam), f"{value:5.1f}", bar)
    return Text(f"{title} by beam; the bars start at {start}", "bold"), chart
