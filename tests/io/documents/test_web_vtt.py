"""WebVTT. The webvtt-py library reads the output."""

import re

import pytest
import webvtt
from hypothesis import given
from hypothesis import strategies as st

from beamcli.errors import InputError
from beamcli.io.documents.web_vtt import WebVtt

FILM = """\
WEBVTT - I am tired.
Kind: captions

STYLE
::cue(.loud) {{ color: red }}

REGION
id:left width:40%

NOTE I am tired.
I am tired.

I am tired.
00:01.000 --> 00:02.500 align:start region:left
<v.loud Ann Lee>{0}

100:00:03.000\t-->\t100:00:04.000
<v Tom><c.red.big>{0}</c></v>
<v Ann>{0}</v>

100:00:05.000 --> 100:00:06.000

100:00:07.000 --> 100:00:08.000
&gt;&gt; {0}
&gt;&gt; {0}
"""


def read(*cues):
    timed = (f"\n00:0{at}.000 --> 00:0{at + 1}.000\n{cue}" for at, cue in enumerate(cues))
    return WebVtt("\n".join(["WEBVTT", *timed]).split("\n"))


def filled(cues, *translations):
    return [cue.raw_text for cue in webvtt.from_string(read(*cues).filled(translations))]


def test_only_the_text_of_cues_is_translated(decode):
    flags = "--input-format", "vtt", "-b", 2, "--threads", 1
    saved = "\ufeff" + FILM.format("I am tired.").replace("\n", "\r\n")
    assert decode(saved, *flags, model="sample:en-de").out == FILM.format("Ich bin müde.")


@pytest.mark.parametrize(("voice", "count"), [("", 1), ("<v.a Ann>", 1), ("<v Tom>", 2)])
def test_a_sentence_goes_on_in_the_same_voice(voice, count):
    assert len(read("<v Ann>My brother has not", f"{voice}bought a house.").passages) == count


def test_classes_and_entities_are_written_back():
    cue = "Salt &amp; <c.a.b>pepper</c> &lt; 3"
    (passage,) = read(cue).passages
    assert passage.text.startswith("Salt & ")
    translation = passage.text.replace("pepper", "Pfeffer") + " --> R&D"
    assert filled([cue], translation) == ["Salt &amp; <c.a.b>Pfeffer</c> &lt; 3 --&gt; R&amp;D"]


@pytest.mark.parametrize("layout", ["{} <00:00.300>{}", "{} <00:00:00.300><c>{}</c>"])
def test_a_timestamp_stays_between_words(layout):
    cue = layout.format("Good", "morning.")
    assert [passage.text for passage in read(cue).passages] == ["Good morning."]
    assert filled([cue], "Guten Morgen.") == [layout.format("Guten", "Morgen.")]


@given(st.lists(st.sampled_from(["ein", "langes", "<i>Wort</i>", "&lt;"]), min_size=2, max_size=9))
def test_timestamps_keep_their_cue_and_their_order(words):
    cues = "<00:00.100>My <00:00.200>brother\nhas <00:00.900>", "a <00:01.500>new house."
    out = filled(cues, translation := " ".join(words))
    stamp = re.compile(r"<\d[^>]*>")
    assert list(map(stamp.findall, out)) == list(map(stamp.findall, cues))
    assert stamp.sub("", " ".join(out)).split() == translation.split()


def test_a_cue_needs_no_empty_line_before_it():
    lines = ["WEBVTT", "00:01.000 --> 00:02.000", " ", "Go.", " ", "Two", "00:09.000 --> 00:10.000"]
    passages = WebVtt([*lines, "Stay.", "00:20.000 --> 00:21.000", "Run."]).passages
    assert [passage.text for passage in passages] == ["Go.", "Stay.", "Run."]


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [
        ("WEBVTT ", "WEBVTTX", 1),
        ("00:01.000", "00:01,000", 14),
        ("00:02.500", "00:60.500", 14),
        ("00:02.500", "00:02.5000", 14),
        ("00:02.500", "00:00.500", 14),
        ("01.000 -->", "01.000 ->", 13),
        ("NOTE I", "NOTE --> I", 10),
        ("</v>\n<v Ann>", "</v>\n\n<v Ann>", 20),
        ("<v Ann>", "--> ", 19),
    ],
)
def test_a_malformed_file_names_its_line(old, new, line):
    with pytest.raises(InputError) as raised:
        WebVtt(FILM.format("Go.").replace(old, new).split("\n"))
    assert raised.value.line == line
