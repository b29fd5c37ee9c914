"""The rows of a table that was typed with tabs, or saved by a spreadsheet."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

from beamcli.io.inputs import InputFile

Row = tuple[int, list[str]]  # its line's number, and its cells without any empty ones at the end

_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')
_CELL = re.compile(r'("(?:[^"]|"")*+"|[^\t]*)\t')
_OPEN = re.compile(r'(?:(?:"(?:[^"\t]|"")*+"|[^"\t]*)\t)*+"(?:[^"\t]|"")*+')
_CLOSING = re.compile(r'(?:[^"\t]|"")*+("(?=\t|$))?')
_SAMPLE = 50  # lines, of one cell or to find the separator


def is_csv(file: InputFile) -> bool:
    return file.name.lower().removesuffix(".gz").endswith(".csv")


def unquoted(cell: str) -> str:
    quoted = _QUOTED.fullmatch(cell)
    return quoted[1].replace('""', '"').strip() if quoted else cell


def read_rows(file: InputFile, limit: int) -> list[Row]:
    """Those that are not blank. Cells between tabs keep their quotes, which may be text."""
    lines, rows = list(_lines(file, limit)), list[Row]()
    for number, cells in _csv_rows(file, lines) if is_csv(file) else _tab_rows(lines):
        cells = [cell.strip() for cell in cells]
        while cells and cells[-1] in ("", '""'):
            cells.pop()
        if cells:
            rows.append((number, cells))
    return rows


def _lines(file: InputFile, limit: int) -> Iterator[str]:
    for number, line in enumerate(file.lines(), 1):
        if number > limit:
            raise file.error(f"is over the limit of {limit:,} lines", None)
        if "\r" in line:
            raise file.error("has a lone carriage return; save it with LF or CRLF ends", number)
        yield line


def _tab_rows(lines: list[str]) -> Iterator[Row]:
    """The csv module would let one stray quotation mark swallow the rows after it."""
    taken = 0
    while taken < len(lines):
        row, first, taken = lines[taken], taken + 1, taken + 1
        while '"' in row and _OPEN.fullmatch(row) and (rest := _rest_of_cell(lines, taken)):
            row, taken = "\n".join([row, *rest]), taken + len(rest)
        yield first, _cells(row)


def _cells(row: str) -> list[str]:
    """A quoted cell may hold a tab, unless that would leave the row with one cell."""
    cells = _CELL.findall(f"{row}\t") if '"' in row else []
    return cells if any(cells[1:]) else row.split("\t")


def _rest_of_cell(lines: list[str], start: int) -> list[str]:
    """The lines up to the quotation mark that closes a cell of several lines, if one does."""
    for count, line in enumerate(lines[start : start + _SAMPLE], 1):
        found = _CLOSING.match(line)
        if found and found[1]:
            return lines[start : start + count]
        if not found or found.end() < len(line):
            break
    return []


def _csv_rows(file: InputFile, lines: list[str]) -> Iterator[Row]:
    if lines and (named := re.fullmatch("sep=(.)", lines[0])):  # Excel's own way to name it
        separator, lines = named[1], ["", *lines[1:]]
    else:  # a spreadsheet takes it from the language of its system
        separator = max("\t;,", key=lambda mark: _fit(lines, mark))
    ended = (f"{line}\n" for line in lines)
    reader = csv.reader(ended, delimiter=separator, strict=True, skipinitialspace=True)
    first = 1
    try:
        for cells in reader:
            yield first, cells
            first = reader.line_num + 1
    except csv.Error as error:
        raise file.error(f"is not CSV ({error}); check its quotation marks", first) from None


def _fit(lines: Iterable[str], separator: str) -> int:
    """How many of the first rows it divides. In a few of them alone, it is part of the text."""
    sample, count = list(islice(filter(str.strip, lines), _SAMPLE)), 0
    with suppress(csv.Error):
        for cells in csv.reader(sample, delimiter=separator, strict=True, skipinitialspace=True):
            count += len(cells) > 1
    return count * (2 * count >= len(sample))
