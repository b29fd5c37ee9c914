"""The parts of a Markdown file that a translation changes. Each is a text with a place."""

import re
from collections.abc import Iterator
from html import unescape
from typing import NamedTuple

from beamcli.io.documents.document import Passage
from beamcli.io.documents.html_tree import TEXT, names, parsed
from beamcli.io.documents.markdown_inline import Inline
from beamcli.io.documents.markdown_syntax import Syntax
from beamcli.io.documents.mdx import JSX
from beamcli.io.documents.web_page import WebPage
from beamcli.text.sentences import Span

_HEADINGS = names("h1 h2 h3 h4 h5 h6")


class Place(NamedTuple):
    line: int  # from 0
    start: int
    end: int


class Block:
    source: str
    places: list[Place]  # one for each line of the source
    passages: list[Passage]

    def filled(self, translations: Iterator[str | None]) -> str:
        """Takes one for each of its passages."""
        return self.source

    def headings(self, text: str) -> list[str]:
        """Of its source or its translation, without their markup."""
        return []

    def links(self, text: str) -> list[Span]:
        """Where the target of a link may be."""
        return [(0, len(text))]


class Prose(Inline, Block):
    def __init__(self, source: str, places: list[Place], syntax: Syntax, tag: str) -> None:
        """`tag` is that of its block, as h1 or td, and # for a heading that begins so."""
        super().__init__(source, places[0].line + 1, syntax, is_paragraph=tag[0] in "ph")
        self.places, self._tag = places, tag

    def filled(self, translations: Iterator[str | None]) -> str:
        text = super().filled(translations)
        if self._tag == "#" and text != self.source:
            text = re.sub(r"(?<!\S)#+$", r"\\\g<0>", text)  # it would be read as a closing mark
        return text if self._tag[0] in "ph" else text.replace("\n", " ")

    def headings(self, text: str) -> list[str]:
        return [self._syntax.shown(text)] if self._tag[0] in "#h" else []

    def links(self, text: str) -> list[Span]:
        pieces = self._syntax.pieces(text) if "#" in text else []
        return [(p.start, p.end) for p in pieces if p.kind in ("link_close", "html_inline")]


class Html(Block):
    def __init__(self, source: str, places: list[Place], within: str) -> None:
        """`within` has the start tags that earlier blocks left open."""
        self.source, self.places, self._within = source, places, within
        lines = (within + source).split("\n")
        self.page = WebPage(lines, is_fragment=True, foreign=JSX)
        # The block's own line is the only one that its translation is sure to have.
        self.passages = [p._replace(line=places[0].line + 1) for p in self.page.passages]

    def filled(self, translations: Iterator[str | None]) -> str:
        return self.page.filled([next(translations) for _ in self.passages])[len(self._within) : -1]

    def headings(self, text: str) -> list[str]:
        nodes = parsed(text, is_fragment=True)
        texts = [node for node in nodes if node.name == TEXT]
        return [
            unescape("".join(text[t.start : t.end] for t in texts if n.start < t.start < n.end))
            for n in nodes
            if n.name in _HEADINGS
        ]

    def links(self, text: str) -> list[Span]:
        nodes = parsed(text, is_fragment=True)
        return [(node.start, node.inner_start) for node in nodes if "href" in node.attributes]


class Definition(Block):
    """Of a link's label"""

    def __init__(self, lines: list[str], span: slice) -> None:
        self.source, self.passages = "\n".join(lines[span]), list[Passage]()
        self.places = [Place(at, 0, len(line)) for at, line in enumerate(lines[span], span.start)]
