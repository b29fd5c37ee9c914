"""The files that steer a search: a glossary, and a list of banned words."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterator

from beamcli.io.columns import find_columns
from beamcli.io.inputs import InputFile
from beamcli.io.sheets import is_csv, read_rows, unquoted
from beamcli.text.languages import Languages
from beamcli.text.words import boundaries, one_spacing

log = logging.getLogger(__name__)

MAX_ENTRIES, MAX_ALTERNATIVES = 1_000_000, 32
_TITLES = {"choice", "label", "option", "class", "category", "ban", "banned word", "word", "term"}


def read_words(path: str | os.PathLike[str], encoding: str) -> list[str]:
    file, words = InputFile(path, encoding, is_input=False), list[str]()
    for number, cells in read_rows(file, MAX_ENTRIES):
        if len(filled := list(filter(None, cells))) > 1:
            raise file.error(
                f"has {len(filled)} columns, but this list takes one entry on each line; save "
                "only the column that you mean, or end the name in .txt if the commas are text",
                number,
            )
        words.append(_text(file, filled[0]))
    if len(words) > 1 and _TITLES & {words[0].lower(), words[0].lower().removesuffix("s")}:
        log.warning("%s: %r counts as an entry; delete it if it is a header", file.name, words[0])
    return words


def _text(file: InputFile, cell: str) -> str:
    return one_spacing(cell if is_csv(file) else unquoted(cell))


def _entries(file: InputFile, languages: Languages) -> Iterator[tuple[int, str, str]]:
    rows = read_rows(file, MAX_ENTRIES)
    columns = find_columns(file, rows, languages)
    for number, cells in (row for row in rows if row[1] != columns.header):
        source, target = (_text(file, cell) for cell in columns.of(cells))
        if not (source and target):
            raise file.error(
                "lacks a term. An entry is a source term, one tab, and its target term, so a "
                "title or a comment cannot stay. Only a file whose name ends in .csv is read "
                "as CSV",
                number,
            )
        if len(cells) > len(columns.header or range(columns.target + 1)):  # a note, or a target?
            raise file.error(
                f"has {len(cells)} columns; give each target its own line, or name the columns in "
                "a first row such as source, target, note",
                number,
            )
        yield number, source, target


class Glossary:
    """Lines of source term<TAB>target term. A source term on several lines has alternatives."""

    def __init__(
        self, path: str | os.PathLike[str], encoding: str, languages: Languages = (None, None)
    ) -> None:
        file = InputFile(path, encoding, is_input=False)
        self._may_be_swapped = True  # until a source term is found
        self.name, self.lines = file.name, dict[str, int]()  # where each target is first
        # By the source in lower case, then in its own
        self._targets: dict[str, dict[str, tuple[str, ...]]] = defaultdict(dict)
        lengths: dict[str, set[int]] = defaultdict(set)
        for number, source, target in _entries(file, languages):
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
        if self._may_be_swapped:
            self._may_be_swapped = not (terms or self._warn_of_target(text, list(places)))
        return terms

    def _warn_of_target(self, text: str, places: list[int]) -> bool:
        spans = (text[start:end] for n, start in enumerate(places) for end in places[n : n + 8])
        if found := next((span for span in spans if len(span) > 2 and span in self.lines), None):
            log.warning(
                "%s: the input has the target term %r, and so far no source term. If the columns "
                "are swapped, put the source terms first",
                self.name,
                found,
            )
        return bool(found)
