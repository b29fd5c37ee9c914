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
_NOUNS = {"term", "text", "sentence", "segment", "word", "phrase", "string", "begriff"}
_CODE = re.compile(r"[a-z]{2}([-_](?:[a-z]{2}|han[st]|latn|cyrl|419))+|[a-z]{3}_[a-z]{4}")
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
    # A bare code may be a word, as in the entry "it", "es". Beside "en" it is hardly one.
    languages = short_code(languages[0]), short_code(languages[1])
    languages = languages if languages[0] != languages[1] else (None, None)
    is_open = "en" in titles and not all(languages)
    expected = {*languages, *(title for title in titles if is_open and len(title) == 2)}
    named = [_language(title, expected) for title in titles]
    roles = list(map(_role, titles, named))
    present = list(dict.fromkeys(filter(None, named)))
    second = rows[1][1] if len(rows) > 1 and rows[1][1] != first else []
    if len(present) > 1 and any(
        n and a == b for n, a, b in zip(named, first, second, strict=False)
    ):
        raise file.error("has a language in each row; keep only the two columns of text", number)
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
    if len(places) > 1 and not all(
        any(c[n : n + 1] > [""] for _, c in rows) for n in range(*places[:2])
    ):
        raise file.error(
            "has an empty column between its texts; remove it, or name the columns in a first row "
            "such as source, target, note",
            number,
        )
    return Columns(places[0], places[1]) if len(places) > 1 else Columns(0, 1)


def _words(title: str) -> list[str]:
    """Those that tell one column from another."""
    return [word for word in _WORD.findall(title) if word.removesuffix("s") not in _NOUNS]


def _role(title: str, language: str | None) -> str | None:
    """As in "Source text", "target_de" and "Term", but not "source code"."""
    words = _words(title.partition("(")[0])
    if not words:
        return "source" if _WORD.search(title) else None
    return _ROLES.get(words[0].removesuffix("s")) if language or len(words) == 1 else None


def _language(title: str, expected: Collection[str | None]) -> str | None:
    """As in "German", "Deutsch (Schweiz)", "de-DE" and "Target (de)"."""
    outer, _, inner = (part.strip(" )") for part in title.partition("("))
    words = [word for word in _words(outer) if word not in _ROLES] or _words(inner)[:1]
    if _CODE.fullmatch(outer):
        return short_code(outer)
    if len(words) != 1:
        return None
    if len(name := words[0]) <= 3 and name.isascii():
        return found if (found := short_code(name)) in expected else None
    import langcodes  # too slow an import for every run

    with suppress(LookupError):
        language = langcodes.get(langcodes.find(name).language or "und")
        # It also finds a word that only begins like a name, or is one in a rare language.
        spellings = {"en", "de", "fr", "es", language.language, *expected} - {None}
        names = (language.language_name(str(code)).lower() for code in spellings)
        if language.speaking_population() >= _LEAST_SPEAKERS and name in names:
            return short_code(str(language))
    return None
