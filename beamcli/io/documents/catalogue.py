"""gettext's PO files. Only empty entries are filled, and they are marked fuzzy.

The parser only reads the entries. Their translations are spliced into the file's own lines, so
that a diff shows nothing else.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

import polib

from beamcli.errors import InputError
from beamcli.io.documents.accelerators import Accelerators
from beamcli.io.documents.document import Passage, Translation
from beamcli.io.documents.plurals import Plurals

_KEYWORD, _STRING = r"msg(?:ctxt|id_plural|id|str(?:\[\d+\])?)", r'"((?:[^"\\]|\\.)*)"'
_STRING_LINE = re.compile(rf"\s*(#[~|]+\s*)?({_KEYWORD})?((?:\s*{_STRING})*)\s*")
# A gap between columns goes to the model as a separator, which is kept and ends a sentence.
_GAP, _SEPARATOR = re.compile(r"(?<=\S) {2,}(?=\S)"), "\x1c"
# A line of prose, whose only gap is two spaces in the middle of a sentence
_SLIP = re.compile(r"(?=.*\b[a-z]{2})[^\W\d_](?:\S| (?! ))*(?<=[\w,])  (?:\S| (?! ))+")
# polib would turn these into text, so a private character takes their backslash's place.
_BACKSLASH, _RARE_ESCAPE = "\ue000", r"(?:a|(?:[0-7]{1,3}|x[0-9a-fA-F]{2})(?:\[[\d;]*m)?)"
_SHAPE = 'an entry has lines like msgid "Hello" and msgstr ""'


class Entry(NamedTuple):
    start: int  # from 0
    lines: list[str]
    texts: list[str]  # its translations


class Catalogue:
    patterns = (rf"{_BACKSLASH}{_RARE_ESCAPE}", "&&")  # a single & would be a marker

    def __init__(self, lines: list[str]) -> None:
        self._lines = lines
        lines = list(map(_in_usual_form, lines))
        _check_syntax(lines)
        try:  # its splitlines would also break at these, inside a string
            text = re.sub("[\v\f\x1c-\x1e\x85\u2028\u2029]", " ", "\n".join(lines))
            text = re.sub(rf"(\\\\)|\\(?={_RARE_ESCAPE})", lambda m: m[1] or _BACKSLASH, text)
            entries = polib.pofile(f"{text}\n", encoding="utf-8")
        except OSError as error:
            line = re.search(r"\(line (\d+)\)", str(error))
            raise InputError(f"is not PO; {_SHAPE}", int(line[1]) if line else None) from None
        self.language: str | None = entries.metadata.get("Language")
        self._plurals = Plurals(entries.metadata.get("Plural-Forms", ""))
        self._entries = entries
        self._empty = [
            entry
            for entry in entries
            if entry.msgid
            and not (entry.obsolete or entry.msgstr or any(entry.msgstr_plural.values()))
        ]
        self._accelerators = Accelerators(
            [text.strip() for entry in entries for text in _texts(entry)],
            entries.metadata.get("X-Accelerator-Marker"),
        )
        self.passages = [
            self._passage(entry, text.strip())
            for entry in self._empty
            for text in (*_texts(entry), *self._plurals.counted(entry.msgid_plural).values())
        ]

    def translations(self, with_fuzzy: bool = False) -> list[Translation]:
        """Its finished entries, as a translation memory."""
        entries = self._entries.fuzzy_entries() * with_fuzzy + self._entries.translated_entries()
        found = (pair for entry in entries for pair in self._translations_of(entry))
        return [pair for pair in found if pair.source and pair.target]

    def entries(self, obsolete: bool = False) -> dict[tuple[str | None, str, str], Entry]:
        """By context, msgid and plural. The header's msgid is empty."""
        found = {}
        for entry, span in self._spans():
            if bool(entry and entry.obsolete) == obsolete:
                key = (entry.msgctxt, entry.msgid, entry.msgid_plural) if entry else (None, "", "")
                texts = [entry.msgstr, *entry.msgstr_plural.values()] if entry else ["header"]
                found[key] = Entry(span.start, self._lines[span], texts)
        return found

    def _spans(self) -> Iterator[tuple[Any, slice]]:
        """An entry ends with the last line of its msgstr. The header comes as None."""
        spans, start, end, has_answer = list[slice](), None, 0, False
        for number, line in enumerate([*self._lines, "#"]):
            if not line.strip():
                continue
            is_answer = re.match(r"\s*(?:#~\s*)?msgstr", line)
            if has_answer and not is_answer and not re.match(r'\s*(?:#~\s*)?"', line):
                spans.append(slice(start, end))
                start, has_answer = None, False
            start = number if start is None else start
            end, has_answer = number + 1, has_answer or bool(is_answer)
        entries, starts = {}, [span.start for span in spans]
        for entry in self._entries:
            entries[bisect_right(starts, self._find(entry, r"(?:#~\s*)?msgid")) - 1] = entry
        return ((entries.get(index), span) for index, span in enumerate(spans))

    def filled(self, translations: Sequence[str | None]) -> str:
        lines = [
            [re.sub(r'^((?:msgstr )?".*Content-Type:.*charset=)[\w-]+', r"\g<1>UTF-8", line)]
            for line in self._lines
        ]
        remaining = (text and text.replace(_SEPARATOR, " ") for text in translations)
        for entry in self._empty:
            found = [(text, next(remaining)) for text in _texts(entry)]
            counted = {form: next(remaining) for form in self._plurals.counted(entry.msgid_plural)}
            if all(translation for _, translation in found):
                texts = [self._like(text, str(translation)) for text, translation in found]
                self._fill(lines, entry, self._fields(entry, texts, counted))
        return "".join(f"{line}\n" for group in lines for line in group)

    def _passage(self, entry: Any, text: str) -> Passage:
        line, accelerator = self._find(entry, "msgid") + 1, self._accelerators.of(text)
        if accelerator:
            return Passage(line, _with_separators(accelerator.label), entry.msgctxt, original=text)
        return Passage(line, _with_separators(text), entry.msgctxt)

    def _translations_of(self, entry: Any) -> Iterator[Translation]:
        forms = [text for _, text in sorted(entry.msgstr_plural.items())] or [entry.msgstr]
        for texts in zip(_texts(entry), [*forms, forms[0]], strict=False):
            source, target = map(str.strip, texts)
            if accelerator := self._accelerators.of(source):
                yield Translation(
                    accelerator.label, accelerator.removed_from(target), entry.msgctxt
                )
            yield Translation(source, target, entry.msgctxt)

    def _like(self, message: str, translation: str) -> str:
        """With the message's accelerator and outer white space."""
        if accelerator := self._accelerators.of(message.strip()):
            translation = accelerator.added_to(translation, list(map(re.compile, self.patterns)))
        return message.replace(message.strip(), translation, 1)

    def _fields(
        self, entry: Any, texts: list[str], counted: dict[int, str | None]
    ) -> dict[str, str]:
        if not (message := entry.msgid_plural):
            return {"msgstr": texts[0]}
        forms, fields = self._plurals.count or len(entry.msgstr_plural) or 2, {}
        for form in range(forms):
            text = texts[not self._plurals.is_singular(form, forms)]
            own = (
                self._plurals.uncounted(message, form, found)
                if (found := counted.get(form))
                else None
            )
            # Placeholders that are filled by position must keep their order.
            is_usable = own and re.findall("%.", own) == re.findall("%.", text)
            fields[f"msgstr[{form}]"] = self._like(message, str(own)) if is_usable else text
        return fields

    def _fill(self, lines: list[list[str]], entry: Any, fields: dict[str, str]) -> None:
        first = self._find(entry, "msgstr")
        for number in count(first):
            if number == len(lines) or not re.match(r'\s*(msgstr|")', self._lines[number]):
                break
            lines[number] = []
        escaped = (polib.escape(text).replace(_BACKSLASH, "\\") for text in fields.values())
        lines[first] = [f'{name} "{text}"' for name, text in zip(fields, escaped, strict=True)]
        if not entry.fuzzy:
            number = self._find(entry, r"#,|#\||msgctxt|msgid")
            line = self._lines[number]
            has_flags = line.lstrip().startswith("#,")
            lines[number] = (
                [line.replace("#,", "#, fuzzy,", 1)] if has_flags else ["#, fuzzy", line]
            )

    def _find(self, entry: Any, start: str) -> int:
        """The index of the entry's first line that starts so."""
        numbers = range(max(entry.linenum - 1, 0), len(self._lines))
        return next(n for n in numbers if re.match(rf"\s*({start})", self._lines[n]))


def as_po(pairs: Sequence[Translation]) -> str:
    fields = list[tuple[str, str]]()
    for source, target, context in pairs:
        fields += [(context, "msgctxt")] if context is not None else []
        fields += [(source, "msgid"), (target, "msgstr")]
    header = 'msgid ""\nmsgstr "Content-Type: text/plain; charset=UTF-8\\n"\n'
    return header + "".join(f'{name} "{polib.escape(text)}"\n' for text, name in fields)


def _texts(entry: Any) -> list[str]:
    return [entry.msgid, entry.msgid_plural] if entry.msgid_plural else [entry.msgid]


def _with_separators(text: str) -> str:
    def separator(gap: re.Match[str]) -> str:
        return _SEPARATOR * len(gap[0])

    lines = text.split("\n")
    return "\n".join(line if _SLIP.fullmatch(line) else _GAP.sub(separator, line) for line in lines)


def _in_usual_form(line: str) -> str:
    """gettext takes any number of strings after a keyword, and polib exactly one."""
    if not (found := _STRING_LINE.fullmatch(line)) or not (found[2] or found[3]):
        return line
    text = "".join(re.findall(_STRING, found[3]))
    return " ".join(filter(None, [(found[1] or "").strip(), found[2], f'"{text}"']))


def _check_syntax(lines: list[str]) -> None:
    """What polib lets pass, at the cost of a character or an entry."""
    unanswered = None
    for number, line in enumerate(lines, 1):
        if line.strip() and not line.lstrip().startswith("#") and not _STRING_LINE.fullmatch(line):
            raise InputError(f"is not PO, or lacks a quotation mark; {_SHAPE}", number)
        if re.match(r"\s*msgid\s", line):
            if unanswered:
                break
            unanswered = number
        elif re.match(r"\s*msgstr", line):
            unanswered = None
    if unanswered:
        raise InputError(f"this msgid has no msgstr; {_SHAPE}", unanswered)
