"""The parser of Markdown, and where it finds the markup of a paragraph."""

from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from typing import Any, NamedTuple

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from mdit_py_plugins.dollarmath import dollarmath_plugin
from mdit_py_plugins.footnote import footnote_plugin
from mdit_py_plugins.front_matter import front_matter_plugin

from beamcli.errors import InputError
from beamcli.io.documents.html_runs import is_translated
from beamcli.io.documents.html_tree import parsed
from beamcli.io.documents.mdx import MDX, mdx_plugin, proves_mdx

_MOST_LEVELS = 100  # the parser recurses, and skips the rest of the document at its limit


class Piece(NamedTuple):
    """Of inline markup"""

    kind: str  # the type of its token
    start: int
    end: int
    nesting: int = 0  # 1 if it opens a pair, and -1 if it closes one
    label_end: int = 0  # of an image


class Syntax:
    """Of one document, whose definitions decide what is a link."""

    def __init__(self, text: str) -> None:
        self._parser = parser = MarkdownIt("commonmark", {"maxNesting": _MOST_LEVELS})
        parser.enable(["table", "strikethrough"]).use(front_matter_plugin).use(mdx_plugin)
        parser.use(footnote_plugin, inline=False, move_to_end=False)
        parser.use(dollarmath_plugin, allow_space=False, allow_digits=False)
        parser.disable(["inline", "text_join"])  # `pieces` reads a paragraph when it is needed
        rules = parser.inline.ruler
        for name, rule in zip(rules.get_active_rules(), rules.getRules(""), strict=True):
            rules.at(name, partial(_noting, name, rule))
        self._env = dict[str, Any]()
        self.pieces = lru_cache(8)(self._pieces)  # each check of a translation asks again
        self.tokens = parser.parse(text, self._env)
        if any(token.type == MDX and proves_mdx(token.content) for token in self.tokens):
            self._env.clear()
            self.tokens = parser.disable("code").parse(text, self._env)  # MDX indents its text
        for token in self.tokens:
            if token.nesting > 0 and token.level + 1 >= _MOST_LEVELS and token.map:
                problem = "its lists or quotes are nested too deeply; take out some levels"
                raise InputError(problem, token.map[0] + 1)
        self.definitions = [slice(*r["map"]) for r in self._env.get("references", {}).values()]

    def is_paragraph(self, text: str) -> bool:
        """A German "3. Mai" would be a list."""
        return [token.content for token in self._parser.parse(text)[1:2]] == [text.strip()]

    def shown(self, text: str) -> str:
        """Without its markup"""
        kinds = "text", "text_special", "code_inline", "math_inline", MDX
        return "".join(token.content for token in self._inline(text) if token.type in kinds)

    def _pieces(self, text: str) -> list[Piece]:
        found = []
        for token in self._inline(text):
            if token.type != "text" and (piece := token.meta.get("piece")):
                if token.tag == "strong":  # only its inner asterisk has the token
                    start = piece.start - (token.nesting > 0)
                    piece = piece._replace(start=start, end=start + 2)
                if not piece.kind:
                    piece = piece._replace(kind=token.type, nesting=token.nesting)
                found.append(piece)
        return _with_whole_elements(text, found)

    def _inline(self, text: str) -> list[Token]:
        return self._parser.inline.parse(text, self._parser, self._env, [])


def _noting(
    name: str, rule: Callable[[StateInline, bool], bool], state: StateInline, silent: bool
) -> bool:
    """The parser's tokens do not say where they came from."""
    start, count = state.pos, len(state.tokens) + bool(state.pending)
    if not rule(state, silent):
        return False
    end, tokens = state.pos, state.tokens[count:]
    if name in ("emphasis", "strikethrough"):
        for token in tokens:
            token.meta["piece"] = Piece("", start, start := start + len(token.content))
    elif name in ("link", "image") and not silent:
        label_end = state.md.helpers.parseLinkLabel(state, start + (name == "image"))
        if name == "link":
            tokens[0].meta["piece"] = Piece("", start, start + 1)
        first = label_end if name == "link" else start
        tokens[-1].meta["piece"] = Piece("", first, end, 0, label_end)
    elif name == "newline" and not silent:
        while state.src[start - 1 : start] == " ":
            start -= 1
        state.tokens[-1].meta["piece"] = Piece("", start, end)
    elif tokens:
        tokens[-1].meta["piece"] = Piece(name if name == "autolink" else "", start, end)
    return True


def _with_whole_elements(text: str, pieces: Iterable[Piece]) -> list[Piece]:
    """An element that is not translated, such as <kbd>, is one piece with all that it holds."""
    merged: list[Piece] = []
    name, first, depth = "", 0, 0
    for piece in pieces:
        merged.append(piece)
        if piece.kind != "html_inline":
            continue
        tag = text[piece.start : piece.end].lower()
        node = parsed(tag, is_fragment=True)[-1]
        if not depth and not node.is_closed and not is_translated(node, inherited=True):
            name, first, depth = node.name, len(merged) - 1, 1
        elif depth:
            depth += (node.name == name and not node.is_closed) - (tag == f"</{name}>")
            if not depth and not sum(inner.nesting for inner in merged[first:]):
                merged[first:] = [Piece("element", merged[first].start, piece.end)]
    return merged
