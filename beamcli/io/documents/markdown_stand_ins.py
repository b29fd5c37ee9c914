"""Inline Markdown as a passage for the model, and the ways to write its translation.

Most markup stays as it is. Where masking could read it otherwise than CommonMark does, as in
*a **b*** or [a](b(c(d))), it becomes tags that hold it in hexadecimal. They need no table, so
they mean the same in any document.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate, product

from beamcli.io.documents.markdown_syntax import Piece, Syntax
from beamcli.io.documents.mdx import MDX
from beamcli.io.documents.splicing import Edit, spliced
from beamcli.text.masking import mask

FORMULA = r"(?<![\\\d])\$(?=[^\s$])[^$]{1,2000}(?<!\s)\$(?!\d)"
_PATTERNS = [re.compile(FORMULA)]
_HEX = "(?:[0-9a-f]{2})*"
_OPENING = rf'<md md="{_HEX}-{_HEX}">'
_STAND_IN = re.compile(rf'({_OPENING}|</md>|<x md="{_HEX}"></x>|<br md="{_HEX}">)')
_INNER_SPACE = re.compile(rf"((?:{_OPENING})+)(\s+)|(?<!\s)(\s+)((?:</md>)+)")
_LIKE_MARKUP = re.compile(r"[*`\[\]<\\]|~~|(?<![^\W_])_|_(?![^\W_])")
_DELIMITER = re.compile(r"([^\W_]|(?<=\S))([*_~]++)([^\W_]|(?=\S))")
_TAG = re.compile(r"<(/?)([\w.]+).*(?<!/)>", re.S)
_LINE_END = re.compile(r"(?:(?<! ) +)?\n *")


def with_stand_ins(text: str, syntax: Syntax) -> str:
    """On one line."""
    pieces = syntax.pieces(text)
    edits: list[Edit] = []
    pairs: list[tuple[Piece, Piece]] = []
    unclosed: list[Piece] = []
    is_plain = not _LIKE_MARKUP.search(spliced(text, [(p.start, p.end, " ") for p in pieces]))
    for piece in _with_odd_tags_paired(text, pieces):
        raw = text[piece.start : piece.end]
        raw = raw.replace("\n", " ") if piece.kind in ("code_inline", "image") else raw
        if piece.nesting > 0:
            is_plain &= piece.kind == "link_open" or all(p.kind == "link_open" for p in unclosed)
            unclosed.append(piece)
        elif piece.nesting < 0:
            pairs.append((unclosed.pop(), piece))
        elif piece.kind == "hardbreak":
            edits.append((piece.start, piece.end, f'<br md="{raw.encode().hex()}">'))
        elif piece.kind != "softbreak" and ("\n" in raw or len(mask(raw, _PATTERNS).text) > 1):
            edits.append((piece.start, piece.end, f'<x md="{raw.encode().hex()}"></x>'))
        elif piece.kind == "code_inline":
            edits.append((piece.start, piece.end, raw))
    for opening, closing in pairs:
        left, right = text[opening.start : opening.end], text[closing.start : closing.end]
        is_odd = left[0] in "[<" and mask(f"{left}a{right}", _PATTERNS).text != "a"
        if is_odd or not is_plain or re.search(r'"[^"]*\n', right):
            tag = f'<md md="{left.encode().hex()}-{right.encode().hex()}">'
            edits += [(opening.start, opening.end, tag), (closing.start, closing.end, "</md>")]
    return _LINE_END.sub(" ", spliced(text, sorted(edits)))


def _with_odd_tags_paired(text: str, pieces: Sequence[Piece]) -> list[Piece]:
    """Masking pairs only the tags that it can read, and not <Button onClick={() => go()}>."""
    pieces, depth, unclosed = list(pieces), 0, dict[tuple[str, int], int]()
    for at, piece in enumerate(pieces):
        depth += piece.nesting
        if piece.kind != MDX or not (tag := _TAG.fullmatch(text, piece.start, piece.end)):
            continue
        if not tag[1]:
            unclosed[tag[2], depth] = at
        elif (first := unclosed.pop((tag[2], depth), None)) is not None:
            inner = list(accumulate(piece.nesting for piece in pieces[first:at]))
            if (
                min(inner) == inner[-1] == 0
                and "{" in text[pieces[first].start : pieces[first].end]
            ):
                pieces[first] = pieces[first]._replace(nesting=1)
                pieces[at] = piece._replace(nesting=-1)
    return pieces


def drafts(translation: str, source: str, syntax: Syntax) -> Iterator[str]:
    """The plainest first. In its new place, markup may be read as text, and text as markup."""
    parts = _STAND_IN.split(_INNER_SPACE.sub(r"\2\1\4\3", translation))
    for alternates, escapes in product([False, True], repeat=2):
        text = _decoded(parts, alternates, partial(_escaped, source, syntax) if escapes else str)
        yield text
        yield _flanked(text, syntax)


def _decoded(parts: Sequence[str], alternates: bool, written: Callable[[str], str]) -> str:
    """If it `alternates`, an emphasis inside or beside another has the other character."""
    text, closings = "", list[str]()
    for index, part in enumerate(parts):
        if index % 2 == 0 or (part == "</md>" and not closings):
            text += written(part)
        elif part == "</md>":
            text += closings.pop()
        else:
            codes = part.split('"')[1].split("-")
            left, *right = (bytes.fromhex(code).decode(errors="replace") for code in codes)
            if alternates and right and left[:1] in "*_":
                outer = [closing for closing in closings if closing[:1] in "*_"]
                is_taken = text.endswith("*") or (outer and "*" in outer[-1])
                left = right[0] = ("_" if is_taken else "*") * len(left)
            text += left
            closings += right
    return text


def _escaped(source: str, syntax: Syntax, text: str) -> str:
    whole = [p for p in syntax.pieces(text) if not p.nesting and text[p.start : p.end] in source]
    marks = _free(re.compile(r"[*_`~\[\]<\\]|!$"), text, whole)
    return spliced(text, [(*mark.span(), f"\\{mark[0]}") for mark in marks])


def _flanked(text: str, syntax: Syntax) -> str:
    """A letter beside it can keep an asterisk from being markup, and the letter's entity cannot."""

    def entity(letter: str) -> str:
        return letter and f"&#{ord(letter)};"

    runs = _free(_DELIMITER, text, syntax.pieces(text))
    return spliced(text, [(*run.span(), entity(run[1]) + run[2] + entity(run[3])) for run in runs])


def _free(pattern: re.Pattern[str], text: str, pieces: Sequence[Piece]) -> Iterator[re.Match[str]]:
    hidden = [(piece.start, piece.end, "." * (piece.end - piece.start)) for piece in pieces]
    return pattern.finditer(spliced(text, hidden))
