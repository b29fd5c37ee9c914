"""Markdown, as CommonMark with tables, strikethrough, footnotes, formulas and front matter.

The parser only finds the text. The translation is spliced into the file's own lines, so that
nothing else is reformatted.
"""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from markdown_it import MarkdownIt
from mdit_py_plugins.dollarmath import dollarmath_plugin
from mdit_py_plugins.footnote import footnote_plugin
from mdit_py_plugins.front_matter import front_matter_plugin

from beamcli.errors import InputError
from beamcli.io.documents.document import Passage, warn_of_broken_markup
from beamcli.io.documents.short_links import ShortLinks
from beamcli.io.documents.wrapping import rewrapped

_BLOCK_MARKER = re.compile(r"^(\d+)(?=[.)](\s|$))|^(?=[-+#=]+(\s|$))")  # where a backslash goes
_DIRECTIVE = re.compile(r"\[![A-Za-z]+\]$|:::|(?:!!!|\?\?\?\+?) ")  # opens an alert or container
_FORMULA = r"(?<![\\\d])\$(?=[^\s$])[^$]{1,2000}(?<!\s)\$(?!\d)"
_MOST_LEVELS = 100  # the parser recurses, and skips the rest of the document at its limit


class _Place(NamedTuple):
    line: int  # from 0
    start: int
    end: int


class Markdown:
    patterns = (_FORMULA,)

    def __init__(self, lines: list[str]) -> None:
        self._parser = MarkdownIt("commonmark", {"maxNesting": _MOST_LEVELS})
        self._parser.enable(["table", "strikethrough"])
        self._parser.use(front_matter_plugin).use(footnote_plugin, inline=False, move_to_end=False)
        self._parser.use(dollarmath_plugin, allow_space=False, allow_digits=False)
        self._lines, self._env = lines, dict[str, Any]()
        self._places: list[list[_Place]] = []  # of each passage, which may span several lines
        tokens = self._parser.parse("\n".join(_without_toml(lines)) + "\n", self._env)
        for before, token in pairwise(tokens):
            if token.nesting > 0 and token.level + 1 >= _MOST_LEVELS and token.map:
                raise InputError(
                    "its lists or quotes are nested too deeply; take out some levels",
                    token.map[0] + 1,
                )
            if token.type == "inline" and token.content and token.map:
                self._find(token.content, token.map[0], before.type in ("th_open", "td_open"))
        self._links = ShortLinks(self._parser, self._env)
        self.passages = [
            Passage(places[0].line + 1, self._links.in_full(self._text(places)))
            for places in self._places
        ]

    def filled(self, translations: Sequence[str | None]) -> str:
        lines: list[str | None] = list(self._lines)
        # From the end, so that a cell's new length moves none of those still to come.
        entries = list(zip(self._places, self.passages, translations, strict=True))
        for places, passage, text in reversed(entries):
            if text is None or text == passage.text:
                continue
            text = self._links.shortened(text, self._text(places))
            if self._opens_block(text) and not self._opens_block(passage.text):
                text = _BLOCK_MARKER.sub(r"\1\\", text)
            if self._structure(text) != self._structure(passage.text):
                warn_of_broken_markup(passage)
                continue
            parts = rewrapped(text, len(places))
            ending = self._lines[places[-1].line][places[-1].end :]
            for index, (number, start, end) in enumerate(places):
                line = lines[number] or ""
                rest = line[end:] if len(places) == 1 else ending * (index == len(parts) - 1)
                lines[number] = line[:start] + parts[index] + rest if index < len(parts) else None
        return "".join(f"{line}\n" for line in lines if line is not None)

    def _text(self, places: list[_Place]) -> str:
        return " ".join(self._lines[number][start:end] for number, start, end in places)

    def _find(self, content: str, first: int, is_cell: bool) -> None:
        if is_cell:
            last = self._places[-1][-1] if self._places else None
            text = content.replace("|", "\\|")
            after = last.end if last and last.line == first else 0
            if (start := self._lines[first].find(text, after)) >= 0:
                self._places.append([_Place(first, start, start + len(text))])
            return
        is_new, parts = True, content.split("\n")
        for number, part in enumerate(parts, first):
            is_last = number == first + len(parts) - 1
            has_backslash = not is_last and (len(part) - len(part.rstrip("\\"))) % 2 == 1
            text = (part[:-1] if has_backslash else part).strip()
            if _DIRECTIVE.match(text):
                is_new = True
                continue
            start = self._lines[number].rfind(text)
            self._places += [[]] if is_new else []
            self._places[-1].append(_Place(number, start, start + len(text)))
            is_new = has_backslash or part.endswith("  ")  # a hard line break

    def _opens_block(self, text: str) -> bool:
        """As a German "3. Mai" would open a list."""
        return [token.type for token in self._parser.parse(text)[:1]] != ["paragraph_open"]

    def _structure(self, text: str) -> Counter[object]:
        (inline,) = self._parser.parseInline(text, self._env)
        return Counter(
            (token.type, *token.attrs.values(), token.content if token.type != "image" else "")
            for token in inline.children or ()
            if token.type != "text"
        )


def _without_toml(lines: list[str]) -> list[str]:
    """Hugo's front matter, between lines of +++, becomes blank lines."""
    end = lines.index("+++", 1) + 1 if lines[:1] == ["+++"] and "+++" in lines[1:] else 0
    return [""] * end + lines[end:]
