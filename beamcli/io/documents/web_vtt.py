"""WebVTT subtitles. They are translated as SubRip's are, once their own markup is set aside."""

import re
from collections.abc import Iterator
from itertools import groupby, pairwise

from beamcli.errors import InputError
from beamcli.io.documents.splicing import spliced
from beamcli.io.documents.subrip import Subtitle, seconds
from beamcli.io.documents.subtitles import Subtitles
from beamcli.io.documents.wrapping import TAG
from beamcli.text.words import between_words

_TIME = r"(?:(\d{1,9}):)?([0-5]\d):([0-5]\d)\.(\d{3})"
_TIMING = re.compile(rf"[ \t]*{_TIME}[ \t]*-->[ \t]*{_TIME}(?:[ \t](?!.*-->)|$)")
_NO_CUE = re.compile(r"NOTE(?:\s|$)|(?:STYLE|REGION)[ \t]*$")
_SHAPE = "a cue is a line like 00:01.000 --> 00:02.500, perhaps after an identifier, and its text"
# YouTube puts the words after each timestamp in a span.
_TIMESTAMP = re.compile(r"(<[\d:]+\.\d{3}>)(?:<c>([^<]*)</c>)?")
_ENTITY = r"&#?\w+;"


class WebVtt(Subtitles):
    @staticmethod
    def _found(lines: list[str]) -> list[Subtitle]:
        if lines and not re.match(r"WEBVTT(?:[ \t]|$)", lines[0]):
            raise InputError("is not WebVTT; such a file begins with the line WEBVTT", 1)
        blocks = (list(b) for is_text, b in groupby(enumerate(lines), _has_text) if is_text)
        return [cue for block in blocks for cue in _cues_in(block)]

    @staticmethod
    def _readable(text: str) -> str:
        """The model must read & as a word, and a tag's name must match that of its end tag."""
        text = re.sub(r"&amp;(?!#?\w+;)", "&", _TIMESTAMP.sub(r"\2", text))
        return re.sub(r"(<[a-z]+)\.", r"\1 class=.", text)

    @staticmethod
    def _written(text: str, source: str) -> str:
        text = re.sub(r"(<[a-z]+) class=\.", r"\1.", text)
        text = re.sub(rf"(?!{_ENTITY})&", "&amp;", text).replace("-->", "--&gt;")
        return _with_timestamps(text, source)


def _has_text(line: tuple[int, str]) -> bool:
    """Only an empty line ends a block. YouTube begins a cue with a line of one space."""
    return bool(line[1])


def _cues_in(block: list[tuple[int, str]]) -> Iterator[Subtitle]:
    """Like a browser, it takes a timing for a new cue even if no empty line comes before it."""
    lines = {at: line for at, line in block if line.strip()}
    timings, places = [at for at, line in lines.items() if "-->" in line], list(lines)
    is_other = not places or places[0] == 0 or _NO_CUE.match(lines[places[0]])
    if not is_other and not set(timings[:1]) & set(places[:2]):
        raise InputError(f"this cue has no timing; {_SHAPE}", places[0] + 1)
    for timing, following in pairwise([*timings, block[-1][0] + 1]):
        if not (found := _TIMING.match(lines[timing])):
            raise InputError(f"this is no valid timing, but has -->; {_SHAPE}", timing + 1)
        fields = found.groups("0")
        start, end = seconds(*fields[:4]), seconds(*fields[4:])
        if end < start:
            raise InputError("this cue ends before it starts; correct its timing", timing + 1)
        text = [at for at in range(timing + 1, following) if at in lines]
        if following in lines and following - 2 not in lines and text[1:]:
            text = [at for at in text if at != following - 1]  # the next cue's identifier
        yield Subtitle(start, end, text)


def _with_timestamps(text: str, source: str) -> str:
    """Each goes before the word that is as far into the translation as it was into the source."""
    if not (stamps := list(_TIMESTAMP.finditer(source))):
        return text
    free = re.sub(TAG, lambda tag: "\0" * len(tag[0]), text.replace("\n", " "))
    shown = [at for at, character in enumerate(free) if character != "\0"]
    plain = free.replace("\0", "")
    cuts = [0, *(at for at in range(1, len(plain)) if between_words(plain, at)), len(plain)]
    places = []
    for stamp in stamps:
        goal = len(plain) * _length(source[: stamp.start()]) / max(_length(source), 1)
        cut = min((abs(cut - goal), cut) for cut in cuts)[1]
        places.append(shown[cut] if cut < len(plain) else shown[-1] + 1 if shown else len(text))
    edits = []
    for stamp, (start, limit) in zip(stamps, pairwise([*places, len(text)]), strict=True):
        words = re.split("[<\n]", text[start:limit])[0]
        span = words if stamp[2] is None else f"<c>{words}</c>"
        edits.append((start, start + len(words), stamp[1] + span))
    return spliced(text + "\n", edits)[:-1]


def _length(text: str) -> int:
    return len(re.sub("<[^<>]*>", "", text))
