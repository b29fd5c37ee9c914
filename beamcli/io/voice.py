"""A recording's speech, in pieces that fit a model's window."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import TYPE_CHECKING, NamedTuple

from beamcli.io.audio import samples
from beamcli.io.silero import frame_size, judged

if TYPE_CHECKING:
    import numpy as np

_BEGINS, _ENDS = 0.5, 0.35  # the probabilities at which speech does so, as Silero advises
_PADDING = 10  # frames on each side of speech
_LEAST_PAUSE = 3  # frames
_FULL = 0.8  # of a window; from there on, a longer pause is worth more than a fuller piece


class Piece(NamedTuple):
    samples: np.ndarray
    spans: tuple[tuple[float, float], ...]  # the seconds of the recording that it holds, in order


class _Frame(NamedTuple):
    number: int
    samples: np.ndarray
    probability: float
    is_speech: bool


def pieces(path: str, rate: int, seconds: float) -> Iterator[Piece]:
    """Of at most so many seconds each, cut at pauses, and without the long silences."""
    room = int(seconds * rate) // frame_size(rate)
    held: list[_Frame] = []
    for frame in _near_speech(path, rate):
        held.append(frame)
        while frame.is_speech and len(held) > room:  # padding alone may be dropped
            cut = _cut(held, room)
            yield _joined(held[: min(cut, room)], rate)
            del held[:cut]
    if held:
        yield _joined(held[:room], rate)


def whole(path: str, rate: int, seconds: float) -> tuple[Piece, bool]:
    """-> the first seconds as they are, and whether more than 0.1 s follows"""
    import numpy as np

    room, blocks, count = int(seconds * rate), [], 0
    for block in samples(path, rate):
        blocks.append(block)
        if is_longer := (count := count + len(block)) > room + rate // 10:
            break
    first = np.concatenate(blocks)[:room]
    return Piece(first, ((0.0, len(first) / rate),)), is_longer


def _near_speech(path: str, rate: int) -> Iterator[_Frame]:
    before: deque[_Frame] = deque(maxlen=_PADDING)
    is_speech, padded_to = False, -1
    for number, (sound, probability) in enumerate(judged(samples(path, rate), rate)):
        is_speech = probability >= (_ENDS if is_speech else _BEGINS)
        # A view would keep its whole block alive.
        frame = _Frame(number, sound.copy(), probability, is_speech)
        if is_speech:
            yield from before
            before.clear()
            padded_to = number + _PADDING
        if number <= padded_to:
            yield frame
        else:
            before.append(frame)


def _cut(held: list[_Frame], room: int) -> int:
    """Where the next piece begins. The middle of a long pause is where its silence was dropped."""
    spoken = [place for place, frame in enumerate(held) if frame.is_speech]
    pauses = [
        (length if last >= _FULL * room else 0, (last + following + 1) // 2)
        for last, following in pairwise(spoken)
        if last < room and (length := held[following].number - held[last].number) > _LEAST_PAUSE
    ]
    if pauses:
        return max(pauses)[1]
    return min(range(room, room // 2, -1), key=lambda place: held[place].probability)


def _joined(frames: list[_Frame], rate: int) -> Piece:
    import numpy as np

    spans = []
    for _, run in groupby(enumerate(frames), lambda pair: pair[1].number - pair[0]):
        stretch = [frame for _, frame in run]
        start = stretch[0].number * frame_size(rate)
        spans.append((start / rate, (start + sum(len(f.samples) for f in stretch)) / rate))
    return Piece(np.concatenate([frame.samples for frame in frames]), tuple(spans))
