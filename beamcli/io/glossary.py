"""The files that steer a search: a glossary, and a list of banned words."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator

from beamcli.io.inputs import InputFile
from beamcli.text.words import boundaries, one_spacing

MAX_ENTRIES = 1_000_000
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')  # as a spreadsheet saves a cell


def read_words(path: str | os.PathLike[str], encoding: str) -> list[str]:
    return [_cell(line) for _, line in _entries(InputFile(path, encoding))]


def _cell(text: str) -> str:
    quoted = _QUOTED.fullmatch(text.strip())
    return one_spacing(quoted[1].replace('""', '"') if quoted else text)


def _entries(file: InputFile) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(file.lines(), 1):
        if number > MAX_ENTRIES:
            raise file.error(f"is over the limit of {MAX_ENTRIES:,} lines", None)
        if "\r" in line:
            raise file.error("has a lone carriage return; save it with LF or CRLF ends", number)
        if line.strip():
            yield number, line


class Glossary:
    """Lines of source term<TAB>target term."""

    def __init__(self, path: str | os.PathLike[str], encoding: str) -> None:
        file = InputFile(path, encoding)
        self._targets: dict[str, dict[str, str]] = defaultdict(dict)  # by folded, then own case
        for number, line in _entries(file):
            fields = [_cell(field) for field in line.rstrip().split("\t")]
            if len(fields) != 2 or not all(fields):
                raise file.error("an entry is a source term, one tab, and its target term", number)
            source, target = fields
            if (earlier := self._targets[source.lower()].setdefault(source, target)) != target:
                raise file.error(f"{source!r} already has the target {earlier!r}", number)
        self._longest = max(map(len, self._targets), default=0)

    def terms_of(self, source: str) -> list[str]:
        """From the left, the longest entry first, as whole words in any case."""
        text, terms, taken = one_spacing(source), [], 0
        places = boundaries(text)
        for index, start in enumerate(places):
            for end in reversed(places[index + 1 : index + 1 + self._longest]):
                if start >= taken and (by_case := self._targets.get(text[start:end].lower())):
                    terms.append(by_case.get(text[start:end], next(iter(by_case.values()))))
                    taken = end
        return terms
