"""Markdown, as CommonMark with tables, strikethrough, footnotes, formulas, front matter and MDX.

The parser only finds the text. The translation is spliced into the file's own lines, so that
nothing else is reformatted.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

from markdown_it.token import Token

from beamcli.io.documents.anchors import anchors_in, relinked, slugs
from beamcli.io.documents.markdown_blocks import Block, Definition, Html, Place, Prose
from beamcli.io.documents.markdown_stand_ins import FORMULA
from beamcli.io.documents.markdown_syntax import Syntax
from beamcli.io.documents.splicing import Edit, spliced
from beamcli.io.documents.web_page import WebPage
from beamcli.text.sentences import trimmed

# A line that opens an alert or a container
_DIRECTIVE = re.compile(r"^[ \t]*(?:\[![A-Za-z]+\] *$|:::.*|(?:!!!|\?\?\?\+?) .*)", re.M)
_LINE = re.compile(r"\S.*")
_HEADING_ID = re.compile(r"(?<!\s)\s*\\?\{[:/* ]*[#.][^{}]*\}$")  # as {#usage}
_ID = re.compile(r"""(?:\{[:/* ]*#|\s(?:id|name)=["']?)([\w-]+)""")


class Markdown:
    patterns = (FORMULA, *WebPage.patterns)

    def __init__(self, lines: list[str]) -> None:
        self._lines, self._text = lines, "".join(f"{line}\n" for line in lines)
        self._starts = [0, *accumulate(len(line) + 1 for line in lines)]
        self._syntax = Syntax("\n".join(_without_toml(lines)) + "\n")
        self._blocks: list[Block] = [Definition(lines, span) for span in self._syntax.definitions]
        self._ids = set[str]()  # which their author gave, and no translation changes
        within = ""  # the start tags of an element that is not translated, and is still open
        for before, token in pairwise([Token("", "", 0), *self._syntax.tokens]):
            if token.type == "html_block" and token.map:
                self._blocks.append(block := self._html(token.content, token.map[0], within))
                within = block.page.left_open
            elif token.type == "inline" and token.content and token.map and not within:
                tag = "#" if before.markup.startswith("#") else before.tag
                find = self._cell if tag in ("th", "td") else self._paragraphs
                self._blocks += find(token.content, token.map[0], tag)
            if token.type in ("html_block", "inline"):
                self._ids.update(_ID.findall(re.sub("`[^`]*`", "", token.content)))
        self.passages = [passage for block in self._blocks for passage in block.passages]

    def filled(self, translations: Sequence[str | None]) -> str:
        remaining = iter(translations)
        texts = [block.filled(remaining) for block in self._blocks]
        old, new = self._slugs([block.source for block in self._blocks]), self._slugs(texts)
        renamed = {a: b for a, b in zip(old, new, strict=False) if a != b and a not in self._ids}
        edits = []
        for block, text in zip(self._blocks, texts, strict=True):
            # An anchor that the source lacks is from an earlier translation, and is right already.
            ours = anchors_in(block.source, block.links(block.source)).values()
            if wanted := {anchor: renamed[anchor] for anchor in ours if renamed.get(anchor)}:
                text = relinked(text, anchors_in(text, block.links(text)), wanted)
            if text != block.source:
                edits.append(self._edit(block.places, text))
        return spliced(self._text, sorted(edits))

    def _slugs(self, texts: Sequence[str]) -> Iterator[str]:
        pairs = zip(self._blocks, texts, strict=True)
        return slugs(heading for block, text in pairs for heading in block.headings(text))

    def _edit(self, places: Sequence[Place], text: str) -> Edit:
        """Further lines get the widest margin, which has the marks of all quotes around them."""
        margins = [self._lines[place.line][: place.start] for place in places]
        margin = max(margins[1:], key=len, default=re.sub(r"[^\s>]", " ", margins[0]))
        first, last = places[0], places[-1]
        text = text.replace("\n", f"\n{margin}")
        return self._starts[first.line] + first.start, self._starts[last.line] + last.end, text

    def _html(self, content: str, first: int, within: str) -> Html:
        places = []
        for number, part in enumerate(content.removesuffix("\n").split("\n"), first):
            line = self._lines[number]
            part = part if line.endswith(part) else part.lstrip(" ")  # a tab became spaces
            places.append(Place(number, len(line) - len(part), len(line)))
        source = "\n".join(self._lines[at][start:] for at, start, _ in places)
        return Html(source, places, within)

    def _cell(self, content: str, number: int, tag: str) -> list[Prose]:
        last = self._blocks[-1].places[-1] if self._blocks else None
        text = content.replace("|", "\\|")
        start = self._lines[number].find(text, last.end if last and last.line == number else 0)
        place = Place(number, start, start + len(text))
        return [Prose(text, [place], self._syntax, tag)] if start >= 0 else []

    def _paragraphs(self, content: str, first: int, tag: str) -> Iterator[Prose]:
        """A hard line break ends one, unless it is inside a link or an emphasis."""
        cuts, depth = [found.span() for found in _DIRECTIVE.finditer(content)], 0
        for piece in self._syntax.pieces(content) if "\n" in content else ():
            depth += piece.nesting
            if piece.kind == "hardbreak" and not depth:
                cuts.append((piece.start, piece.end))
        if tag[0] in "#h" and (found := _HEADING_ID.search(content)):
            cuts.append(found.span())
        ends = []  # where each line of the content ends in the file's line
        for number, part in enumerate(parts := content.split("\n"), first):
            ends.append(self._lines[number].rfind(part.lstrip()) + len(part.lstrip()))
        starts = [0, *accumulate(len(part) + 1 for part in parts)]
        for (_, low), (high, _) in pairwise([(0, 0), *sorted(cuts), (len(content), 0)]):
            places = []
            for line in _LINE.finditer(content, *trimmed(content, low, max(low, high))):
                index = bisect_right(starts, line.start()) - 1
                shift = ends[index] - starts[index + 1] + 1
                places.append(Place(first + index, line.start() + shift, line.end() + shift))
            if places:
                source = "\n".join(self._lines[at][start:end] for at, start, end in places)
                yield Prose(source, places, self._syntax, tag)


def _without_toml(lines: list[str]) -> list[str]:
    """Hugo's front matter, between lines of +++, becomes blank lines."""
    end = lines.index("+++", 1) + 1 if lines[:1] == ["+++"] and "+++" in lines[1:] else 0
    return [""] * end + lines[end:]
