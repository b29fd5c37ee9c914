"""The anchors that GitHub gives to headings, and the links that lead to them."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from html import unescape
from urllib.parse import quote, unquote

from beamcli.io.documents.splicing import spliced
from beamcli.text.sentences import Span

# In a link, a definition or a tag
ANCHOR = re.compile(r"""(?:^\]\(\s*<?|\]:[\s>]*<?|(?i:\shref)\s*=\s*["']?)#([^\s"'<>)]+)""")
_KEPT = "L", "M", "Nd", "Nl", "Pc"  # categories of characters


def slugs(headings: Iterable[str]) -> Iterator[str]:
    """A second "Usage" is usage-1."""
    repeats: dict[str, int] = {}
    for heading in headings:
        kept = (
            c for c in heading.lower() if c in "- " or unicodedata.category(c).startswith(_KEPT)
        )
        slug = first = "".join(kept).replace(" ", "-")
        while slug in repeats:
            repeats[first] += 1
            slug = f"{first}-{repeats[first]}"
        repeats[slug] = 0
        yield slug


def anchors_in(text: str, spans: Iterable[Span]) -> dict[Span, str]:
    """Each span is a tag, a definition or the second half of a link."""
    return {
        (start + found.start(1), start + found.end(1)): unquote(unescape(found[1])).lower()
        for start, end in spans
        if (found := ANCHOR.search(text[start:end]))
    }


def relinked(text: str, anchors: Mapping[Span, str], renamed: Mapping[str, str]) -> str:
    edits = [
        (start, end, quote(renamed[anchor]) if "%" in text[start:end] else renamed[anchor])
        for (start, end), anchor in anchors.items()
        if anchor in renamed
    ]
    return spliced(text, edits)
