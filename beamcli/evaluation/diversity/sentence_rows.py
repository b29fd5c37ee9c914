"""Printing a row for each list as it is measured."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from beamcli.evaluation.diversity.report import DiversityReport, SentenceStats
from beamcli.evaluation.report import ReportFormat, printable_row
from beamcli.io.inputs import input_name
from beamcli.io.output import Output
from beamcli.io.tables import as_csv, as_markdown
from beamcli.text.tidying import printable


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
            self._sink().write("\n], " + report.render("json").removeprefix("{"))

    def _render(self, row: dict[str, Any]) -> str:
        if self._format == "json":
            return ('{"rows": [\n' if self._first else ",\n") + json.dumps(row, allow_nan=False)
        row = printable_row(row)
        if self._format == "table":
            from beamcli.evaluation.diversity.table import sentence_lines

            return sentence_lines(row, self._names, self._first)
        return (as_csv if self._format == "csv" else as_markdown)([row], self._first)
