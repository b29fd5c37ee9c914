"""Telling a file's format, and checking that each source has one list."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Literal, get_args

from beamcli.declaration import check_choice
from beamcli.errors import InputError, UsageError
from beamcli.io.lines import Line, composed, windows
from beamcli.io.nbest.fairseq import read_fairseq
from beamcli.io.nbest.jsonl import read_jsonl
from beamcli.io.nbest.moses import read_moses
from beamcli.io.nbest.records import Entry, NBestList, not_blank

ListFormat = Literal["jsonl", "moses", "fairseq", "text"]

_READERS = {"jsonl": read_jsonl, "moses": read_moses, "fairseq": read_fairseq}
_FIRST_RECORDS: dict[ListFormat, re.Pattern[str]] = {
    "jsonl": re.compile(r'\s*([\[{].*)?"hypotheses"\s*:'),  # or indented JSON, to be refused
    "moses": re.compile(r"\s*[0-9]+\s*\|\|\|"),
    "fairseq": re.compile(r"[SHD]-[0-9]+\t"),
}
_LONGEST_LIST = 1_000_000
_LONGEST_PREAMBLE = 1000  # lines of fairseq's log


def read_lists(
    lines: Iterable[Line], input_format: ListFormat | None = None, n_best: int | None = None
) -> Iterator[NBestList]:
    """In the file's order. `n_best` divides plain text, and cuts the lists of other formats."""
    check_choice("--input-format", input_format, get_args(ListFormat))
    if n_best is not None and not 1 <= n_best <= _LONGEST_LIST:
        raise UsageError(f"-n must be at least 1 and at most {_LONGEST_LIST:,}, not {n_best}")
    if input_format is None:
        input_format, lines = _tell_format(iter(lines), n_best)
    if input_format != "text":
        for found in map(each_once(), _READERS[input_format](lines)):
            yield replace(found, entries=found.entries[:n_best])
    elif n_best is None:
        raise UsageError("--input-format text needs -n, the number of lines for each source")
    else:
        yield from read_plain(lines, n_best)


def format_of(line: str, may_be_a_pair: bool = False) -> ListFormat | None:
    """Where source<TAB>target is possible too, only a line that is clearly a record counts."""
    if may_be_a_pair:
        if line.count("|||") < 2 and not line.lstrip().startswith("{"):
            return None
        line = line.partition("\t")[0]
    return next((name for name, pattern in _FIRST_RECORDS.items() if pattern.match(line)), None)


def _tell_format(lines: Iterator[Line], n_best: int | None) -> tuple[ListFormat, Iterable[Line]]:
    head = []
    for line in islice(lines, _LONGEST_PREAMBLE):
        head.append(line)
        if name := format_of(line.text):
            return name, chain(head, lines)
    if n_best is not None:
        return "text", chain(head, lines)
    first = next(not_blank(head), None)
    if first is None or first.text.lstrip().startswith("{"):
        return "jsonl", chain(head, lines)  # whose reader says what is wrong
    raise InputError(
        "not JSON Lines, a Moses list or fairseq's output; for plain text, give the number of "
        "lines for each source with -n, or else name the format with --input-format",
        first.number,
    )


def each_once() -> Callable[[NBestList], NBestList]:
    """-> a check for each list of one file in turn"""
    run = range(0)  # ids that came in order take no memory
    others: set[int] = set()

    def check(found: NBestList) -> NBestList:
        nonlocal run
        if found.id in run or found.id in others:
            raise InputError(
                f"id {found.id} already had a list; keep each source's lines together, "
                "and give each run its own file",
                found.line,
            )
        others.add(found.id)
        run = run or range(found.id, found.id)
        while run.stop in others:
            others.remove(run.stop)
            run = range(run.start, run.stop + 1)
        return found

    return check


def read_plain(lines: Iterable[Line], n_best: int) -> Iterator[NBestList]:
    for group in windows(lines, n_best):
        first = group[0].number
        if len(group) < n_best:
            raise InputError(
                f"the last list has {len(group)} of {n_best} lines, since {group[-1].number} is "
                f"not a multiple of -n {n_best}; check -n, and pad short lists with blank lines",
                first,
            )
        while group and not group[-1].text.strip():  # how `decode` pads a short list
            group.pop()
        entries = tuple(Entry(composed(line.text)) for line in group)
        yield NBestList((first - 1) // n_best, first, entries)
