"""Carrying over what a person changed besides a translation's words: wrapping, tags, code."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from rapidfuzz.distance import Levenshtein

from beamcli.io.documents.outline import BLOCK_TAG
from beamcli.text.masking import LETTER

# Lines are too coarse for a table's row, a renumbered list item, or a page on one line.
_ATOM_START = re.compile(rf"(?m)^|(?<=^\d\. )|(?<=^\d\d\. )|(?=\|)|(?={BLOCK_TAG.pattern})")


def merged(base: str, edited: str, new: str, cuts: Sequence[tuple[int, int]] = ()) -> str:
    """`new`, with each change from `base` to `edited` whose text it still has.

    `cuts` are the places in those two that are known to correspond. No change runs across one.
    """
    old: list[str] = []
    changes: list[tuple[int, int, str]] = []
    for (a, b), (c, d) in pairwise([(0, 0), *cuts, (len(base), len(edited))]):
        before, after = _atoms(base[a:c]), _atoms(edited[b:d])
        changes += ((len(old) + i, len(old) + j, text) for i, j, text in _changes(before, after))
        old += before
    atoms = _atoms(new)
    blocks = Levenshtein.opcodes(old, atoms).as_matching_blocks()
    places = {block.a + step: block.b + step for block in blocks for step in range(block.size)}
    matched = set(places.values())
    unmatched: dict[str, list[int]] = {}
    for place, atom in enumerate(atoms):
        if place not in matched and LETTER.search(atom):
            unmatched.setdefault(atom, []).append(place)

    result, used, added = list(atoms), set[int](), [""] * (len(atoms) + 1)
    for start, end, text in changes:
        if start == end:  # an addition follows the text before it, or precedes that after it
            if start - 1 in places:
                added[places[start - 1] + 1] += text
            elif start in places:
                added[places[start]] += text
            continue
        found = [places[at] - (at - start) for at in range(start, end) if at in places]
        for first in [*found, *unmatched.get(old[start], ())]:  # or it has moved
            span = range(first, first + end - start)
            if first >= 0 and atoms[first : span.stop] == old[start:end] and used.isdisjoint(span):
                result[first : span.stop] = [text, *[""] * (len(span) - 1)]
                used.update(span)
                break
    return "".join(a + b for a, b in zip(added, [*result, ""], strict=True))


def _atoms(text: str) -> list[str]:
    return list(filter(None, _ATOM_START.split(text)))


def _changes(before: list[str], after: list[str]) -> Iterator[tuple[int, int, str]]:
    i = j = 0
    for block in Levenshtein.opcodes(before, after).as_matching_blocks():
        ours, theirs = before[i : block.a], after[j : block.b]
        if len(ours) == len(theirs) and all(atom[0] == "|" for atom in ours[1:] + theirs[1:]):
            yield from ((at, at + 1, cell) for at, cell in enumerate(theirs, i))
        else:
            yield i, block.a, "".join(theirs)
        i, j = block.a + block.size, block.b + block.size
