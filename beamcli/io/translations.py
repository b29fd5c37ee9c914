"""Reading a translation memory: pairs of a source and its translation, from TSV, TMX or PO."""

import os
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from beamcli.errors import InputError
from beamcli.io.documents.catalogue import Catalogue
from beamcli.io.documents.document import Translation
from beamcli.io.glossary import entries, unquoted
from beamcli.io.inputs import InputFile, open_input
from beamcli.text.languages import short_code

MAX_PAIRS = 2_000_000
_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"


def read_translations(
    path: str | os.PathLike[str], encoding: str, languages: tuple[str | None, str | None]
) -> list[Translation]:
    """In the file's order. `languages` are the source's and the target's, if they are known."""
    file, suffix = (
        InputFile(path, encoding),
        Path(os.fspath(path).lower().removesuffix(".gz")).suffix,
    )
    if suffix == ".tmx":
        return list(_tmx(file, *languages))
    return _po(file) if suffix in (".po", ".pot") else _tsv(file)


def _tsv(file: InputFile) -> list[Translation]:
    rows = list(_rows(file))
    # A sentence may be a quotation, so a spreadsheet's marks show only by being doubled, or by
    # standing around every cell of several rows.
    quotes_all = len(rows) > 1 and all(unquoted(cell) != cell for row in rows for cell in row)

    def text(cell: str) -> str:
        return unquoted(cell).strip() if quotes_all or '""' in cell else cell

    pairs = (Translation(text(source), text(target)) for source, target in rows)
    return [pair for pair in pairs if pair.source and pair.target]  # a quoted cell may be empty


def _rows(file: InputFile) -> Iterator[tuple[str, str]]:
    for number, line in entries(file, MAX_PAIRS):
        fields = [field.strip() for field in line.rstrip().split("\t")]
        if len(fields) != 2 or not all(fields):
            raise file.error(
                "a row is a source, one tab, and its translation. Only a file whose name ends in "
                ".tmx or .po is read as TMX or PO",
                number,
            )
        yield fields[0], fields[1]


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
