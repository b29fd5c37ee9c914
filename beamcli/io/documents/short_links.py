"""Markdown links such as [guide] and [guide][], whose text is also the label of their target."""

import re
from collections.abc import Iterator

from beamcli.io.documents.markdown_syntax import Syntax
from beamcli.io.documents.splicing import Edit, spliced


def in_full(text: str, syntax: Syntax) -> str:
    """As [guide][guide], whose first half may be translated."""
    return spliced(text, sorted(_lengthened(text, syntax)))


def shortened(translation: str, source: str, syntax: Syntax) -> str:
    """A link whose text is unchanged gets its short form back, where that means the same."""
    short = {full: source[start:end] for start, end, full in _lengthened(source, syntax)}
    if not short:
        return translation
    unchanged = rf"(?<!\])(?:{'|'.join(map(re.escape, short))})(?![(\[:])"
    return re.sub(unchanged, lambda found: short[found[0]], translation)


def _lengthened(text: str, syntax: Syntax) -> Iterator[Edit]:
    start = 0
    for piece in syntax.pieces(text) if "[" in text else ():
        start = piece.start if piece.kind == "link_open" else start
        if piece.label_end and text[piece.label_end : piece.end] in ("]", "][]"):
            first = piece.start if piece.kind == "image" else start
            short = text[first : piece.label_end + 1]
            yield first, piece.end, short + short.removeprefix("!")
