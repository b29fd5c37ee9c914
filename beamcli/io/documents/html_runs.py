"""Which parts of an HTML tree are translated, and which of them are read together."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from html import unescape
from itertools import groupby

from beamcli.io.documents.html_tree import COMMENT, INSTRUCTION, RAW_TEXT, TEXT, Node, names
from beamcli.text.masking import LETTER

_CODE = names("code kbd samp math")
_NEVER = _CODE | names("pre svg") | RAW_TEXT - {"title"}
_CONTROLS = names("a button label")
_INLINE = _CONTROLS | names(
    "abbr acronym b bdi bdo big cite data del dfn em font i ins mark nobr output picture q s small "
    "span strike strong sub sup time tt u var"
)
_OBJECTS = names("br img input script source style svg textarea")
_CUSTOM = re.compile(r"[a-z][a-z0-9]*-[a-z0-9-]*")
_MOST_NESTED = 20  # inline elements; those around more count as blocks


class Role(Enum):
    BLOCK = auto()  # no sentence runs into it or out of it
    WORDS = auto()  # text with a letter
    FILLER = auto()  # text without one
    PAIR = auto()  # an inline element with words
    NAME = auto()  # is kept whole, and is a word of its sentence, as code is
    OBJECT = auto()  # is kept whole, and is in a sentence only if that goes on after it
    UNSEEN = auto()  # a comment


class Runs:
    def __init__(self, text: str, nodes: list[Node], is_fragment: bool = False) -> None:
        self._text, self._root = text, nodes[0]
        # In Markdown, the first tag is what makes a block HTML, so it must not move.
        self._fixed = nodes[1:2] if is_fragment else []
        self.translated, reached = {self._root}, [self._root]
        for parent in reached:  # it grows, and a parent comes before its children
            for node in parent.children:
                if is_translated(node, parent in self.translated):
                    self.translated.add(node)
                if node.name not in _NEVER:
                    reached.append(node)
        self.roles, self._heights = dict[Node, Role](), dict[Node, int]()
        for node in reversed(nodes):
            self._heights[node] = 1 + max((self._heights[c] for c in node.children), default=0)
            self.roles[node] = self._role(node)

    def __iter__(self) -> Iterator[list[Node]]:
        """Each is a row of siblings, and one passage. They come in no particular order."""
        parents = [self._root]
        for parent in parents:
            for is_border, group in groupby(parent.children, self._is_border):
                siblings, is_read = list(group), parent in self.translated and not is_border
                if is_read and self._is_one_text(run := self._trimmed(siblings)):
                    yield run
                else:
                    parents += (node for node in siblings if node.name not in _NEVER)

    def _role(self, node: Node) -> Role:
        if node.name == TEXT:
            has_letter = LETTER.search(unescape(self._text[node.start : node.end]))
            return Role.WORDS if has_letter and node in self.translated else Role.FILLER
        if node in self._fixed:
            return Role.BLOCK
        if node.name in (COMMENT, "wbr"):
            return Role.UNSEEN
        if node.name in _OBJECTS:
            return Role.OBJECT
        if node.name in _CODE or node.name == INSTRUCTION:
            return Role.NAME
        inner = {self.roles[child] for child in node.children}
        is_inline = (node.name in _INLINE or _CUSTOM.fullmatch(node.name)) and node.has_end_tag
        if not is_inline or Role.BLOCK in inner or self._heights[node] > _MOST_NESTED:
            return Role.BLOCK
        if inner & {Role.WORDS, Role.PAIR}:
            return Role.PAIR if node in self.translated else Role.BLOCK
        return (
            Role.NAME if Role.NAME in inner or any(map(self._shows, node.children)) else Role.OBJECT
        )

    def _shows(self, node: Node) -> bool:
        return node.name == TEXT and bool(unescape(self._text[node.start : node.end]).strip())

    def _is_border(self, node: Node) -> bool:
        return self.roles[node] is Role.BLOCK or node.name == "br"

    def _trimmed(self, run: list[Node]) -> list[Node]:
        places = [
            place
            for place, node in enumerate(run)
            if self.roles[node] in (Role.PAIR, Role.NAME) or self._shows(node)
        ]
        return run[places[0] : places[-1] + 1] if places else []

    def _is_one_text(self, run: list[Node]) -> bool:
        """A row of links with no word between them, as in a menu, is not."""
        if any(self.roles[node] is Role.WORDS for node in run):
            return True
        pairs = [node for node in run if self.roles[node] is Role.PAIR]
        is_menu = all(node.name in _CONTROLS or node.name not in _INLINE for node in pairs)
        return not is_menu and any(node.name == TEXT for node in run)


def is_translated(node: Node, inherited: bool) -> bool:
    """For the text and the attributes of a node. A text area's placeholder is no code."""
    if node.name in _NEVER - {"textarea"}:
        return False
    if "notranslate" in node.attributes.get("class", "").split():
        return False
    wish = node.attributes.get("translate", "inherit").strip().lower()
    return {"yes": True, "": True, "no": False}.get(wish, inherited)
