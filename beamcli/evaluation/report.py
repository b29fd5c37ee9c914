"""What all reports share: their formats, their signature, and what a gate can judge in them."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from beamcli.io.tables import Rows, as_csv, as_markdown, markdown_text
from beamcli.text.tidying import printable

FORMAT_VERSION = 1
ReportFormat = Literal["table", "json", "csv", "markdown"]
Record = Mapping[str, Any]  # a report as JSON
Lines = dict[int, tuple[float, float]]  # a figure is the first numbers' sum over the second's


@dataclass(frozen=True)
class Subject:
    """A cell, a file or a corpus. A new report and a baseline give these in the same way."""

    name: str
    data: dict[str, Any] = field(default_factory=dict)  # what two must share to be compared
    figures: dict[str, float] = field(default_factory=dict)  # rounded, as a reader sees them
    key: str = ""  # finds it in a baseline; without one, its place does
    lines: dict[str, Lines] = field(default_factory=dict)  # by figure, if they were kept
    notes: Any = None  # whatever else its kind of report needs


class Report(ABC):
    command: ClassVar[str]
    labels: ClassVar[dict[str, str]] = {}  # of the figures that a gate can judge

    @abstractmethod
    def record(self) -> dict[str, Any]:
        """As `-f json` gives it."""

    @abstractmethod
    def table(self, is_terminal: bool) -> str:
        """For a person."""

    def flat_rows(self) -> Rows:
        """For CSV and Markdown."""
        return [{name: v for name, v in self.record().items() if not isinstance(v, dict | list)}]

    def render(self, format: ReportFormat = "table", is_terminal: bool = False) -> str:
        """As the command prints it."""
        if format == "table":
            return self.table(is_terminal)
        record = self.record()
        if format == "json":
            return json.dumps(record, allow_nan=False) + "\n"
        rows = list(map(printable_row, self.flat_rows()))
        if format == "markdown":
            notes = filter(None, (self.signature_line(), record.get("verdict")))
            return as_markdown(rows) + "".join(f"\n{markdown_text(printable(n))}\n" for n in notes)
        # CSV has no room for a line of another shape.
        signature = self.signature_line().removeprefix("signature: ")
        return as_csv(
            [row | {"format_version": FORMAT_VERSION, "signature": signature} for row in rows]
        )

    def signature_fields(self) -> dict[str, str]:
        """The format version and the signature, or each file's signatures, as text."""
        record, fields = self.record(), {"format_version": str(FORMAT_VERSION)}
        parts = record.get("files", [record])
        for name in parts[0]["signature"]:
            values = [v for part in parts if (v := part["signature"][name]) not in (None, [])]
            if texts := [v if isinstance(v, str) else json.dumps(v) for v in values]:
                fields[name] = texts[0] if len(set(texts)) == 1 else ",".join(texts)
        return fields

    def signature_line(self) -> str:
        return "signature: " + " ".join(map("=".join, self.signature_fields().items()))

    @staticmethod
    def subjects_of(record: Record) -> list[Subject]:
        """Raises a LookupError, TypeError or ValueError for what is not such a report."""
        return []

    def subjects(self) -> list[Subject]:
        return self.subjects_of(self.record())

    def label_of(self, name: str) -> str:
        return self.labels.get(name, name)

    def is_lower_better(self, name: str) -> bool:
        return name in ("self_bleu", "perplexity", "word_perplexity")

    def comparable(self, subject: Subject, saved: Subject) -> Collection[str]:
        """The figures that are held to the baseline."""
        return saved.figures.keys() - {"length_ratio"}

    def evidence(self, name: str, now: Subject, saved: Subject | None, too_low: bool) -> list[str]:
        """For a person: the significance of a figure's change, then the lines most to blame."""
        return []


def printable_row(row: Mapping[str, Any]) -> dict[str, Any]:
    return {name: printable(cell) if isinstance(cell, str) else cell for name, cell in row.items()}


def numbers(values: Mapping[str, Any]) -> dict[str, float]:
    """Those that are not None, from a file that may hold anything."""
    for value in values.values():
        if value is not None and (type(value) not in (int, float) or not abs(value) < 1e305):
            raise ValueError(f"{value!r:.40} is not a number")
    return {name: value for name, value in values.items() if value is not None}


def data_of(signature: Record, *names: str) -> dict[str, Any]:
    """What must agree between two reports, of these parts of a signature."""
    data: dict[str, Any] = {name: signature.get(name) for name in names}
    if "references" in data:
        data["references"] = sorted(signature["references"])
    if data.get("bleu"):
        data["bleu"] = re.findall(r"\btok:[^|]*", data["bleu"])
    return data
