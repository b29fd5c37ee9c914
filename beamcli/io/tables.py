"""A report's rows as CSV or Markdown. Each row has the same keys; None is an empty cell."""

import csv
import io
import re
from collections.abc import Mapping, Sequence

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


def markdown_text(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", text).replace("\n", " ")


def _csv_cell(value: object) -> object:
    """A spreadsheet would run text that looks like a formula."""
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS):
        return f"'{value}"
    return value


def _markdown_cell(value: object) -> str:
    return "" if value is None else markdown_text(str(value))
