"""A report's rows as CSV or Markdown. Each row has the same keys; None is an empty cell."""

import csv
import io
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

Rows = Sequence[Mapping[str, object]]

_FORMULA_STARTS = ("=", "+", "-", "@")
_MARKUP = re.compile(r"[\\`*_\[\]<>|&~$]")


def as_csv(rows: Rows, header: bool = True) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    if header:
        writer.writerow(rows[0])
    writer.writerows([_csv_cell(row[name]) for name in rows[0]] for row in rows)
    return text.getvalue()


def as_markdown(rows: Rows, header: bool = True) -> str:
    head = [list(rows[0]), ["---"] * len(rows[0])] if header else []
    cells = [[_markdown_cell(row[name]) for name in rows[0]] for row in rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in head + cells)


def signature_fields(report: Mapping[str, Any]) -> dict[str, str]:
    """A JSON report's format version and signature, or each of its files' signatures, as text."""
    fields = {"format_version": str(report["format_version"])}
    parts = report.get("files", [report])
    for name in parts[0]["signature"]:
        values = [part["signature"][name] for part in parts]
        texts = [v if isinstance(v, str) else json.dumps(v) for v in values if v not in (None, [])]
        if texts:
            fields[name] = texts[0] if len(set(texts)) == 1 else ",".join(texts)
    return fields


def signature_line(report: Mapping[str, Any]) -> str:
    fields = signature_fields(report)
    return "signature: " + " ".join(f"{name}={text}" for name, text in fields.items())


def signed(rows: Rows, report: Mapping[str, Any]) -> Rows:
    """For CSV, which has no room for a line of another shape."""
    signature = signature_line(report).partition(" ")[2]
    return [
        {**row, "format_version": report["format_version"], "signature": signature} for row in rows
    ]


def markdown_text(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", text).replace("\n", " ")


def _csv_cell(value: object) -> object:
    """A spreadsheet would run text that looks like a formula."""
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS):
        return f"'{value}"
    return value


def _markdown_cell(value: object) -> str:
    return "" if value is None else markdown_text(str(value))
