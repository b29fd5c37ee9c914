"""The text of a Markdown paragraph, heading or cell, and the descriptions of its images."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Self

from beamcli.io.documents.anchors import ANCHOR
from beamcli.io.documents.document import Passage, warn_of_broken_markup
from beamcli.io.documents.markdown_stand_ins import drafts, with_stand_ins
from beamcli.io.documents.markdown_syntax import Piece, Syntax
from beamcli.io.documents.short_links import in_full, shortened
from beamcli.io.documents.splicing import spliced
from beamcli.io.documents.web_page import WebPage
from beamcli.io.documents.wrapping import rewrapped

_BLOCK_MARKER = re.compile(r"^(\d+(?=[.)](?:\s|$))|(?=[-+#=>]|\*(?:\s|$)))", re.M)  # for a \
_NO_WIDTH = "&#8203;"  # before a tag that would open a block


class _Read(str):
    """A passage that knows how it was written, so that a correction can be passed on untouched."""

    written: str

    def of(self, written: str) -> Self:
        self.written = written
        return self


class Inline:
    def __init__(
        self, source: str, line: int, syntax: Syntax, is_paragraph: bool, has_images: bool = True
    ) -> None:
        self.source, self._syntax = source, syntax
        self._is_paragraph = is_paragraph and syntax.is_paragraph(source.replace("\n", " "))
        self._full = in_full(source, syntax)
        self._inner: list[Inline | WebPage] = []
        self.passages = [Passage(line, _Read(with_stand_ins(self._full, syntax)).of(source))]
        for start, end, is_tag in self._slots(self._full) if has_images else ():
            text = self._full[start:end]
            inner = _tag(text) if is_tag else Inline(text, line, syntax, False, has_images=False)
            self._inner.append(inner)
            self.passages += (passage._replace(line=line) for passage in inner.passages)

    def filled(self, translations: Iterator[str | None]) -> str:
        """Takes one for each of its passages."""
        own, *rest = (next(translations) for _ in self.passages)
        text = self._full
        if is_changed := own is not None and own != self.passages[0].text:
            if isinstance(own, _Read):
                return own.written
            sound = filter(self._is_sound, self._drafts(own or ""))
            if (text := next(sound, self._full)) is self._full:
                warn_of_broken_markup(self.passages[0])
        described = self._described(text, iter(rest))
        text = described if self._is_sound(described) else text
        if text == self._full:
            return self.source
        text = next(filter(self._is_sound, [shortened(text, self.source, self._syntax)]), text)
        if not is_changed or "\n" not in self.source:
            return text
        chunks = text.split("\n")
        count = max((self.source.count("\n") + 1) // len(chunks), 1)
        wrapped = "\n".join(
            "\n".join(rewrapped(chunk, count)) + chunk[len(chunk.rstrip(" ")) :] for chunk in chunks
        )
        return wrapped if self._is_sound(wrapped) else text

    def _drafts(self, translation: str) -> Iterator[str]:
        for draft in drafts(translation, self._full, self._syntax):
            yield draft
            yield _BLOCK_MARKER.sub(r"\1\\", draft)
            if draft.startswith("<"):
                yield _NO_WIDTH + draft

    def _described(self, text: str, translations: Iterator[str | None]) -> str:
        edits = []
        for (start, end, _), inner in zip(self._slots(text), self._inner, strict=False):
            if isinstance(inner, Inline):
                edits.append((start, end, inner.filled(translations)))
            else:
                tag = inner.filled([next(translations) for _ in inner.passages])
                edits.append((start, end, tag.removesuffix("\n")))
        return spliced(text, sorted(edits))

    def _slots(self, text: str) -> list[tuple[int, int, bool]]:
        """Descriptions and tags with text, in an order that a translation does not change."""
        pieces = self._syntax.pieces(text) if "![" in text or "<" in text else []
        slots = []
        for piece in sorted(pieces, key=lambda piece: _identity(text, piece)):
            if piece.kind == "image" and text[piece.start + 2 : piece.label_end].strip():
                slots.append((piece.start + 2, piece.label_end, False))
            elif piece.kind == "html_inline" and _tag(text[piece.start : piece.end]).passages:
                slots.append((piece.start, piece.end, True))
        return slots

    def _is_sound(self, text: str) -> bool:
        if self._is_paragraph and not self._syntax.is_paragraph(text):
            return False
        return self._structure(text) == self._structure(self.source)

    def _structure(self, text: str) -> Counter[tuple[str, ...]]:
        """Each piece with the pairs around it. Siblings may change places, as words do."""
        paths, unclosed = Counter[tuple[str, ...]](), list[str]()
        text = in_full(text, self._syntax)
        for piece in self._syntax.pieces(text):
            if piece.kind not in ("softbreak", "text_special"):
                paths[*unclosed, piece.kind, _identity(text, piece)] += 1
            if piece.nesting:
                unclosed = [*unclosed, piece.kind] if piece.nesting > 0 else unclosed[:-1]
        return paths


def _tag(html: str) -> WebPage:
    return WebPage(html.split("\n"), is_fragment=True)


def _identity(text: str, piece: Piece) -> str:
    """What no translation changes."""
    if piece.nesting and not piece.label_end:
        return ""
    raw = text[piece.label_end or piece.start : piece.end]
    if piece.kind == "html_inline":
        raw = (tag := _tag(raw)).filled([""] * len(tag.passages))
    return " ".join(ANCHOR.sub("", raw).split())
