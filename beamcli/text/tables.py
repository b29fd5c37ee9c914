"""A report's rows as CSV or Markdown. Each row has the same keys; None is an empty cell."""

import csv
import io
from collections.abc import Mapping, Sequence

Rows = Sequence[Mapping[str, object]]


def as_csv(rows: Rows) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def as_markdown(rows: Rows) -> str:
    cells = [["" if value is None else value for value in row.values()] for row in rows]
    lines: list[Sequence[object]] = [list(rows[0]), ["---"] * len(rows[0]), *cells]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)
