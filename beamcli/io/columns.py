"""Which columns of a glossary or a translation memory hold the sources and their translations."""

import re
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from beamcli.io.inputs import InputFile
from beamcli.io.sheets import Row, unquoted
from beamcli.text.languages import Languages, name_of, short_code

_ROLES = {
    **dict.fromkeys(("source", "src", "original", "msgid", "quelle", "ausgangstext"), "source"),
    **dict.fromkeys(("target", "tgt", "trg", "translation", "translated", "msgstr"), "target"),
    **dict.fromkeys(("ziel", "zieltext", "übersetzung", "traduction", "traducción"), "target"),
}
_NOUNS = {"term", "text", "sentence", "segment", "word", "phrase", "string", "language", "begriff"}
_CODE = re.compile(r"(?i)([a-z]{2,3})([-_](?:[a-z]{2}|[a-z]{4}|\d{3}))*")
_WORD = re.compile(r"[^\W\d_]+")
_LEAST_SPEAKERS = 200_000  # among the names of rarer languages are many ordinary words
_SAMPLE = 1000  # rows


class Columns(NamedTuple):
    source: int
    target: int
    header: list[str] | None = None

    def of(self, cells: list[str]) -> tuple[str, str]:
        padded = cells + [""] * (max(self.source, self.target) + 1 - len(cells))
        return padded[self.source], padded[self.target]


def find_columns(file: InputFile, rows: list[Row], languages: Languages) -> Columns:
    """Those that a header row names, or else the first two that hold words."""
    if not rows:
        return Columns(0, 1)
    number, first = rows[0]
    titles = [unquoted(cell).lower() for cell in first]
    roles = list(map(_role, titles))
    # A bare code may be a word, as in the entry "it", "es". Beside "en" it is hardly one.
    languages = short_code(languages[0]), short_code(languages[1])
    is_open = "en" in titles and not all(languages)
    expected = {*languages, *(title for title in titles if is_open and len(title) == 2)}
    named = [_language(title, expected) for title in titles] if len(titles) > 1 else []
    present = list(dict.fromkeys(filter(None, named)))
    if len(present) > 1:
        source, target = languages
        for code in filter(None, languages):
            if code not in present:
                found = ", ".join(map(name_of, present))
                raise file.error(f"the header names {found}, but not {name_of(code)}", number)
        if all(languages) or not {"source", "target"} <= set(roles):
            source = source or next(code for code in present if code != target)
            target = target or next(code for code in present if code != source)
            return Columns(named.index(source), named.index(target), first)
    if {"source", "target"} <= set(roles):
        return Columns(roles.index("source"), roles.index("target"), first)
    if len(present) == 1 and "target" in roles and not named[place := roles.index("target")]:
        return Columns(named.index(present[0]), place, first)  # as in English, Translation
    worded = {n for _, cells in rows[:_SAMPLE] for n, c in enumerate(cells) if _WORD.search(c)}
    places = sorted(worded)
    return Columns(places[0], places[1]) if len(places) > 1 else Columns(0, 1)


def _role(title: str) -> str | None:
    """As in "Source text" and "target_term", but not "source code"."""
    words = [word.removesuffix("s") for word in _WORD.findall(title.partition("(")[0])]
    others = [word for word in words if word not in _NOUNS]
    if words and not others:
        return None if "language" in words else "source"
    return _ROLES.get(others[0]) if len(others) == 1 and "language" not in words else None


def _language(title: str, expected: Collection[str | None]) -> str | None:
    """As in "German", "Deutsch (Schweiz)", "de-DE" and "Target (de)"."""
    outer, _, inner = (part.strip(" )") for part in title.partition("("))
    name = inner if _role(outer) else outer
    if code := _CODE.fullmatch(name):
        found = short_code(name)
        return found if code[2] or found in expected else None
    words = [word for word in _WORD.findall(name) if word not in _NOUNS]
    if len(words) != 1:
        return None
    import langcodes  # too slow an import for every run

    with suppress(LookupError):
        language = langcodes.find(words[0])
        if language.speaking_population() >= _LEAST_SPEAKERS:
            return short_code(str(language))
    return None
