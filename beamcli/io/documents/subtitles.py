"""SubRip subtitles. The lines of one subtitle are one text, unless two people speak."""

import re
from collections.abc import Sequence

import srt

from beamcli.errors import InputError
from beamcli.io.documents.document import Passage, rewrapped

_TIMING = re.compile(r":\d[\d,.]*\s*-->|^\s*\d+:\d\d:\d\d[,.]\d+\s*-*>?\s*\d+:")
# A turn opens with a dash or a name in capitals, perhaps after tags.
_SPEAKER = r"(?:<[^<>]*>|\{\\[^{}]*\})*(?:[-\u2013\u2014] *|[A-Z][A-Z .]{1,30}: )"
_TURN = re.compile(rf"((?:{_SPEAKER})?)(.*)", re.S)
_SHAPE = "a subtitle is a number, a line like 00:00:01,000 --> 00:00:02,500, and its text"


class Subtitles:
    patterns = ()

    def __init__(self, lines: list[str]) -> None:
        text = "".join(f"{line}\n" for line in lines)
        try:
            self._subtitles = list(srt.parse(text))
        except srt.SRTParseError as error:
            start = error.actual_start - len(error.unmatched_content.lstrip())
            raise InputError(f"is not SRT; {_SHAPE}", text.count("\n", 0, start) + 1) from None
        timings = [number for number, line in enumerate(lines, 1) if _TIMING.search(line)]
        self.passages: list[Passage] = []
        self._turns: list[list[tuple[str, str]]] = []  # of each subtitle: speaker and text
        for index, subtitle in enumerate(self._subtitles):
            # The library takes a subtitle with a bad timing for more text of the one before.
            if any(map(_TIMING.search, subtitle.content.split("\n"))):
                raise InputError(f"has a bad timing; {_SHAPE}", timings[index + 1])
            turns = re.split(rf"\n(?={_SPEAKER})", subtitle.content.strip())
            self._turns.append([_TURN.findall(turn)[0] for turn in turns])
            line = timings[min(index, len(timings) - 1)] + 1 if timings else 1
            if untimed := re.search(r"\n\s*\n(?=\d+ *$)", subtitle.content, re.M):
                line += subtitle.content.count("\n", 0, untimed.end())
                raise InputError(f"this subtitle has no timing; {_SHAPE}", line)
            self.passages += [Passage(line, " ".join(turn.split())) for _, turn in self._turns[-1]]

    def filled(self, translations: Sequence[str | None]) -> str:
        remaining = iter(translations)
        for subtitle, turns in zip(self._subtitles, self._turns, strict=True):
            subtitle.content = "\n".join(
                speaker + ("\n".join(rewrapped(text, turn.count("\n") + 1)) if text else turn)
                for (speaker, turn), text in zip(turns, remaining, strict=False)
            )
        return srt.compose(self._subtitles, reindex=False)
