"""HTML. The translations are spliced into the file's own text, so nothing else is reformatted."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import partial
from html import escape
from typing import NamedTuple

from beamcli.io.documents.document import Passage, warn_of_broken_markup
from beamcli.io.documents.html_passages import InlineText, readable, without_margins, written
from beamcli.io.documents.html_runs import Runs
from beamcli.io.documents.html_tree import INSTRUCTION, Node, names, parsed
from beamcli.text.masking import LETTER

_TRANSLATED_ATTRIBUTES = names("alt title placeholder aria-label")
_ATTRIBUTE = re.compile(r"""([^\s/>=]+)(?:\s*=\s*(?:(["'])(.*?)\2|([^\s>]*)))?""", re.S)
_ENCODING = re.compile(r"""(?i)\b(?:charset|encoding)\s*=\s*["']?\s*(?!utf-8\b)([\w.:-]+)""")

_Edit = tuple[int, int, str]  # a span of the page, and what takes its place


class _Value(NamedTuple):
    """Of an attribute"""

    line: int
    text: str
    start: int
    end: int
    quote: str  # empty if it has none

    def as_html(self, translation: str) -> str:
        quote = self.quote or '"'
        html = written(translation).replace(quote, escape(quote))
        return html if self.quote else f'"{html}"'


class WebPage:
    patterns = (r"&lt;[^\s&<>]{1,200}&gt;|&amp;#?\w+;",)  # a tag or entity that is shown as text

    def __init__(self, lines: list[str]) -> None:
        self._html = html = "".join(f"{line}\n" for line in lines)
        nodes = parsed(html)
        runs = Runs(html, nodes)
        self._encodings = [edit for node in nodes for edit in self._encoding_of(node)]
        self._sources: list[InlineText | _Value] = [InlineText(html, r, runs.roles) for r in runs]
        self._sources += (value for node in runs.translated for value in self._values_of(node))
        self._sources.sort(key=lambda source: (source.start, source.end))
        self.passages = [Passage(source.line, source.text) for source in self._sources]

    def filled(self, translations: Sequence[str | None]) -> str:
        changed = [
            (source, passage, text)
            for source, passage, text in zip(
                self._sources, self.passages, translations, strict=True
            )
            if text is not None and text != passage.text
        ]
        in_tags = self._encodings + [
            (value.start, value.end, value.as_html(text))
            for value, _, text in changed
            if isinstance(value, _Value)
        ]
        page = partial(_spliced, self._html, sorted(in_tags))
        parts, taken = [], 0
        for source, passage, text in changed:
            if isinstance(source, _Value):
                continue
            if (html := source.as_html(text, page)) is None:
                warn_of_broken_markup(passage)
            else:
                parts += [page(taken, source.start), html]
                taken = source.end
        return "".join(parts) + page(taken, len(self._html))

    def _values_of(self, node: Node) -> Iterator[_Value]:
        if node.name == "link" or _TRANSLATED_ATTRIBUTES.isdisjoint(node.attributes):
            return  # a link's title names a set of style sheets
        for found in _ATTRIBUTE.finditer(self._html, node.start, node.inner_start):
            if found[1].lower() in _TRANSLATED_ATTRIBUTES and (found[3] or found[4]):
                start, end = (
                    without_margins(self._html, *found.span(3)) if found[2] else found.span(4)
                )
                if LETTER.search(text := readable(self._html[start:end])):
                    line = node.line + self._html.count("\n", node.start, start)
                    yield _Value(line, text, start, end, found[2] or "")

    def _encoding_of(self, node: Node) -> Iterator[_Edit]:
        is_type = node.attributes.get("http-equiv", "").lower() == "content-type"
        is_meta = node.name == "meta" and (is_type or "charset" in node.attributes)
        if is_meta or (node.name == INSTRUCTION and self._html.startswith("<?xml ", node.start)):
            for found in _ENCODING.finditer(self._html, node.start, node.end):
                yield found.start(1), found.end(1), "utf-8"


def _spliced(html: str, edits: Sequence[_Edit], start: int, end: int) -> str:
    parts = []
    for first, last, text in edits[bisect_left(edits, (start,)) : bisect_left(edits, (end,))]:
        parts += [html[start:first], text]
        start = last
    return "".join(parts) + html[start:end]
