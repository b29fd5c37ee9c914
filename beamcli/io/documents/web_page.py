"""HTML. The translations are spliced into the file's own text, so nothing else is reformatted."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import partial
from html import escape
from typing import NamedTuple

from beamcli.io.documents.document import Passage, warn_of_broken_markup
from beamcli.io.documents.html_passages import InlineText, readable, without_margins, written
from beamcli.io.documents.html_runs import Role, Runs
from beamcli.io.documents.html_tree import INSTRUCTION, Node, names, parsed
from beamcli.io.documents.splicing import Edit, spliced
from beamcli.text.masking import LETTER

_TRANSLATED_ATTRIBUTES = names("alt title placeholder aria-label")
_ATTRIBUTE = re.compile(r"""([^\s/>=]+)(?:\s*=\s*(?:(["'])(.*?)\2|([^\s>]*)))?""", re.S)
_ENCODING = re.compile(r"""(?i)\b(?:charset|encoding)\s*=\s*["']?\s*(?!utf-8\b)([\w.:-]+)""")

_MOST_OPEN = 20


class _Value(NamedTuple):
    """Of an attribute"""

    line: int
    text: str
    start: int
    end: int
    quote: str  # empty if it has none
    key: str  # of its element

    def as_html(self, translation: str) -> str:
        quote = self.quote or '"'
        html = written(translation).replace(quote, escape(quote))
        return html if self.quote else f'"{html}"'


class WebPage:
    patterns = (r"&lt;[^\s&<>]{1,200}&gt;|&amp;#?\w+;",)  # a tag or entity that is shown as text

    def __init__(
        self, lines: list[str], is_fragment: bool = False, foreign: re.Pattern[str] | None = None
    ) -> None:
        """A fragment is HTML inside Markdown. `foreign` finds tags of another language."""
        self._html = html = "".join(f"{line}\n" for line in lines)
        self._is_fragment = is_fragment
        nodes = parsed(foreign.sub(_as_instruction, html) if foreign else html, is_fragment)
        runs = Runs(html, nodes, is_fragment)
        self._roles = runs.roles
        unclosed = [node for node in nodes if not node.is_closed and node not in runs.translated]
        self.left_open = "".join(f'<{node.name} translate="no">' for node in unclosed[:_MOST_OPEN])
        self._encodings = [edit for node in nodes for edit in self._encoding_of(node)]
        texts = [InlineText(html, run, runs.roles, self._key) for run in runs]
        self._sources = _in_order(texts, [v for n in runs.translated for v in self._values_of(n)])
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
        page = partial(spliced, self._html, sorted(in_tags))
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

    def _key(self, node: Node) -> str:
        """Markdown's anchors change with its headings."""
        kept = [
            (name, "#" if self._is_fragment and value.startswith("#") else value)
            for name, value in node.attributes.items()
            if name not in _TRANSLATED_ATTRIBUTES
        ]
        is_name = self._roles[node] is Role.NAME
        code = re.sub("<[^<>]*>", "", self._html[node.start : node.end]) if is_name else ""
        return f"{node.name} {kept} {code}"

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
                    yield _Value(line, text, start, end, found[2] or "", self._key(node))

    def _encoding_of(self, node: Node) -> Iterator[Edit]:
        is_type = node.attributes.get("http-equiv", "").lower() == "content-type"
        is_meta = node.name == "meta" and (is_type or "charset" in node.attributes)
        if is_meta or (node.name == INSTRUCTION and self._html.startswith("<?xml ", node.start)):
            for found in _ENCODING.finditer(self._html, node.start, node.end):
                yield found.start(1), found.end(1), "utf-8"


def _in_order(texts: list[InlineText], values: list[_Value]) -> list[InlineText | _Value]:
    """The attributes inside a text follow it, in an order that its translation does not change."""
    texts = sorted(texts, key=lambda text: text.start)

    def place(source: InlineText | _Value) -> tuple[int, str, int]:
        index = bisect_right(texts, source.start, key=lambda text: text.start) - 1
        if isinstance(source, _Value) and index >= 0 and source.start < texts[index].end:
            return texts[index].start, source.key, source.start
        return source.start, "", 0

    return sorted([*texts, *values], key=place)


def _as_instruction(tag: re.Match[str]) -> str:
    """Of the same length and lines, and kept whole."""
    return "<?" + re.sub(".", " ", tag[0][2:-1]) + ">" if len(tag[0]) > 2 else tag[0]
