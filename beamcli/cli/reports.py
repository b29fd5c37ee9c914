"""What all reports share: their formats for programs, and their signature in each format."""

import json
from collections.abc import Mapping
from typing import Any, Literal

from beamcli.io.tables import Rows, as_csv, as_markdown, markdown_text

ReportFormat = Literal["table", "json", "csv", "markdown"]
Record = Mapping[str, Any]  # a JSON report


def render_record(record: Record, rows: Rows, format_name: str) -> str:
    """As JSON, or its rows as CSV or Markdown."""
    if format_name == "json":
        return json.dumps(record, allow_nan=False) + "\n"
    if format_name == "markdown":
        return f"{as_markdown(rows)}\n{markdown_text(signature_line(record))}\n"
    # CSV has no room for a line of another shape.
    signed = {"format_version": record["format_version"], "signature": _signature(record)}
    return as_csv([{**row, **signed} for row in rows])


def signature_fields(record: Record) -> dict[str, str]:
    """The format version and the signature, or each file's signatures, as text."""
    fields = {"format_version": str(record["format_version"])}
    parts = record.get("files", [record])
    for name in parts[0]["signature"]:
        values = [part["signature"][name] for part in parts]
        texts = [v if isinstance(v, str) else json.dumps(v) for v in values if v not in (None, [])]
        if texts:
            fields[name] = texts[0] if len(set(texts)) == 1 else ",".join(texts)
    return fields


def signature_line(record: Record) -> str:
    return f"signature: {_signature(record)}"


def _signature(record: Record) -> str:
    return " ".join(f"{name}={text}" for name, text in signature_fields(record).items())
