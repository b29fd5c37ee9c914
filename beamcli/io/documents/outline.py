"""Where the blocks of a document begin. A translation has the same ones, whatever its words are."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from statistics import fmean
from typing import NamedTuple

from beamcli.errors import InputError
from beamcli.io.documents.document import Version

BLOCK_TAG = re.compile(
    r"</?(?i:html|head|title|body|main|nav|header|footer|section|article|aside|div|p|h[1-6]|li"
    r"|[uod]l|d[td]|table|t[rdh]|caption|figure|figcaption|blockquote|pre|form|option|summary)"
    r"(?=[\s/>])"
)
_TIMING = re.compile(r"(?m)^.*\d *-[ -] *> *\d.*\n")
_MARKER = re.compile(r"[\s>]*(?:(#+)\s|([-*+]|\d+[.)])\s)?")
_NUMBER, _INDENT = re.compile(r"\d+"), re.compile(r"(?m)^[ \t]*")
_NOISE, _CLEAR = 0.2, 3  # in costs, of one block and of a stretch
_SHORT = 20  # characters, by which two texts may differ whatever their length


class Mark(NamedTuple):
    place: int  # in the text
    line: int
    kind: str
    begins_line: bool


def outline(version: Version, kind: str) -> list[Mark]:
    """Passages serve only if nothing else does, since a translation may have other ones."""
    text = version.text
    if kind == "html":
        found = [(tag.start(), tag[0].lower()) for tag in BLOCK_TAG.finditer(text)]
    elif kind in ("srt", "vtt"):
        found = [(at, "") for timing in _TIMING.finditer(text) for at in timing.span()]
    else:
        starts = [0, *accumulate(len(line) + 1 for line in version.lines)]
        numbers = sorted({passage.line - 1 for passage in version.document.passages})
        found = [(starts[n], _marker(version.lines[n]) * (kind != "text")) for n in numbers]
    places = [0, *(place for place, _ in found)]
    lines = accumulate(text.count("\n", a, b) for a, b in pairwise(places))
    indented = {indent.end() for indent in _INDENT.finditer(text)}
    return [
        Mark(at, line + 1, name, kind != "html" or at in indented)
        for (at, name), line in zip(found, lines, strict=True)
    ]


def corresponding(source: Version, output: Version, kind: str) -> list[tuple[Mark, Mark]]:
    """Raises an InputError that tells where the two part."""
    both = outline(source, kind), outline(output, kind)
    ours, theirs = (marks[:: 2 if kind in ("srt", "vtt") else 1] for marks in both)  # by timings
    a, b = list(_blocks(source, ours)), list(_blocks(output, theirs))
    scale = fmean([y.size for y in b] or [0]) - fmean([x.size for x in a] or [0])
    costs = [_cost(x, y, scale) for x, y in zip(a, b, strict=False)]
    if len(a) != len(b):  # one gap, in the place that best fits what lies before and after it
        from_end = [_cost(x, y, scale) for x, y in zip(a[::-1], b[::-1], strict=False)]
        sums = zip(accumulate([0, *costs]), [*accumulate([0, *from_end])][::-1], strict=True)
        first = min((before + after, at) for at, (before, after) in enumerate(sums))[1]
    else:
        places = [at for at in range(len(a)) if a[at].kind != b[at].kind]
        for shifted in zip(a[1:], b, strict=False), zip(a, b[1:], strict=False):
            places += _better_stretches(costs, [_cost(x, y, scale) for x, y in shifted])
        first = min(places, default=-1)
    if first < 0:
        return list(zip(*both, strict=True))
    lines = [
        marks[first].line if first < len(marks) else max(len(version.lines), 1)
        for marks, version in ((ours, source), (theirs, output))
    ]
    longer = source if len(a) > len(b) else output
    cause = f"{longer.name} has text there that the other lacks"
    raise mismatch(source, output, *lines, cause=cause if len(a) != len(b) else "")


def mismatch(source: Version, output: Version, *lines: int, cause: str = "") -> InputError:
    return InputError(
        f"{source.name}, line {lines[0]} and {output.name}, line {lines[1]} do not correspond: "
        f"{cause or 'the texts there are not the same'}. --update needs the old source, and then "
        "the translation of that very version"
    )


class _Block(NamedTuple):
    kind: str
    size: float
    numbers: list[str]


def _blocks(version: Version, marks: Sequence[Mark]) -> Iterator[_Block]:
    ends = [*(mark.place for mark in marks[1:]), None]
    for mark, end in zip(marks, ends, strict=False):
        text = version.text[mark.place : end]
        yield _Block(mark.kind, math.log(len(text) + _SHORT), _NUMBER.findall(text)[:8])


def _cost(source: _Block, output: _Block, scale: float) -> float:
    differences = 2 * (source.kind != output.kind) + (source.numbers != output.numbers) / 2
    return differences + abs(output.size - source.size - scale)


def _better_stretches(costs: list[float], shifted: list[float]) -> Iterator[int]:
    """Where blocks fit their neighbours much better, as between one removed and one added."""
    gain, start = 0.0, 0
    for at, (own, other) in enumerate(zip(costs, shifted, strict=False)):
        gain += min(own - other, 1) - _NOISE
        if gain <= 0:
            gain, start = 0, at + 1
        elif gain > _CLEAR:
            yield start


def _marker(line: str) -> str:
    """Of a heading or a list item in Markdown."""
    found = _MARKER.match(line)
    return (found[1] or "-" * bool(found[2])) if found else ""
