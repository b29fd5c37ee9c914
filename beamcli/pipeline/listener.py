"""The searches of one piece of a recording, with the checks and the remedy that sound has."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from typing import TYPE_CHECKING

from beamcli.options import DecodeInput
from beamcli.pipeline.attempts import Attempt, Reader, Setting, Task
from beamcli.pipeline.media import MediaEncoder
from beamcli.pipeline.rounds import Rounds
from beamcli.results import Hypothesis, Segment
from beamcli.text.sources import Source
from beamcli.text.words import is_unspaced

if TYPE_CHECKING:
    from beamcli.io.voice import Piece


class Listener(Reader):
    def __init__(self, setting: Setting, line: DecodeInput, piece: "Piece") -> None:
        super().__init__(setting, line, 0, None)
        self._piece, self.language = piece, None
        self._offsets = [0.0, *accumulate(end - start for start, end in piece.spans)]

    def encode(self, text: str) -> Source:
        assert isinstance(self.setting.encoder, MediaEncoder)
        return self.setting.encoder.of_sound(text, self._piece.samples)

    def attempt(self, task: Task) -> Rounds[Attempt]:
        attempt = yield from super().attempt(task)
        self.language = self.language or attempt.searches[0][1].language
        return attempt

    def words(self, output: Hypothesis) -> list[Segment]:
        """Each within one stretch of speech, at its time in the recording."""
        found = []
        for start, end, text in self._words(output):
            index = min(bisect_right(self._offsets, (start + end) / 2), len(self._offsets) - 1) - 1
            (first, last), offset = self._piece.spans[index], self._offsets[index]
            times = (min(max(first + time - offset, first), last) for time in (start, end))
            found.append(Segment(*times, text))
        return found

    def _words(self, output: Hypothesis) -> list[Segment]:
        """At their times in the piece. A mark's time is the pause after its word."""
        words, room = list[Segment](), len(output.text)
        texts = self.setting.model.targets.token_texts(output.ids)
        for text, (start, end) in zip(texts, output.token_times, strict=True):
            text, room = text[:room], max(room - len(text), 0)  # a stop text is cut off
            if not words and text and not is_unspaced(text[0]):
                text = f" {text}"
            if text and (not words or text[0].isspace() or is_unspaced(text[0])):
                words.append(Segment(start, end, text))
            elif text:
                last, is_spoken = words[-1], any(map(str.isalnum, text))
                words[-1] = Segment(last.start, end if is_spoken else last.end, last.text + text)
        return words
