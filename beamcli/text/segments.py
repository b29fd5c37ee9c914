"""Timed words, grouped into cues that are short enough to read."""

import math
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

from beamcli.results import Segment
from beamcli.text.sentences import sentence_spans
from beamcli.text.words import PAUSE, between_words

COLUMNS = 42  # of each of a cue's two lines
_LONGEST, _SHORTEST, _PAUSE_SECONDS = 7.0, 1.0, 0.7


def cues(words: Sequence[Segment]) -> tuple[Segment, ...]:
    """The words are in order, each with the space before it if it has one."""
    found = [_joined(part) for run in _runs(_glued(words)) for part in _short_parts(run)]
    timed, end = [], 0  # in milliseconds
    for cue, following in pairwise([*found, *found[-1:]]):
        start = max(round(cue.start * 1000), end)
        # Nothing tells how long the recording goes on after the last.
        goal = max(cue.end, min(cue.start + _SHORTEST, following.start))
        goal = min(goal, cue.start + _LONGEST, math.inf if following is cue else following.start)
        end = max(round(goal * 1000), start + 1)
        timed.append(Segment(start / 1000, end / 1000, cue.text))
    return tuple(timed)


def wrapped(text: str) -> list[str]:
    """In one line if it fits. Else in two of about one length, broken at a comma if one is near."""
    text = " ".join(text.split())
    if width(text) <= COLUMNS:
        return [text]

    def cost(lines: list[str]) -> tuple[bool, int]:
        widest = max(map(width, lines))
        return widest > COLUMNS, widest - COLUMNS // 5 * bool(PAUSE.search(lines[0]))

    cuts = (at for at in range(1, len(text)) if between_words(text, at))
    return min(([text[:at].rstrip(), text[at:]] for at in cuts), key=cost, default=[text])


def width(text: str) -> int:
    """In columns."""
    if text.isascii():
        return len(text)
    shown = (c for c in text if unicodedata.category(c) not in ("Mn", "Me", "Cf"))
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in shown)


def _joined(words: Sequence[Segment]) -> Segment:
    text = " ".join("".join(word.text for word in words).split())
    return Segment(words[0].start, max(word.end for word in words), text)


def _glued(words: Sequence[Segment]) -> list[Segment]:
    """No cue may begin with a punctuation mark, or inside a word."""
    glued: list[Segment] = []
    space = ""
    for start, end, text in words:
        if not (bare := text.strip()):
            space += text
            continue
        text, space = space + text.rstrip(), text[len(text.rstrip()) :]
        before = glued[-1].text + " " * text[0].isspace() if glued else ""
        if glued and not between_words(before + bare, len(before)):
            last = glued[-1]
            is_near = start - last.end <= _PAUSE_SECONDS
            # A mark is not spoken, so it must not draw its word out over a silence.
            if (is_near and width(last.text + text) <= COLUMNS) or not any(map(str.isalnum, bare)):
                glued[-1] = Segment(last.start, end if is_near else last.end, last.text + text)
                continue
        glued.append(Segment(start, end, text))
    return glued


def _runs(words: list[Segment]) -> Iterator[list[Segment]]:
    """Those of one sentence, with no long pause among them."""
    places = list(accumulate(len(word.text) for word in words))
    ends = {end for _, end in sentence_spans("".join(word.text for word in words))}
    cuts = [
        at
        for at, (word, following) in enumerate(pairwise(words), 1)
        if places[at - 1] in ends or following.start - word.end > _PAUSE_SECONDS
    ]
    return (words[a:b] for a, b in pairwise([0, *cuts, len(words)]) if a < b)


def _short_parts(words: list[Segment]) -> Iterator[list[Segment]]:
    while words:
        most = 1
        while most < len(words) and _fits(_joined(words[: most + 1])):
            most += 1
        # What lies further ahead hardly changes the best cut.
        cut = most if most == len(words) else _even_cut(words[: 4 * most], most)
        yield words[:cut]
        words = words[cut:]


def _fits(cue: Segment) -> bool:
    return cue.end - cue.start <= _LONGEST and max(map(width, wrapped(cue.text))) <= COLUMNS


def _even_cut(words: list[Segment], most: int) -> int:
    """So that no few words are left over for the last part."""
    places = [0, *accumulate(width(word.text) for word in words)]
    share = places[-1] / math.ceil(places[-1] / max(places[most], 1) or 1)

    def cost(cut: int) -> float:
        return abs(places[cut] - share) - 0.6 * share * bool(PAUSE.search(words[cut - 1].text))

    return min(range(1, most + 1), key=cost)
