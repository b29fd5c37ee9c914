"""HTML as a tree whose nodes know their place in the text. End tags are implied as in a browser."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from html.parser import HTMLParser
from itertools import accumulate

from beamcli.errors import InputError

TEXT, COMMENT, INSTRUCTION, OTHER = "#text", "#comment", "#instruction", "#other"


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


VOID = names("area base br col embed frame hr img input link meta param source track wbr")
RAW_TEXT = names("script style textarea title xmp iframe noembed noframes")
_SCOPES = names("table td th caption template object button svg math")
_SECTIONS = names("thead tbody tfoot")
_AFTER_P = names(
    "address article aside blockquote center dd details dialog div dl dt fieldset figcaption "
    "figure footer form h1 h2 h3 h4 h5 h6 header hgroup hr li main menu nav ol p pre search "
    "section summary table ul"
)
# The start tags, the elements that they end, and the elements that they do not look beyond
_IMPLIED_ENDS = [
    (_AFTER_P, names("p"), _SCOPES),
    (names("li"), names("li"), _SCOPES | names("ul ol menu")),
    (names("dt dd"), names("dt dd"), _SCOPES | names("dl")),
    (_SECTIONS | names("tr td th"), names("td th caption colgroup"), names("table")),
    (_SECTIONS | names("tr"), names("tr"), names("table")),
    (_SECTIONS, _SECTIONS, names("table")),
    (names("option optgroup"), names("option"), names("select datalist")),
    (names("optgroup"), names("optgroup"), names("select")),
    (names("rt rp"), names("rt rp"), names("ruby")),
    (names("body"), names("head"), names("")),
]


@dataclass(eq=False, slots=True)
class Node:
    name: str
    line: int
    start: int
    inner_start: int = 0  # where its start tag ends
    inner_end: int = 0  # where its end tag begins
    end: int = 0
    attributes: dict[str, str] = field(default_factory=dict)
    children: list["Node"] = field(default_factory=list)
    is_closed: bool = True  # before the text ends

    @property
    def has_end_tag(self) -> bool:
        return self.inner_end < self.end


def parsed(text: str, is_fragment: bool = False) -> list[Node]:
    """Every node, in the order of the text. The first holds the whole document.

    A fragment may break off anywhere. What is unfinished there is in no node.
    """
    builder = _Builder(text)
    try:
        builder.feed(text)  # `close` would guess at an unfinished tag, in quadratic time
    except AssertionError:
        if not is_fragment:
            problem = "this <![ begins no section that HTML has; write its < as &lt;"
            raise InputError(problem, builder.getpos()[0]) from None
    if not is_fragment:
        builder.check_end(len(text))
    builder.finish()
    return builder.nodes


class _Builder(HTMLParser):
    CDATA_CONTENT_ELEMENTS = tuple(RAW_TEXT)  # type: ignore[misc]

    def __init__(self, text: str) -> None:
        super().__init__()
        self._text = text
        self._line_starts = [0, *accumulate(len(line) + 1 for line in text.split("\n"))]
        self.nodes = [Node("#document", 1, 0)]
        self._open = [self.nodes[0]]
        self._depths = defaultdict[str, list[int]](list)  # of the open elements, by name
        self._unended: Node | None = None  # it ends where the parser is next

    def check_end(self, length: int) -> None:
        if (last := self._open[-1]).name in RAW_TEXT:
            raise InputError(f"this <{last.name}> is never closed; add </{last.name}>", last.line)
        if self._here() < length:
            problem = "this tag or comment is never closed; add its end, or write its < as &lt;"
            raise InputError(problem, self.getpos()[0])

    def finish(self) -> None:
        for node in self._open[1:]:
            node.is_closed = False
        self._close(0)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        node = self._element(tag, attrs)
        if tag not in VOID:
            self._depths[tag].append(len(self._open))
            self._open.append(node)

    def handle_startendtag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._element(tag, attrs)

    def handle_endtag(self, tag: str) -> None:
        if depth := self._deepest([tag]):
            node = self._open[depth]
            self._close(depth)
            self._unended = node
        else:
            self._leaf(OTHER)

    def handle_data(self, data: str) -> None:
        is_bad_tag = re.match("<[A-Za-z]", self._text[(at := self._here()) : at + 2])
        self._leaf(OTHER if is_bad_tag and self._open[-1].name not in RAW_TEXT else TEXT)

    def handle_comment(self, data: str) -> None:
        self._leaf(COMMENT)

    def handle_pi(self, data: str) -> None:
        self._leaf(INSTRUCTION)

    def handle_decl(self, decl: str) -> None:
        self._leaf(OTHER)

    def unknown_decl(self, data: str) -> None:
        self._leaf(OTHER)

    def _element(self, tag: str, attributes: list[tuple[str, str | None]]) -> Node:
        for starts, ended, limits in _IMPLIED_ENDS:
            if tag in starts and (depth := self._deepest(ended)) > self._deepest(limits):
                self._close(depth)
        node = self._leaf(tag)
        node.attributes = {name: value or "" for name, value in reversed(attributes)}
        length = len(self.get_starttag_text() or "")
        node.inner_start = node.inner_end = node.end = node.start + length
        self._unended = None
        return node

    def _leaf(self, name: str) -> Node:
        self._unended = node = Node(name, self.getpos()[0], self._here())
        self._open[-1].children.append(node)
        self.nodes.append(node)
        return node

    def _close(self, depth: int) -> None:
        here = self._here()
        while len(self._open) > depth:
            node = self._open.pop()
            node.inner_end = node.end = here
            del self._depths[node.name][-1:]

    def _deepest(self, wanted: Iterable[str]) -> int:
        return max((self._depths[name][-1] for name in wanted if self._depths[name]), default=0)

    def _here(self) -> int:
        line, column = self.getpos()
        here = self._line_starts[line - 1] + column
        if self._unended:
            self._unended.end, self._unended = here, None
        return here
