"""What fairseq-generate and fairseq-interactive print, with or without their logs."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby, zip_longest
from typing import NamedTuple

from beamcli.errors import InputError
from beamcli.io.lines import Line, composed
from beamcli.io.nbest.records import Entry, NBestList, excerpt, finite

_TAGS = ("S-", "H-", "D-", "P-")
_TAGGED = re.compile(r"([SHDP])-([0-9]{1,18})(?:\t(.*))?")


class _Row(NamedTuple):
    tag: str
    id: int
    line: int
    rest: str


def read_fairseq(lines: Iterable[Line]) -> Iterator[NBestList]:
    rows = (_parse(line) for line in lines if line.text.lstrip().startswith(_TAGS))
    for _, group in groupby(rows, lambda row: row.id):
        yield _gather(list(group))


def _parse(line: Line) -> _Row:
    match = _TAGGED.fullmatch(line.text.lstrip())
    if not match:
        raise InputError(
            f"found {excerpt(line.text)}, but fairseq writes a tag like H-0 and then a tab",
            line.number,
        )
    return _Row(match[1], int(match[2]), line.number, match[3] or "")


def _gather(rows: list[_Row]) -> NBestList:
    first = rows[0]
    tagged: defaultdict[str, list[_Row]] = defaultdict(list)
    for row in rows:
        tagged[row.tag].append(row)
    if len(tagged["S"]) > 1:
        raise InputError(f"a second S-{first.id}; give each run its own file", tagged["S"][1].line)
    counts = {tag: len(tagged[tag]) for tag in "HDP" if tagged[tag]}
    outputs = tagged["D"] or tagged["H"]  # D- is H- without subwords and tokenization
    if not outputs or len(set(counts.values())) > 1:
        found = ", ".join(f"{count} {tag}-" for tag, count in counts.items()) or "no H- or D-"
        raise InputError(
            f"id {first.id} has {found} lines here; the file was cut short, or its lines reordered",
            first.line,
        )
    entries = tuple(
        Entry(_text(output), _logprob(scores) if scores else None)
        for output, scores in zip_longest(outputs, tagged["P"])
    )
    source = composed(tagged["S"][0].rest) if tagged["S"] else None
    return NBestList(first.id, first.line, entries, source)


def _text(row: _Row) -> str:
    score, _, text = row.rest.partition("\t")
    finite(score, f"the score between the tabs of {row.tag}-{row.id}", row.line)
    if "\t" in text:
        raise InputError(f"too many tabs; expected {row.tag}-id<TAB>score<TAB>text", row.line)
    return composed(text)


def _logprob(row: _Row) -> float:
    """From the tokens' scores, which are in base 2. The score of H- is normalised by length."""
    scores = row.rest.split() or [""]
    return math.log(2) * sum(finite(score, f"a score of P-{row.id}", row.line) for score in scores)
