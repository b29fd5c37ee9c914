"""Printing the figures of `diversity-stats`: the report, or its rows as they come."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from beamcli.cli.reports import ReportFormat, render_record, signature_line
from beamcli.evaluation.diversity.report import DiversityReport, SentenceStats
from beamcli.io.streams import Output, input_name
from beamcli.io.tables import as_csv, as_markdown
from beamcli.text.tidying import printable


def printable_row(row: Mapping[str, Any]) -> dict[str, Any]:
    return {name: printable(cell) if isinstance(cell, str) else cell for name, cell in row.items()}


def render_report(report: DiversityReport, format_name: ReportFormat, is_terminal: bool) -> str:
    record, rows = report.record(), [printable_row(row) for row in report.rows()]
    if format_name != "table":
        return render_record(record, rows, format_name)
    from beamcli.cli.diversity_table import side_by_side

    return f"{side_by_side(rows, is_terminal)}\n{signature_line(record)}\n"


class SentenceWriter:
    def __init__(
        self,
        sink: Callable[[], Output],
        format_name: ReportFormat,
        paths: Sequence[Path],
        ks: Sequence[int] | None,
    ) -> None:
        self._sink, self._format, self._ks = sink, format_name, ks
        self._names = [printable(input_name(path)) for path in paths]
        self._first = True

    def write(self, sentence: SentenceStats) -> None:
        self._sink().write(self._render(sentence.row(self._ks)))
        self._first = False

    def finish(self, report: DiversityReport) -> None:
        if self._format == "json":  # the object that the rows opened goes on with the report
            self._sink().write("\n], " + render_report(report, "json", False).removeprefix("{"))

    def _render(self, row: dict[str, Any]) -> str:
        if self._format == "json":
            return ('{"rows": [\n' if self._first else ",\n") + json.dumps(row, allow_nan=False)
        row = printable_row(row)
        if self._format == "table":
            from beamcli.cli.diversity_table import sentence_lines

            return sentence_lines(row, self._names, self._first)
        return (as_csv if self._format == "csv" else as_markdown)([row], self._first)
