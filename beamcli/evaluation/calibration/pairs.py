"""The parallel lines of a calibration, split into those to tune on and those to judge by."""

from collections.abc import Sequence
from dataclasses import dataclass

from beamcli.errors import InputError

LEAST_LINES = 40
_HOLD_OUT_EVERY = 4


@dataclass(frozen=True)
class Pair:
    number: int  # its line, from 1
    source: str
    references: tuple[str, ...]


def split_pairs(
    sources: Sequence[str], references: Sequence[Sequence[str]], most: int
) -> tuple[list[Pair], list[Pair]]:
    """-> tuning, held out. All lines with one source fall on one side."""
    pairs = [
        Pair(number, source, tuple(texts))
        for number, (source, *texts) in enumerate(zip(sources, *references, strict=True), 1)
        if source.strip() and any(reference.strip() for reference in texts)
    ]
    if len(pairs) > most:  # spread over the file, which may be sorted by length or subject
        pairs = [pairs[len(pairs) * index // most] for index in range(most)]
    distinct = list(dict.fromkeys(pair.source for pair in pairs))
    if len(distinct) < LEAST_LINES:
        raise InputError(
            f"calibrating needs at least {LEAST_LINES} different sources with references, and a "
            f"few hundred for good results, but there are {len(distinct)}"
        )
    held = set(distinct[_HOLD_OUT_EVERY - 1 :: _HOLD_OUT_EVERY])
    return [p for p in pairs if p.source not in held], [p for p in pairs if p.source in held]


def reference_lists(pairs: Sequence[Pair]) -> list[Sequence[str]]:
    return list(zip(*(pair.references for pair in pairs), strict=True))
