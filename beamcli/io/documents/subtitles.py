"""Subtitles. A sentence is one passage, over however many subtitles it runs."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from beamcli.io.documents.continuation import ELLIPSIS, Habits, is_resumed
from beamcli.io.documents.cues import Framed, Turn, turns_of
from beamcli.io.documents.document import Passage
from beamcli.io.documents.subrip import Subtitle, subtitles_in
from beamcli.io.documents.wrapping import TAG, shared_out, unbreakable_parts
from beamcli.text.words import between_words, is_unspaced

_LONG_PAUSE = 3  # seconds
_LEEWAY = 0.4  # of a subtitle's share, for a cut to follow a punctuation mark


class Subtitles:
    """In SubRip's format. Another format has its own first three methods."""

    patterns = ()

    @staticmethod
    def _found(lines: list[str]) -> list[Subtitle]:
        return subtitles_in(lines)

    @staticmethod
    def _readable(text: str) -> str:
        return text

    @staticmethod
    def _written(text: str, source: str) -> str:
        return text

    def __init__(self, lines: list[str]) -> None:
        self._lines, self._subtitles = lines, self._found(lines)
        self._turns = [turns_of(self._readable(self._text(s))) for s in self._subtitles]
        resumed, unfinished = set[Turn](), set[Turn]()
        for earlier, later in self._continuations():
            unfinished.add(earlier)
            resumed.add(later)
        self._groups: list[list[tuple[Turn, Framed]]] = []  # the pieces of each passage
        starts: list[int] = []
        for subtitle, turns in zip(self._subtitles, self._turns, strict=True):
            for turn in turns:
                pieces = turn.pieces(turn in resumed, turn in unfinished)
                for index, piece in enumerate(pieces):
                    if index or turn not in resumed:
                        self._groups.append([])
                        starts.append(subtitle.places[0] + 1)
                    goes_on = index == len(pieces) - 1 and turn in unfinished
                    piece = _without_ellipses(piece, bool(self._groups[-1]), goes_on)
                    self._groups[-1].append((turn, piece))
        self.passages = [
            Passage(line, _joined([piece.text for _, piece in group]))
            for line, group in zip(starts, self._groups, strict=True)
        ]

    def filled(self, translations: Sequence[str | None]) -> str:
        pieces, translated = dict[Turn, list[str]](), set[Turn]()
        for group, translation in zip(self._groups, translations, strict=True):
            texts = [piece.text for _, piece in group]
            if translation and translation.strip():
                texts = _over_cues(" ".join(translation.strip().splitlines()), texts)
                translated.update(turn for turn, _ in group)
            for (turn, piece), text in zip(group, texts, strict=True):
                text = text.rstrip(",") if re.match(ELLIPSIS, piece.after) else text
                pieces.setdefault(turn, []).append(piece.around(text))
        lines = [f"{line}\n" for line in self._lines]
        for subtitle, turns in zip(self._subtitles, self._turns, strict=True):
            if translated.isdisjoint(turns):
                continue
            text = "\n".join(t.filled(pieces[t]) if t in translated else t.written for t in turns)
            text = self._written(text, self._text(subtitle))
            first, last = subtitle.places[0], subtitle.places[-1]
            # A blank line would end the subtitle.
            shown = "".join(f"{line}\n" for line in text.split("\n") if line)
            lines[first : last + 1] = [shown, *[""] * (last - first)]
        return "".join(lines)

    def _text(self, subtitle: Subtitle) -> str:
        return "\n".join(self._lines[at] for at in subtitle.places)

    def _continuations(self) -> Iterator[tuple[Turn, Turn]]:
        """Each turn whose last sentence goes on, with the turn in which it does."""
        habits = Habits([s for turns in self._turns for turn in turns for s in turn.sentences])
        parts: list[str] = []
        cues = zip(self._subtitles, self._turns, strict=True)
        for (subtitle, turns), (following, next_turns) in pairwise(cues):
            earlier, later = turns[-1], next_turns[0]
            is_one_sentence = len(turns) == len(earlier.sentences) == 1
            parts = (parts if is_one_sentence else []) + earlier.sentences[-1:]
            is_soon = subtitle.start < following.start < subtitle.end + _LONG_PAUSE
            if (
                is_soon
                and parts
                and later.sentences
                and later.voice in ("", earlier.voice)
                and _may_be_same_speaker(next_turns, habits)
                and habits.goes_on(parts, later.sentences[0])
            ):
                yield earlier, later
            else:
                parts = []


def _may_be_same_speaker(turns: Sequence[Turn], habits: Habits) -> bool:
    """Where two people speak, the first has a dash even in the middle of a sentence."""
    speaker, text = turns[0].speaker, turns[0].sentences[0]
    is_dialogue = len(turns) > 1 and ":" not in speaker
    return not speaker or (is_dialogue and habits.begins_with_capitals and is_resumed(text))


def _without_ellipses(piece: Framed, is_resumed: bool, goes_on: bool) -> Framed:
    """Those that only link two subtitles are no part of the sentence."""
    before, text, after = piece
    if is_resumed and (dots := re.match(rf"{ELLIPSIS}\s*", text)):
        before, text = before + dots[0], text[dots.end() :]
    if goes_on and (dots := re.search(rf" ?{ELLIPSIS}$", text)):
        text, after = text[: dots.start()], dots[0] + after
    return Framed(before, text, after)


def _joined(texts: Sequence[str]) -> str:
    gaps = ("" if is_unspaced(a[-1]) and is_unspaced(b[0]) else " " for a, b in pairwise(texts))
    return "".join(gap + text for gap, text in zip(["", *gaps], texts, strict=True))


def _over_cues(translation: str, sources: Sequence[str]) -> list[str]:
    """If there are too few words, one stays on the screen for several subtitles."""
    words = unbreakable_parts(translation, between_words, whole_pairs=True)
    texts = shared_out(words, [len(TAG.sub("", source)) for source in sources], _LEEWAY)
    return [texts[index * len(texts) // len(sources)] for index in range(len(sources))]
