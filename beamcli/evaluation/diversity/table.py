"""The figures of `diversity-stats` for a person."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

_LABELS = {
    "distinct_": "distinct-",
    "self_bleu": "self-BLEU",
    "length_ratio": "length ratio",
    "oracle_bleu_": "oracle BLEU@",
    "oracle_chrf_": "oracle chrF@",
    "oracle_corpus_bleu_": "corpus BLEU@",
}
_LABELLED = re.compile("|".join(_LABELS))
_SHARES = ("distinct", "unique", "length_ratio")
_NARROWEST = 7  # holds 100.00 and -123.45


def side_by_side(rows: Sequence[Mapping[str, Any]], is_terminal: bool) -> str:
    """A column for each file. No figure is ever cut: the table takes the width that it needs."""
    header = ["", *(row["file"] for row in rows)]
    lines = [
        [_label(name), *(_figure(name, row[name]) for row in rows)]
        for name in rows[0]
        if name != "file" and any(row[name] is not None for row in rows)
    ]
    width = sum(max(map(cell_len, column)) + 2 for column in zip(header, *lines, strict=True))
    columns = (Column(Text(name, "cyan"), justify="right") for name in header[1:])
    table = Table(Column(), *columns, box=None, pad_edge=False)
    for line in lines:
        table.add_row(*map(Text, line))
    console = Console(force_terminal=is_terminal, force_jupyter=False, width=width, height=1)
    with console.capture() as capture:
        console.print(table)
    return capture.get()


def sentence_lines(row: Mapping[str, Any], files: Sequence[str], header: bool) -> str:
    """In columns of fixed width, since later rows are not known yet."""
    names = [name for name in row if name not in ("file", "source")]
    labels = [_label(name).removeprefix("oracle ") for name in names]
    file_width = max(map(cell_len, ["file", *files]))

    def line(file: str, cells: Sequence[str], source: str) -> str:
        first = [set_cell_size(file, file_width)] if len(files) > 1 else []
        widths = (max(len(label), _NARROWEST) for label in labels)
        return " ".join([*first, *map(str.rjust, cells, widths), "", source]).rstrip() + "\n"

    head = line("file", labels, "" if row["source"] is None else "source") if header else ""
    return head + line(row["file"], [_figure(n, row[n]) for n in names], row["source"] or "")


def _label(name: str) -> str:
    return _LABELLED.sub(lambda match: _LABELS[match[0]], name)


def _figure(name: str, value: float | None) -> str:
    if value is None:
        return "-"
    if isinstance(value, int):
        return str(value)
    return f"{value:.3f}" if name.startswith(_SHARES) else f"{value:.2f}"
