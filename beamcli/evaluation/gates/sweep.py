"""The gates of `sweep-beam`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from beamcli.errors import UsageError
from beamcli.evaluation.gates import evidence
from beamcli.evaluation.gates.baseline import check_same_data, data_of, number, reading_report
from beamcli.evaluation.gates.checks import Check, Figure, Gates
from beamcli.evaluation.metrics.quality import References, data_signature, make_bleu
from beamcli.evaluation.sweep.grid import Cell
from beamcli.evaluation.sweep.rows import Row
from beamcli.evaluation.sweep.run import FORMAT_VERSION
from beamcli.options import as_flags

_DATA = ("input", "references", "bleu")
_CELL = ("method", "beam", "stop", "prune", "strategy", "groups", "diversity", "diversity_strength")


@dataclass(frozen=True)
class _SavedCell:
    figures: dict[str, float]
    outputs: list[str] | None  # older reports have none


class SweepGates:
    """Making one refuses a baseline that does not fit, so before any decoding."""

    def __init__(
        self,
        gates: Gates,
        baseline: Path | None,
        cells: Sequence[Cell],
        sources: Sequence[str],
        references: Sequence[Sequence[str]],
        tokenize: str,
    ) -> None:
        if gates and not references:
            raise UsageError("gates need references; add --ref")
        self._gates, self._sources, self._references = gates, sources, references
        self._tokenize = tokenize
        self._saved = {} if baseline is None else self._read(baseline, cells)

    def judge(self, rows: Sequence[Row]) -> list[Check]:
        return [
            check for row in rows for check in self._gates.judge(row.cell.flags, self._figures(row))
        ]

    def _read(self, path: Path, cells: Sequence[Cell]) -> dict[str, _SavedCell]:
        saved = {}
        with reading_report(path, "sweep-beam", FORMAT_VERSION) as report:
            rows, theirs = report["rows"], data_of(report["signature"], *_DATA)
            keys = [_key(row) for row in rows]
            scorer = References(self._references, self._tokenize)
            ours = data_signature(self._sources, self._references, scorer)
            check_same_data(path, theirs, data_of(ours, *_DATA))
            for key, row, texts in zip(
                keys, rows, report.get("outputs", [None] * len(rows)), strict=True
            ):
                if texts is not None and list(map(type, texts)) != [str] * len(self._sources):
                    raise ValueError("its outputs do not match its input")
                saved[key] = _SavedCell(
                    {name: number(row[name]) for name in ("bleu", "chrf")}, texts
                )
        for cell in cells:
            if _key(cell.record()) not in saved:
                raise UsageError(
                    f"the baseline {path} has no cell {_key(cell.record())}, only "
                    f"{'; '.join(keys[:5])}{'; ...' * (len(keys) > 5)}; "
                    "sweep its cells, or save a new baseline"
                )
        return saved

    def _figures(self, row: Row) -> dict[str, Figure]:
        record: Mapping[str, Any] = row.record()
        saved = self._saved.get(_key(record))
        outputs = [output.text for output in row.outputs]
        figures = {
            name: Figure(
                label=label,
                value=record[name],
                before=saved.figures[name] if saved else None,
                evidence=partial(self._on_quality, label, outputs, saved),
            )
            for name, label in (("bleu", "BLEU"), ("chrf", "chrF"))
        }
        on_length = partial(self._on_length, outputs)
        ratio = Figure(label="the length ratio", value=record["length_ratio"], evidence=on_length)
        return figures | {"length_ratio": ratio}

    def _on_quality(
        self, label: str, outputs: list[str], saved: _SavedCell | None, too_low: bool
    ) -> list[str]:
        from sacrebleu.metrics import CHRF

        of_corpus = of_sentence = CHRF()
        if label == "BLEU":
            of_corpus = make_bleu(self._tokenize)
            of_sentence = make_bleu(self._tokenize, effective_order=True)

        def scores(texts: list[str]) -> dict[int, float]:
            return {
                index: of_sentence.sentence_score(texts[index], own).score
                for index, own in self._references_by_line().items()
            }

        earlier = saved.outputs if saved else None
        if earlier is not None:
            verdict = evidence.sacrebleu_significance(of_corpus, earlier, outputs, self._references)
        elif saved:
            verdict = "significance needs a baseline that holds its outputs; save it again"
        else:
            verdict = evidence.NO_BASELINE
        before = scores(earlier) if earlier else None
        quote = partial(self._quote, outputs, earlier)
        return [verdict, *evidence.worst_sentences(label, scores(outputs), before, too_low, quote)]

    def _on_length(self, outputs: list[str], too_low: bool) -> list[str]:
        words = make_bleu(self._tokenize).tokenizer
        surplus = {
            index: len(words(outputs[index]).split()) - fmean(len(words(r).split()) for r in own)
            for index, own in self._references_by_line().items()
        }
        quote = partial(self._quote, outputs, None)
        return evidence.worst_sentences(
            "its words less the reference's are", surplus, None, too_low, quote
        )

    def _references_by_line(self) -> dict[int, Sequence[str]]:
        by_line = enumerate(zip(*self._references, strict=True))
        return {index: own for index, own in by_line if any(map(str.strip, own))}

    def _quote(self, outputs: list[str], earlier: list[str] | None, index: int) -> list[str]:
        texts = {"source": self._sources, "reference": self._references[0], "baseline": earlier}
        shown = texts | {"output": outputs}
        return [f"{name + ':':10} {lines[index]}" for name, lines in shown.items() if lines]


def _key(record: Mapping[str, Any]) -> str:
    """A row without lists names no strategy."""
    cell = {name: record.get(name) for name in _CELL} | {"beam": record["beam"]}
    return as_flags(cell | {"strategy": None} if cell["strategy"] == "beam" else cell)
