"""Markdown links such as [guide] and [guide][], whose text is also the label of their target."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline, image, link


class _Link(NamedTuple):
    start: int
    end: int
    full: str  # as [guide][guide], whose first half may be translated


class ShortLinks:
    """The parser finds them, so code spans and the matching of labels follow CommonMark."""

    def __init__(self, parser: MarkdownIt, env: dict[str, Any]) -> None:
        self._parser, self._env = parser, env
        for rule in (link, image):  # its tokens do not say where they came from
            parser.inline.ruler.at(rule.__name__, partial(_noting, rule))

    def in_full(self, text: str) -> str:
        parts, taken = [], 0
        for start, end, full in self._found(text):
            parts += [text[taken:start], full]
            taken = end
        return "".join(parts) + text[taken:]

    def shortened(self, translation: str, source: str) -> str:
        """A link whose text is unchanged gets its short form back, where that means the same."""
        short = {full: source[start:end] for start, end, full in self._found(source)}
        if not short:
            return translation
        unchanged = rf"(?<!\])(?:{'|'.join(map(re.escape, short))})(?![(\[:])"
        return re.sub(unchanged, lambda found: short[found[0]], translation)

    def _found(self, text: str) -> list[_Link]:
        links: list[_Link] = []
        if "references" in self._env and "[" in text:
            self._parser.parseInline(text, self._env | {"short_links": {text: links}})
        return sorted(links)


def _noting(rule: Callable[[StateInline, bool], bool], state: StateInline, silent: bool) -> bool:
    start = state.pos
    if not rule(state, silent):
        return False
    links = state.env.get("short_links", {}).get(state.src)  # an image's text has its own `src`
    if links is not None and not silent:
        opening = state.src.index("[", start)
        closing = state.md.helpers.parseLinkLabel(state, opening) + 1
        if state.src[closing : state.pos] in ("", "[]"):
            full = state.src[start:closing] + state.src[opening:closing]
            links.append(_Link(start, state.pos, full))
    return True
