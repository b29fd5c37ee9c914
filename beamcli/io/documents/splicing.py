"""Changing some spans of a text, and nothing else."""

from bisect import bisect_left
from collections.abc import Sequence

Edit = tuple[int, int, str]  # a span, and what takes its place


def spliced(text: str, edits: Sequence[Edit], start: int = 0, end: int | None = None) -> str:
    """This part of the text. The edits are in order."""
    parts, end = [], len(text) if end is None else end
    for first, last, new in edits[bisect_left(edits, (start,)) : bisect_left(edits, (end,))]:
        parts += [text[start:first], new]
        start = last
    return "".join(parts) + text[start:end]
