"""Where the subtitles are in the lines of a SubRip file.

The srt library would rewrite their numbers and times, and takes quadratic time on blank lines.
"""

import re
from itertools import pairwise
from typing import NamedTuple

from beamcli.errors import InputError

_MARK = "[,.:\uff0c\uff0e\u3002\uff1a]"
_TIME = rf"(\d{{1,9}}){_MARK}(\d{{1,9}}){_MARK}(\d{{1,9}}+){_MARK}?(\d*+)"
_TIMING = re.compile(rf"\s*{_TIME} *+-[ -] *> *{_TIME}")
_LIKE_TIMING = re.compile(r":\d[\d,.]*\s*-->|^\s*\d+:\d\d:\d\d[,.]\d+\s*+-*>?\s*\d+:")
_NUMBER = re.compile(r"\s*-?\d++\.?\d*\s*")
_SHAPE = "a subtitle is a number, a line like 00:00:01,000 --> 00:00:02,500, and its text"


class Subtitle(NamedTuple):
    start: float  # in seconds
    end: float
    places: list[int]  # of the lines of its text, from 0


def subtitles_in(lines: list[str]) -> list[Subtitle]:
    timings = {at: found for at, line in enumerate(lines) if (found := _TIMING.match(line))}
    subtitles = []
    for timing, following in pairwise([-1, *timings, len(lines)]):
        places = [at for at in range(timing + 1, following) if lines[at].strip()]
        if places and following in timings and _is_number(lines, places[-1], following):
            places.pop()
        if timing < 0:
            if places:
                raise InputError(f"is not SRT; {_SHAPE}", places[0] + 1)
            continue
        _check_text(lines, places)
        fields = timings[timing].groups()
        subtitles.append(Subtitle(seconds(*fields[:4]), seconds(*fields[4:]), places))
    return subtitles


def _is_number(lines: list[str], at: int, timing: int) -> bool:
    """Of the subtitle with this timing, and not the last words of the one before."""
    is_apart = not at or not lines[at - 1].strip()
    return bool(_NUMBER.fullmatch(lines[at])) and (is_apart or at + 1 == timing)


def _check_text(lines: list[str], places: list[int]) -> None:
    """A damaged subtitle must not pass for more text of the one before."""
    for at in places:
        if _LIKE_TIMING.search(lines[at]):
            first = at - 1 if _NUMBER.fullmatch(lines[at - 1]) else at
            raise InputError(f"this subtitle has a bad timing; {_SHAPE}", first + 1)
    for at in places:
        if not lines[at - 1].strip() and lines[at].strip().isdecimal():
            raise InputError(f"this subtitle has no timing; {_SHAPE}", at + 1)


def seconds(hours: str, minutes: str, whole: str, fraction: str) -> float:
    return 3600 * int(hours) + 60 * int(minutes) + float(f"{whole}.{fraction}")
