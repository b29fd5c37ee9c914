"""A recording's segments as a whole file of subtitles."""

import html
import re
from collections.abc import Callable

from beamcli.errors import UsageError
from beamcli.results import Result
from beamcli.text.segments import wrapped

# SubRip has no escapes. An invisible word joiner keeps these from being read as markup or a timing.
_SUBRIP_SYNTAX = re.compile(r"<(?=/?[A-Za-z][^<>]*>)|\{(?=\\)|--(?=>)")


def as_srt(result: Result, n_best: int) -> str:
    cues = _cues(result, ",", lambda text: _SUBRIP_SYNTAX.sub("\\g<0>\u2060", text))
    return "".join(f"{number}\n{cue}\n" for number, cue in enumerate(cues, 1))


def as_vtt(result: Result, n_best: int) -> str:
    return "\n".join(["WEBVTT\n", *_cues(result, ".", lambda text: html.escape(text, quote=False))])


CAPTIONS = {"srt": as_srt, "vtt": as_vtt}


def timing(start: float, end: float, point: str = ".") -> str:
    def clock(time: float) -> str:
        seconds, thousandths = divmod(round(time * 1000), 1000)
        minutes, seconds = divmod(seconds, 60)
        return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}{point}{thousandths:03}"

    return f"{clock(start)} --> {clock(end)}"


def _cues(result: Result, point: str, escaped: Callable[[str], str]) -> list[str]:
    if result.segments is None and result.text:
        raise UsageError("this search gives no times, so it cannot write subtitles; use -f text")
    return [
        "\n".join([timing(start, end, point), escaped("\n".join(wrapped(text))), ""])
        for start, end, text in result.segments or ()
        if text.strip()
    ]
