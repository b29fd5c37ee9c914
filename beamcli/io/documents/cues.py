"""The parts of a subtitle's text: the turns of its speakers, their sentences, and outer tags."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from beamcli.io.documents.wrapping import TAG, rewrapped
from beamcli.text.sentences import sentence_spans
from beamcli.text.words import between_words

# A sound's description, or a line of a song
ASIDE = re.compile(
    r"\[[^\[\]]*\]|\([^()]*\)|\*[^*]*\*|[\u266a\u266b#][^\u266a\u266b#]*[\u266a\u266b#]"
)
_TAGS = rf"(?:{TAG.pattern})*"
_NAME = r"[A-Z\xc0-\xde][A-Z\xc0-\xde\d .'#-]{1,30}:(?:\s+|$)"
# A turn opens with a dash, arrows or a name in capitals, perhaps after tags.
_SPEAKER = re.compile(
    rf" *(?:&lrm;|&rlm;)?{_TAGS}(?:(?:[-\u2013\u2014]+|>>+|&gt;(?:&gt;)+) *(?:{_NAME})?|{_NAME})"
)
_VOICE = re.compile(rf" *{_TAGS}<v(?: class=\S+)?\s([^<>]*)>")  # as WebVTT's <v Ann>
_LINE_BY_LINE = re.compile(  # as <i>one</i> and <i>two</i>
    r"(?:\{\\[^{}]*\})*((?:<\w[^<>]*>)+)[^<>\n]+((?:</\w+>)+)(?:\n\1[^<>\n]+\2)+"
)
_PAIRED = re.compile(r"<(/?)(\w+)[^<>]*(?<!/)>")


class Framed(NamedTuple):
    """A text, and what stays around its translation."""

    before: str
    text: str
    after: str

    def around(self, text: str) -> str:
        return self.before + text + self.after


class Turn:
    """What one speaker says in one subtitle."""

    def __init__(self, written: str) -> None:
        self.written = written
        self.speaker = found[0] if (found := _SPEAKER.match(written)) else ""
        self.voice = found[1] if (found := _VOICE.match(written)) else ""
        lines = [line.strip() for line in written[len(self.speaker) :].split("\n")]
        text, self._line_end, self._line_count = "\n".join(lines), "\n", len(lines)
        if tags := _LINE_BY_LINE.fullmatch(text):
            self._line_end = f"{tags[2]}\n{tags[1]}"
        self._frame = framed(" ".join(text.replace(self._line_end, " ").split()))
        self._starts = list(_sentence_starts(self._frame.text))
        spans = pairwise([*self._starts, None])
        self.sentences = [" ".join(TAG.sub("", self._frame.text[a:b]).split()) for a, b in spans]

    def pieces(self, first_apart: bool, last_apart: bool) -> list[Framed]:
        """Its text, cut only where the first or the last sentence must be apart from the rest."""
        inner, text, pieces = self._starts[1:], self._frame.text, list[Framed]()
        cuts = {*self._starts[:1], *inner[:1] * first_apart, *inner[-1:] * last_apart}
        reopened = ""  # a pair of tags is closed at a cut, and opened again after it
        for start, end in pairwise([*sorted(cuts), None]):
            piece = reopened + text[start:end]
            unclosed = _unpaired(piece)[1] if end else []
            reopened = "".join(tag[0] for tag in unclosed)
            closed = piece.rstrip() + "".join(f"</{tag[2]}>" for tag in reversed(unclosed))
            pieces.append(framed(closed + " " * piece.endswith(" ")))
        return pieces

    def filled(self, pieces: Sequence[str]) -> str:
        lines = rewrapped("".join(pieces), self._line_count, between_words)
        return self.speaker + self._frame.around(self._line_end.join(lines))


def turns_of(content: str) -> list[Turn]:
    starts = rf"\n(?={_SPEAKER.pattern}| *{_TAGS}<v\s)"
    return [Turn(turn) for turn in re.split(starts, content.strip())]


def framed(text: str) -> Framed:
    """The tags at both ends are the frame, but for those whose other half is among the words."""
    shown = _without_tags(text)
    start = len(shown) - len(shown.lstrip())
    end = max(len(shown.rstrip()), start)
    unopened, unclosed = _unpaired(text[start:end])
    for tag in unopened:
        start = at if (at := text.lower().rfind(f"<{tag[2].lower()}", 0, start)) >= 0 else start
    for tag in reversed(unclosed):
        at = text.lower().find(closing := f"</{tag[2].lower()}>", end)
        end = at + len(closing) if at >= 0 else end
    return Framed(text[:start], text[start:end], text[end:])


def _without_tags(text: str) -> str:
    return TAG.sub(lambda tag: " " * len(tag[0]), text)


def _unpaired(text: str) -> tuple[list[re.Match[str]], list[re.Match[str]]]:
    """-> the tags that close nothing, and those that stay open"""
    unopened, unclosed = list[re.Match[str]](), list[re.Match[str]]()
    for tag in _PAIRED.finditer(text):
        if tag[1] and unclosed:
            unclosed.pop()
        elif tag[2].lower() != "br":
            (unopened if tag[1] else unclosed).append(tag)
    return unopened, unclosed


def _sentence_starts(text: str) -> Iterator[int]:
    """Each is before the tags that open there. An aside before a sentence counts as another."""
    shown, end_of_last = _without_tags(text), 0
    shown = shown.lstrip(" .\u2026").rjust(len(shown))  # an ellipsis here ends nothing
    for start, end in sentence_spans(shown):
        while start < end:
            opening = re.search(r"<\w", text[end_of_last:start])
            yield end_of_last and (end_of_last + opening.start() if opening else start)
            aside = ASIDE.match(shown, start, end)
            end_of_last = aside.end() if aside else end
            start = end - len(shown[end_of_last:end].lstrip())
