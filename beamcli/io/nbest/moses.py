"""Moses lists: `id ||| text ||| features ||| score`.

Marian may put alignments and word scores after the text, and Moses alignments after the score.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from beamcli.errors import InputError
from beamcli.io.lines import Line, composed
from beamcli.io.nbest.records import Entry, NBestList, excerpt, finite, not_blank

_SHAPE = "a Moses line is `id ||| text ||| features ||| score`"
_SEPARATOR = re.compile(r"(?<!\S)\|\|\|(?!\S)")
_ID_AND_BARS = re.compile(r"^\s*([0-9]+)\|\|\|")  # with no space, as in Moses' own manual
_ID = re.compile(r"[0-9]{1,18}")
# A feature's name, a number or an alignment. Any other word is the rest of a text with bars.
_FIGURE = re.compile(r"\S*[=:][-+0-9.,e]*|[-+0-9.,e]+|-?(nan|inf)", re.IGNORECASE)
_ALIGNMENT = re.compile(r"([0-9][-0-9,]*[-=][-0-9,]+( |$))*")
_FEATURE = re.compile(r"(?<!\S)(logprob|F[0-9]+)= *(\S*)")


class _Row(NamedTuple):
    id: int
    line: int
    entry: Entry


def read_moses(lines: Iterable[Line]) -> Iterator[NBestList]:
    for list_id, group in groupby(map(_parse, not_blank(lines)), lambda row: row.id):
        rows = list(group)
        yield NBestList(list_id, rows[0].line, tuple(row.entry for row in rows))


def _parse(line: Line) -> _Row:
    parts = _SEPARATOR.split(_ID_AND_BARS.sub(r"\1 ||| ", line.text))
    if len(parts) < 4 and _ID_AND_BARS.match(line.text):  # no spaces around the other bars either
        parts = line.text.split("|||")
    fields = tuple(map(str.strip, parts))
    if len(fields) < 3 or not _ID.fullmatch(fields[0]):
        raise InputError(f"found {excerpt(line.text)}, but {_SHAPE}", line.number)
    *features, score = fields[2:]
    while len(features) > 1 and _ALIGNMENT.fullmatch(score):
        score = features.pop()
    for field in features:
        if not all(map(_FIGURE.fullmatch, field.split())):
            raise InputError(
                f"{excerpt(field)} is neither features nor an alignment; {_SHAPE}, "
                "with &#124; for each bar in the text",
                line.number,
            )
    finite(score, "the score after the last |||", line.number)
    text = composed(fields[1].replace("&#124;", "|"))
    logprob, last_fields = _logprob(features, line.number), fields[len(features) + 3 :]
    return _Row(int(fields[0]), line.number, Entry(text, logprob, tuple(features), last_fields))


def _logprob(features: list[str], line: int) -> float | None:
    """Ours, or that of Marian's one model. The score will not do: it may be normalised."""
    values = dict(_FEATURE.findall(" ".join(features)))
    if "logprob" in values:
        return finite(values["logprob"], "logprob=", line)
    return finite(values["F0"], "F0=", line) if list(values) == ["F0"] else None
