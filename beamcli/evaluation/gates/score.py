"""The gates of `score --summary`."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from beamcli.evaluation.gates import evidence
from beamcli.evaluation.gates.baseline import check_same_data, data_of, number, reading_report
from beamcli.evaluation.gates.checks import Check, Figure, Gates
from beamcli.evaluation.perplexity import FORMAT_VERSION

_UNITS = {"perplexity": "token", "word_perplexity": "word"}
Lines = dict[int, tuple[float, float]]  # each scored line's log-probability and length


@dataclass(frozen=True)
class _Summary:
    data: dict[str, Any]
    vocabulary: str
    figures: dict[str, float]
    lines: dict[str, Lines]  # by figure

    @staticmethod
    def of(record: Mapping[str, Any]) -> "_Summary":
        figures, by_line = {name: number(record[name]) for name in _UNITS}, record.get("by_line")
        lines: dict[str, Lines] = {name: {} for name in _UNITS}
        for name, unit in _UNITS.items() if by_line else ():
            pairs = zip(record["by_line"]["logprob"], record["by_line"][f"{unit}s"], strict=True)
            lines[name] = {i: (number(s), number(n)) for i, (s, n) in enumerate(pairs) if n}
        signature = record["signature"]
        return _Summary(data_of(signature, "input"), signature["vocabulary"], figures, lines)


class ScoreGates:
    def __init__(self, gates: Gates, baseline: Path | None) -> None:
        self._gates, self._path, self._saved = gates, baseline, None
        if baseline is not None:
            with reading_report(baseline, "score --summary", FORMAT_VERSION) as report:
                self._saved = _Summary.of(report)

    def judge(self, subject: str, record: Mapping[str, Any]) -> list[Check]:
        if not self._gates:
            return []
        now, saved, compared = _Summary.of(record), self._saved, None
        if self._path and saved:
            check_same_data(self._path, saved.data, now.data)
            # Perplexities per token say nothing across vocabularies.
            compared = "perplexity" if saved.vocabulary == now.vocabulary else "word_perplexity"
        figures = {
            name: Figure(
                label=name.replace("_", " "),
                value=now.figures[name],
                before=saved.figures[name] if saved and name == compared else None,
                lower_is_better=True,
                evidence=partial(_evidence, name, now, saved if name == compared else None),
            )
            for name in _UNITS
        }
        return list(self._gates.judge(subject, figures))


def _evidence(name: str, now: _Summary, saved: _Summary | None, too_low: bool) -> list[str]:
    ours, theirs = now.lines[name], saved.lines[name] if saved else {}
    shared = [index for index in ours if index in theirs]
    verdict = evidence.NO_BASELINE
    if shared:
        verdict = evidence.significance([theirs[i] for i in shared], [ours[i] for i in shared])
    means, before = ({i: total / n for i, (total, n) in own.items()} for own in (ours, theirs))
    label = f"log-probability per {_UNITS[name]}"
    return [verdict, *evidence.worst_sentences(label, means, before or None, too_low=True)]
