"""Reading a translation memory: pairs of a source and its translation, from a table, TMX or PO."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from beamcli.errors import InputError
from beamcli.io.columns import find_columns
from beamcli.io.documents.catalogue import Catalogue
from beamcli.io.documents.document import Translation
from beamcli.io.inputs import InputFile, open_input
from beamcli.io.sheets import is_csv, read_rows, unquoted
from beamcli.text.languages import Languages, short_code

MAX_PAIRS = 2_000_000
_SEPARATOR = re.compile("[,;]")
_QUOTE = re.compile("[\"'\u00ab\u00bb\u2018-\u201e\u2014\u300c]")
_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"


def read_translations(
    path: str | os.PathLike[str], encoding: str, languages: tuple[str | None, str | None]
) -> list[Translation]:
    """In the file's order. `languages` are the source's and the target's, if they are known."""
    suffix = Path(os.fspath(path).lower().removesuffix(".gz")).suffix
    is_po = suffix in (".po", ".pot")
    file = InputFile(path, encoding, "po" if is_po else "", is_input=False)
    if suffix == ".tmx":
        return list(_tmx(file, *languages))
    return _po(file) if is_po else _table(file, languages)


def _table(file: InputFile, languages: Languages) -> list[Translation]:
    rows = read_rows(file, MAX_PAIRS)
    columns = find_columns(file, rows, languages)
    for number, cells in rows:
        if len(cells) < 2:
            raise file.error(
                "has no translation; a row is a source, one tab, and its translation, so a title "
                "or a comment cannot stay. Only a file whose name ends in .csv, .tmx or .po is "
                "read as CSV, TMX or PO",
                number,
            )
        if is_csv(file) and len(cells) > len(columns.header or range(columns.target + 1)):
            raise file.error(  # the cells may be the halves of one sentence
                f"has {len(cells)} columns; put quotes around a cell with a comma, or name the "
                "columns in a first row such as source, target, note",
                number,
            )
    pairs = [columns.of(cells) for _, cells in rows]
    if not is_csv(file):
        pairs = _without_quotes(pairs)
    return [
        Translation(*pair)
        for pair, (_, cells) in zip(pairs, rows, strict=True)
        if all(pair) and cells != columns.header
    ]


def _without_quotes(pairs: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """A sentence may be a quotation, so a spreadsheet's marks must show that they are its own."""
    quotes_all = len(pairs) > 1 and all(unquoted(c) != c for pair in pairs for c in pair if c)
    # Excel quotes each cell with a comma, whereas a quotation is one in both languages.
    quotes_commas = any(
        _SEPARATOR.search(cell) and unquoted(cell) != cell and not _QUOTE.match(other)
        for pair in pairs
        for cell, other in (pair, pair[::-1])
        if cell.startswith('"')
    )

    def text(cell: str) -> str:
        is_wrapped = (
            '""' in cell
            or "\n" in cell
            or "\t" in cell
            or (quotes_commas and _SEPARATOR.search(cell))
        )
        return unquoted(cell) if quotes_all or is_wrapped else cell

    return [(text(source), text(target)) for source, target in pairs]


def _po(file: InputFile) -> list[Translation]:
    lines = list(file.lines())
    try:
        return Catalogue(lines).translations()
    except InputError as error:
        raise file.error(error.message, error.line) from None


def _tmx(file: InputFile, source: str | None, target: str | None) -> Iterator[Translation]:
    header, units = _units(file)
    present = list(dict.fromkeys(language for unit in units for language in unit))
    if not units:
        return

    def named(code: str | None) -> list[str]:
        wanted = (code or "?").lower().replace("_", "-")
        if wanted not in present:
            return [c for c in present if short_code(c) == (short_code(wanted) or wanted)]
        # A merged file names one language in several ways, such as de and de-DE.
        return [wanted] + [
            c for c in present if c.startswith(f"{wanted}-") or wanted.startswith(f"{c}-")
        ]

    for code in filter(None, (source, target)):
        if not named(code):
            raise file.error(f"has no text in {code}, but only in {', '.join(present)}", None)
    sources = named(source) or named(header) or present[:1]
    targets = [code for code in named(target) or present if code not in sources]
    if len({code.partition("-")[0] for code in targets}) != 1:
        raise file.error(
            f"has the languages {', '.join(present)}, and it is unclear which to translate into; "
            "export one pair of languages",
            None,
        )
    for unit in units:
        texts = [next((unit[c] for c in codes if unit.get(c)), "") for codes in (sources, targets)]
        if all(texts):
            yield Translation(texts[0], texts[1])


def _units(file: InputFile) -> tuple[str | None, list[dict[str, str]]]:
    """-> the header's source language, and each unit's text by language"""
    header, units = None, list[dict[str, str]]()
    try:
        with open_input(file.name) as stream:
            for _, element in ElementTree.iterparse(stream):
                element.tag = element.tag.rpartition("}")[2]  # without any namespace
                if element.tag == "header":
                    header = element.get("srclang")
                elif element.tag == "tu":
                    units.append(dict(map(_variant, element.iterfind("tuv"))))
                    element.clear()
                    if len(units) > MAX_PAIRS:
                        raise file.error(f"is over the limit of {MAX_PAIRS:,} units", None)
    except ElementTree.ParseError as error:
        problem = error.msg.partition(":")[0]
        raise file.error(f"is not well-formed XML ({problem})", error.position[0]) from None
    except (OSError, EOFError, LookupError, ValueError) as error:  # a bad .gz file, or encoding
        raise file.error(f"cannot be read ({error})", None) from None
    if element.tag != "tmx":
        raise file.error(f"is not TMX: its root element is <{element.tag}>", None)
    return header, units


def _variant(element: ElementTree.Element) -> tuple[str, str]:
    """Inline elements hold the original markup, so their text is kept."""
    language = element.get(_LANGUAGE) or element.get("lang", "")
    text = "".join(part for segment in element.iterfind("seg") for part in segment.itertext())
    return language.lower().replace("_", "-"), text.strip()
