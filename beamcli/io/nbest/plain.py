"""Plain text with the same number of lines for each source."""

from collections.abc import Iterable, Iterator
from itertools import islice

from beamcli.errors import InputError
from beamcli.io.nbest.records import Entry, Line, NBestList, composed


def read_plain(lines: Iterable[Line], n_best: int) -> Iterator[NBestList]:
    remaining = iter(lines)
    while group := list(islice(remaining, n_best)):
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
