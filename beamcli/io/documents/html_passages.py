"""A stretch of HTML as a passage for the model, and its translation as HTML again.

In a passage, a tag's attributes give way to a number, as in <a id="1">, and all that is kept whole
is <x id="2"></x>. So nothing in them can be misread or translated. The numbers do not depend on
the order of the words, so a translated page has the same ones when it is read again.
"""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from html import escape, unescape

from beamcli.io.documents.html_runs import Role
from beamcli.io.documents.html_tree import TEXT, VOID, Node
from beamcli.text.sentences import Span

_STAND_IN = re.compile(r'(<x id="\d+"></x>|</?[a-z][a-z0-9-]*(?: id="\d+")?>)')
_SPACE = re.compile(r"[ \t\n\r\f]+")
_MARGIN = re.compile(r"(?i)(?:\s|&nbsp;|&#160;|&#xa0;)+")
_WHOLE = Role.NAME, Role.OBJECT


def readable(html: str) -> str:
    """Text with its entities as characters, but for those that would then look like markup."""
    text = _SPACE.sub(" ", unescape(html)).replace("\xad", "")  # a soft hyphen splits a word
    return re.sub(r"&(?=#?\w+;)|[<>]", lambda found: escape(found[0]), text)


def written(text: str) -> str:
    """The reverse of `readable`."""
    plain = re.sub("&(?:lt|gt|amp);", lambda found: unescape(found[0]), text)
    return escape(plain, quote=False).replace("\xa0", "&nbsp;")


def without_margins(html: str, start: int, end: int) -> Span:
    margins = [margin.span() for margin in _MARGIN.finditer(html, start, end)]
    first = margins[0][1] if margins and margins[0][0] == start else start
    last = margins[-1][0] if margins and margins[-1][1] == end else end
    return first, max(first, last)


class InlineText:
    """The text of a row of nodes, with stand-ins for their tags."""

    def __init__(
        self, html: str, run: list[Node], roles: Mapping[Node, Role], key: Callable[[Node], str]
    ) -> None:
        """`key` tells nodes apart by what no translation changes."""
        self._html, self._roles = html, roles
        numbered = (n for n in self._nodes(run) if n.attributes or roles[n] in _WHOLE)
        self._numbers = {node: at for at, node in enumerate(sorted(numbered, key=key), 1)}
        self.start, self.end = without_margins(html, run[0].start, run[-1].end)
        self.line = run[0].line + html.count("\n", run[0].start, self.start)
        self._tags: list[tuple[str, list[Span]]] = []  # each stand-in, and what it stands for
        self._unseen: list[Span] = []  # a comment waits for the next tag, so as to split nothing
        self.text = _SPACE.sub(" ", "".join(self._parts(run)))

    def as_html(self, translation: str, source: Callable[[int, int], str]) -> str | None:
        """None if a tag is missing or has another parent. `source` gives a span of the page."""
        unused = defaultdict[str, deque[list[Span]]](deque)
        for stand_in, spans in self._tags:
            unused[stand_in].append(spans)
        parts, used = [], []
        for part in _STAND_IN.split(translation):
            if unused.get(part):
                used.append(part)
                parts += [source(*span) for span in unused[part].popleft()]
            else:
                parts.append(written(part))
        if _nesting(used) != _nesting(stand_in for stand_in, _ in self._tags):
            return None
        return "".join([*parts, *(source(*span) for span in self._unseen)])

    def _nodes(self, nodes: list[Node]) -> Iterator[Node]:
        for node in nodes:
            yield node
            if self._roles[node] is Role.PAIR:
                yield from self._nodes(node.children)

    def _parts(self, nodes: list[Node]) -> Iterator[str]:
        for node in nodes:
            number = f' id="{self._numbers.get(node)}"'
            opening = f"<{node.name}{number if node.attributes else ''}>"
            if node.name == TEXT:
                yield readable(self._html[max(node.start, self.start) : min(node.end, self.end)])
            elif self._roles[node] is Role.UNSEEN:
                self._unseen.append((node.start, node.end))
            elif self._roles[node] is Role.PAIR:
                yield self._tag(opening, node.start, node.inner_start)
                yield from self._parts(node.children)
                yield self._tag(f"</{node.name}>", node.inner_end, node.end)
            else:
                whole = opening if node.name in VOID else f"<x{number}></x>"
                yield self._tag(whole, node.start, node.end)

    def _tag(self, stand_in: str, start: int, end: int) -> str:
        self._tags.append((stand_in, [*self._unseen, (start, end)]))
        self._unseen = []
        return stand_in


def _nesting(stand_ins: Iterable[str]) -> Counter[tuple[str, ...]]:
    """Each with the tags that are open around it. Siblings may change places, as words do."""
    paths, unclosed = Counter[tuple[str, ...]](), list[str]()
    for stand_in in stand_ins:
        paths[*unclosed, stand_in] += 1
        if stand_in.startswith("</"):
            del unclosed[-1:]
        elif not stand_in.endswith("</x>") and stand_in[1:-1].split()[0] not in VOID:
            unclosed.append(stand_in)
    return paths
