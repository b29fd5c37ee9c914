"""The files that steer a search: a glossary, and a list of banned words."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator

from beamcli.io.inputs import InputFile
from beamcli.text.words import boundaries, one_spacing

MAX_ENTRIES, MAX_ALTERNATIVES = 1_000_000, 32
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')  # as a spreadsheet saves a cell


def read_words(path: str | os.PathLike[str], encoding: str) -> list[str]:
    return [_cell(line) for _, line in entries(InputFile(path, encoding))]


def _cell(text: str) -> str:
    return one_spacing(unquoted(text))


def unquoted(cell: str) -> str:
    quoted = _QUOTED.fullmatch(cell.strip())
    return quoted[1].replace('""', '"') if quoted else cell


def entries(file: InputFile, limit: int = MAX_ENTRIES) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers."""
    for number, line in enumerate(file.lines(), 1):
        if number > limit:
            raise file.error(f"is over the limit of {limit:,} lines", None)
        if "\r" in line:
            raise file.error("has a lone carriage return; save it with LF or CRLF ends", number)
        if line.strip():
            yield number, line


class Glossary:
    """Lines of source term<TAB>target term. A source term on several lines has alternatives."""

    def __init__(self, path: str | os.PathLike[str], encoding: str) -> None:
        file = InputFile(path, encoding)
        self.name, self.lines = file.name, dict[str, int]()  # where each target is first
        # By the source in lower case, then in its own
        self._targets: dict[str, dict[str, tuple[str, ...]]] = defaultdict(dict)
        lengths: dict[str, set[int]] = defaultdict(set)
        for number, line in entries(file):
            fields = [_cell(field) for field in line.rstrip().split("\t")]
            if len(fields) != 2 or not all(fields):
                raise file.error("an entry is a source term, one tab, and its target term", number)
            source, target = fields
            self.lines.setdefault(target, number)
            by_case = self._targets[key := source.lower()]
            if target not in (known := by_case.get(source, ())):
                if len(known) == MAX_ALTERNATIVES:
                    raise file.error(f"{source!r} has over {MAX_ALTERNATIVES} targets", number)
                by_case[source] = (*known, target)
            lengths[key[0]] |= {len(source), len(key)}
        self._lengths = {first: sorted(sizes, reverse=True) for first, sizes in lengths.items()}

    def terms_of(self, source: str) -> list[tuple[str, ...]]:
        """The targets of each match: from the left, longest first, whole words in any case."""
        text, terms, taken = one_spacing(source), [], 0
        places = dict.fromkeys(boundaries(text))
        for start in places:
            lengths = self._lengths.get(text[start : start + 1].lower()[:1], ())
            for end in (start + n for n in lengths if start >= taken and start + n in places):
                if by_case := self._targets.get(text[start:end].lower()):
                    terms.append(by_case.get(text[start:end], next(iter(by_case.values()))))
                    taken = end
                    break
        return terms
