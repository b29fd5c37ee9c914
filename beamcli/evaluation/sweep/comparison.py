"""Several models on the same cells: how far each is from the first, and whether that is chance."""

from collections.abc import Sequence
from dataclasses import replace

from beamcli.evaluation.evidence import LEVEL, bootstrap_p, sacrebleu_p
from beamcli.evaluation.metrics.measures import Measure
from beamcli.evaluation.metrics.quality import make_bleu
from beamcli.evaluation.sweep.grid import Cell
from beamcli.evaluation.sweep.rows import Difference, Row


def against(first: Row, row: Row, references: Sequence[Sequence[str]], tokenize: str) -> Row:
    from sacrebleu.metrics import CHRF

    def p_value(name: str) -> float | None:
        if name not in row.scores:
            metric = make_bleu(tokenize) if name == "bleu" else CHRF()
            return sacrebleu_p(metric, first.texts, row.texts, references)
        before, now = first.scores[name].fractions, row.scores[name].fractions
        return bootstrap_p(before, now) if now and before else None

    changes = {name: value - first.figures[name] for name, value in row.figures.items()}
    return replace(row, differences={n: Difference(c, p_value(n)) for n, c in changes.items()})


def by_cell(rows: Sequence[Row]) -> dict[Cell, list[Row]]:
    cells: dict[Cell, list[Row]] = {}
    for row in rows:
        cells.setdefault(row.cell, []).append(row)
    return cells


def labels_of(measures: Sequence[Measure]) -> dict[str, str]:
    return {"bleu": "BLEU", "chrf": "chrF"} | {measure.name: measure.label for measure in measures}


def best_of(rows: Sequence[Row], measures: Sequence[Measure]) -> tuple[Row, str, str]:
    """By the first --metric, or else by BLEU. -> the row, the figure's name, and it as text"""
    name = measures[0].name if measures else "bleu"
    sign = 1 if not measures or measures[0].higher_is_better else -1
    best = max(rows, key=lambda row: sign * row.figures[name])
    return best, name, f"{best.figures[name]:.4g} {labels_of(measures)[name]}"


def comparison_verdict(rows: Sequence[Row], measures: Sequence[Measure]) -> str:
    best, name, figure = best_of(rows, measures)
    start = f"The best is {best.model} with {best.cell.flags} ({figure})"
    if name not in best.differences:
        return f"{start}, which is the first model."
    change, p = best.differences[name]
    if p is None:
        return f"{start}, {change:+.4g} from the first model."
    meaning = "is significant" if p < LEVEL else "may be chance"
    return f"{start}; its {change:+.3g} from the first model {meaning} (p = {p:.3f})."
