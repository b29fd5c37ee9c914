"""Cutting a long line at the ends of its sentences, and joining their outputs."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import chain, pairwise
from statistics import fmean

from beamcli.results import Hypothesis

_CLOSING = "[\"')\\]\u00ab\u00bb\u2018\u2019\u201c\u201d\u300d\u300f\uff09]*"
_END = re.compile(f"[.!?\u2026\u0964\u061f]{_CLOSING}\\s+|[\u3002\uff01\uff1f]+{_CLOSING}\\s*")
# An initial, a title, or an ordinal as in "3. Mai".
_ABBREVIATION = re.compile(r"\b([^\W\d]|Mrs?|Ms|Dr|St|Prof|No|Nr|vs|\d{1,2})\.\Z")


def split_sentences(line: str) -> list[str]:
    cuts = [
        end.end()
        for end in _END.finditer(line)
        if not line[end.end() : end.end() + 1].islower()
        and not _ABBREVIATION.search(line, max(0, end.start() - 5), end.start() + 1)
    ]
    parts = (line[start:end].strip() for start, end in pairwise([0, *cuts, len(line)]))
    return list(filter(None, parts))


def rejoin(lists: Sequence[Sequence[Hypothesis]]) -> tuple[Hypothesis, ...]:
    """The k-th output is made of each sentence's k-th."""
    return tuple(map(_joined, zip(*lists, strict=False)))


def _joined(parts: Sequence[Hypothesis]) -> Hypothesis:
    text = ""
    for part in filter(None, (part.text for part in parts)):
        unspaced = not text or unicodedata.east_asian_width(text[-1]) in ("W", "F")
        text += part if unspaced else f" {part}"
    return Hypothesis(
        text=text,
        score=fmean(part.score for part in parts),
        logprob=sum(part.logprob for part in parts),
        length=sum(part.length for part in parts),
        finished=all(part.finished for part in parts),
        ids=tuple(chain.from_iterable(part.ids for part in parts)),
        token_logprobs=tuple(chain.from_iterable(part.token_logprobs for part in parts)),
        group=parts[0].group,
    )
