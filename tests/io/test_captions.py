import html
import json

import pytest
import srt
import webvtt
from hypothesis import given, settings
from hypothesis import strategies as st

from beamcli.io.captions import as_srt, as_vtt
from beamcli.io.formats import as_jsonl
from beamcli.results import Result, Segment

WORDS = ["a", "considerable", "<i>", "1 < 2", "R&D", "&amp;", "-->", "\n\n", "7", "{\\an8}", "é"]
TEXTS = st.lists(st.sampled_from(WORDS), max_size=8).map(lambda words: " ".join([*words, "x"]))


def heard(*segments):
    return Result(id=0, source="a.wav", prompt="", vocabulary="", segments=segments)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 20_000_000), TEXTS), min_size=1, max_size=4))
def test_parsers_read_back_the_times_and_words(cues):
    result = heard(*(Segment(ms / 1000, ms / 1000 + 1, text) for ms, text in cues))
    expected = [(ms, text.split()) for ms, text in cues]
    subrip = list(srt.parse(as_srt(result, 1)))
    assert [cue.index for cue in subrip] == list(range(1, len(cues) + 1))
    assert expected == [
        (round(cue.start.total_seconds() * 1000), cue.content.replace("\u2060", "").split())
        for cue in subrip
    ]
    assert not any(mark in cue.content for cue in subrip for mark in ("<i>", "-->", "{\\"))
    assert expected == [
        (cue.start_in_seconds * 1000 + int(cue.start[-3:]), html.unescape(cue.text).split())
        for cue in webvtt.from_string(as_vtt(result, 1))
    ]


def test_long_cues_are_wrapped():
    text = "It is hard to recognize speech, when the weather is this bad."
    lines = as_srt(heard(Segment(0, 3, text)), 1).splitlines()
    assert lines[2:] == ["It is hard to recognize speech,", "when the weather is this bad.", ""]


@pytest.mark.parametrize(("write", "expected"), [(as_srt, ""), (as_vtt, "WEBVTT\n")])
def test_silence_has_no_cues(write, expected):
    assert write(heard(), 1) == expected
    assert json.loads(as_jsonl(heard(), 1))["segments"] == []
