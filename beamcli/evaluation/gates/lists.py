"""The gates of `diversity-stats`."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from beamcli.errors import UsageError
from beamcli.evaluation.diversity.report import FORMAT_VERSION, DiversityReport, SentenceStats
from beamcli.evaluation.gates import evidence
from beamcli.evaluation.gates.baseline import check_same_data, data_of, number, reading_report
from beamcli.evaluation.gates.checks import Check, Figure, Gates
from beamcli.evaluation.metrics.sentence_bleu import ORDERS

_SHARES = {**{f"distinct_{n}": f"distinct-{n}" for n in ORDERS}, "unique": "the unique share"}
_ORACLES = {"bleu": "oracle BLEU", "chrf": "oracle chrF"}
_LABELS = _SHARES | _ORACLES | {"self_bleu": "self-BLEU"}
BySentence = dict[str, dict[int, float]]  # by figure, then by id


@dataclass(frozen=True)
class _SavedFile:
    data: dict[str, Any]
    figures: dict[str, float]
    sentences: BySentence
    ks: list[int]


class ListGates:
    def __init__(
        self, gates: Gates, baseline: Path | None, files: int, has_references: bool
    ) -> None:
        if not has_references and {o[4:] for o in gates.limits} & {*_ORACLES, "length_ratio"}:
            raise UsageError("gates on BLEU, chrF and the length ratio need references; add --ref")
        self._gates, self._path = gates, baseline
        self._saved = [] if baseline is None else _read(baseline)
        if len(self._saved) == 1:
            self._saved *= files
        if baseline is not None and len(self._saved) != files:
            raise UsageError(f"the baseline {baseline} is of {len(self._saved)} files, not {files}")
        # Its oracles are those to measure, whatever the lists' size now.
        self.ks = self._saved[0].ks or None if self._saved else None
        if self.ks and not has_references:
            raise UsageError(f"the baseline {baseline} was made with references; add --ref")
        self._sentences: defaultdict[str, BySentence] = defaultdict(dict)

    def note(self, sentence: SentenceStats) -> None:
        if self._gates:
            _add_row(
                self._sentences[sentence.file], sentence.row(list(sentence.figures.oracle_bleu))
            )

    def judge(self, report: DiversityReport) -> list[Check]:
        checks: list[Check] = []
        for index, stats in enumerate(report.files):
            record, saved = stats.record(), self._saved[index] if self._saved else None
            if self._path and saved:
                check_same_data(self._path, saved.data, _data(record))
            values = _figures(record)
            figures = {
                name: Figure(
                    label=label,
                    value=values.get(name),
                    before=saved.figures.get(name) if saved else None,
                    lower_is_better=name == "self_bleu",
                    is_share=name in _SHARES,
                    evidence=partial(_evidence, name, self._sentences[stats.file], saved),
                )
                for name, label in _LABELS.items()
            }
            figures["length_ratio"] = Figure(
                label="the length ratio", value=record["length_ratio"], evidence=lambda too_low: []
            )
            checks += self._gates.judge(stats.file, figures)
        return checks


def _read(path: Path) -> list[_SavedFile]:
    with reading_report(path, "diversity-stats", FORMAT_VERSION) as report:
        records = report.get("files") or [report]
        figures = [_figures(record) for record in records]
        sentences: defaultdict[str, BySentence] = defaultdict(dict)
        for row in report.get("rows", []):
            _add_row(sentences[row["file"]], row)
        return [
            _SavedFile(
                _data(record), own, sentences[record["file"]], list(map(int, record["oracle_bleu"]))
            )
            for record, own in zip(records, figures, strict=True)
        ]


def _data(record: Mapping[str, Any]) -> dict[str, Any]:
    """Not the input: the lists are what is expected to change."""
    signature = record["signature"] | {"bleu": record["signature"]["self_bleu"]}
    data = data_of(signature, "sources", "references", "bleu")
    return data | {
        "lists": record["lists"],
        "oracle": max(map(int, record["oracle_bleu"]), default=None),
    }


def _figures(record: Mapping[str, Any]) -> dict[str, float]:
    """The oracles are those of the largest k."""
    values = {f"distinct_{order}": share for order, share in record["distinct"].items()}
    values |= {name: record[name] for name in ("unique", "self_bleu")}
    values |= {name: max(record[f"oracle_{name}"].values(), default=None) for name in _ORACLES}
    return {name: number(value) for name, value in values.items() if value is not None}


def _add_row(sentences: BySentence, row: Mapping[str, Any]) -> None:
    values = dict(row)
    for name in _ORACLES:
        by_k = (row[key] for key in row if key.startswith(f"oracle_{name}_"))
        values[name] = max((value for value in by_k if value is not None), default=None)
    for name in _LABELS:
        if values[name] is not None:
            sentences.setdefault(name, {})[int(row["id"])] = number(values[name])


def _evidence(
    name: str, sentences: BySentence, saved: _SavedFile | None, too_low: bool
) -> list[str]:
    now = sentences.get(name, {})
    before = saved.sentences.get(name, {}) if saved else {}
    shared = [index for index in now if index in before]
    verdict = evidence.NO_BASELINE
    if shared:
        verdict = evidence.significance(*([(own[i], 1) for i in shared] for own in (before, now)))
    elif saved:
        verdict = "significance needs a baseline that was saved with --per-sentence"
    return [verdict, *evidence.worst_sentences(_LABELS[name], now, before or None, too_low)]
