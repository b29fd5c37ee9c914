"""Sentences that run over several subtitles. The srt library reads the output."""

import re
from datetime import timedelta

import pytest
import srt
from hypothesis import given
from hypothesis import strategies as st

from beamcli.io.documents.subtitles import Subtitles

HOUSE, HAUS = "My brother has not bought a new house.", "Mein Bruder hat kein neues Haus gekauft."


def written(cues, pause=0.1):
    starts = [timedelta(seconds=index * (2 + pause)) for index in range(len(cues))]
    subtitles = [
        srt.Subtitle(3 * index + 1, start, start + timedelta(seconds=2), cue)
        for index, (start, cue) in enumerate(zip(starts, cues, strict=True))
    ]
    return srt.compose(subtitles, reindex=False)


def texts(cues, pause=0.1):
    return [passage.text for passage in Subtitles(written(cues, pause).splitlines()).passages]


def filled(cues, translations):
    out = Subtitles(written(cues).splitlines()).filled(translations)
    before, after = (list(srt.parse(text)) for text in (written(cues), out))
    assert [(s.index, s.start, s.end) for s in after] == [(s.index, s.start, s.end) for s in before]
    return [subtitle.content for subtitle in after]


@pytest.mark.parametrize(
    "layout",
    [
        ["{}", "{}"],
        ["{}...", "...{}"],
        ["{}…", "{}"],
        ["<i>{}</i>", "<i>{}</i>"],
        ["<i>{}", "{}</i>"],
        ["{{\\an8}}{}", "{{\\an8}}{}"],
        ['{{\\an8}}<font color="#ff0"><i>{}...</i></font>', "<I>... {}</I>"],
        ["TOM: {}", "{}"],
        ["<i>- {}</i>", "{}"],
    ],
)
def test_a_sentence_is_one_passage_and_each_cue_keeps_its_frame(layout):
    def cues(*halves):
        return [frame.format(half) for frame, half in zip(layout, halves, strict=True)]

    source = cues("My brother has not", "bought a new house.")
    assert texts(source) == [HOUSE]
    assert filled(source, [HAUS]) == cues("Mein Bruder hat kein", "neues Haus gekauft.")
    assert filled(source, [None]) == source


@pytest.mark.parametrize(
    "cues",
    [
        ["My brother", "has not bought", "a new house."],
        ["Yesterday I met", "Peter at the station."],
        ["My brother and", "I bought a house."],
        ["Do you know what", "I bought?"],
        ["The old man at the station saw", "Mary."],
        ["Tom gave the book to", "Mary."],
        ["When you come home,", "I will be asleep."],
        ["I spoke to Mr.", "Smith today."],
        ["We leave at 5 p.m.", "on Monday."],
        ["Tom met", "Mary."],
        ["Last week Anna visited", "Paris."],
        ["Yesterday", "I bought a house."],
        ["It costs", "500 dollars."],
        ["MY BROTHER HAS NOT", "BOUGHT A NEW HOUSE."],
        ["My brother (the tall one)", "bought a house."],
        ["Мой брат не", "купил дом."],
    ],
)
def test_these_are_one_sentence(cues):
    assert texts(cues) == [" ".join(cues)]


@pytest.mark.parametrize(
    "cues",
    [
        ["I am tired.", "Go home."],
        ["So am I.", "Peter is not."],
        ['He said "go."', "I went."],
        ["i am tired.", "go home."],
        ["I wanted to...", "Go home."],
        ["I wanted to--", "I know."],
        ["[door slams]", "who is there?"],
        ["I wanted to", "(laughs)"],
        ["[door slams", "loudly]"],
        ["door slams", "Who is there?"],
        ["door slams", "I am home."],
        ["Phone rings", "Peter is calling."],
        ["♪ I walk the line ♪", "♪ and I am fine ♪"],
        ["♪ I walk the line", "and I am fine ♪"],
        ["# I walk the line", "# and I am fine"],
        ["THE LONG ROAD", "I was born here."],
        ["I wanted to", "DOOR SLAMS"],
        ["Chapter One", "Peter was born here."],
        ["The Man Who Was King", "London is cold."],
        ["Three years later", "I am home."],
        ["I do not know", "Where is the station?"],
        ["I wanted to", "Ann: Go home."],
        ["I am tired", "I want to go home"],
    ],
)
def test_these_are_not(cues):
    assert texts(cues) == cues


@pytest.mark.parametrize("speaker", ["- ", "-", "ANN: ", "MAN 2: ", "JOSÉ:\n", ">> ", "<i>- "])
def test_another_speaker_does_not_finish_a_sentence(speaker):
    assert texts(["I wanted to", f"{speaker}go home."]) == ["I wanted to", "go home."]


def test_a_sentence_runs_into_and_out_of_a_dialogue():
    cues = ["- Why?\n- My brother has not", "- bought a new house.\n- Oh."]
    assert texts(cues) == ["Why?", HOUSE, "Oh."]
    assert filled(cues, ["Warum?", HAUS, "Ach."]) == [
        "- Warum?\n- Mein Bruder hat kein",
        "- neues Haus gekauft.\n- Ach.",
    ]


def test_a_long_pause_ends_a_sentence():
    cues = ["My brother has not", "bought a new house."]
    assert texts(cues, pause=5) == cues


@pytest.mark.parametrize("frame", ["{}", "<i>{}</i>"])
def test_each_sentence_is_shared_among_its_own_cues(frame):
    cues = ["Hi. Listen. My brother has not", "bought a new house. Yes. I am", "very tired."]
    cues = [frame.format(cue) for cue in cues]
    assert texts(cues) == ["Hi. Listen.", HOUSE, "Yes.", "I am very tired."]
    expected = [
        "Hallo. Hör zu. Mein Bruder hat kein",
        "neues Haus gekauft. Yes. Ich",
        "bin todmüde.",
    ]
    translations = ["Hallo. Hör zu.", HAUS, None, "Ich bin todmüde."]
    assert filled(cues, translations) == [frame.format(cue) for cue in expected]


def test_a_sound_before_a_sentence_stays_in_its_cue():
    cues = ["[sighs] My brother has not", "bought a new house."]
    assert texts(cues) == ["[sighs]", HOUSE]
    assert filled(cues, ["[seufzt]", HAUS])[0] == "[seufzt] Mein Bruder hat kein"


def test_a_pair_over_two_sentences_is_closed_between_them():
    cues = ["<i>Hi. My brother</i> has not", "bought a new house."]
    assert texts(cues) == ["Hi.", "<i>My brother</i> has not bought a new house."]
    assert filled(cues, ["Hallo.", "<i>Mein Bruder</i> hat kein neues Haus gekauft."]) == [
        "<i>Hallo.</i> <i>Mein Bruder</i> hat kein",
        "neues Haus gekauft.",
    ]


def test_lines_keep_their_number_and_their_own_tags():
    cues = ["<i>My brother</i> \n<i>has not</i>", "bought a\nnew house."]
    assert texts(cues) == [HOUSE]
    assert filled(cues, [HAUS]) == ["<i>Mein Bruder</i>\n<i>hat kein</i>", "neues Haus\ngekauft."]


@pytest.mark.parametrize(
    "shares",
    [
        ["Mein Bruder weiß,", "dass er kein Haus gekauft hat."],
        ["Er hat <i>kein neues Haus</i>", "gekauft, oder?"],
        ["Er hat {a new house}", "nicht gekauft."],
        ["Mon frère dit « non » !", "Il part bien vite."],
    ],
)
def test_a_cut_prefers_punctuation_and_spares_markup(shares):
    assert filled(["My brother has not", "bought a new house."], [" ".join(shares)]) == shares


def test_shares_follow_the_source():
    cues = ["One", "two three four five six seven", "eight."]
    assert filled(cues, ["Eins zwei drei vier fünf sechs sieben acht."]) == [
        "Eins",
        "zwei drei vier fünf sechs sieben",
        "acht.",
    ]


def test_too_few_words_stay_on_the_screen():
    assert filled(["I do", "not think", "so."], ["Wohl kaum."]) == ["Wohl", "Wohl", "kaum."]


def test_scripts_without_spaces():
    cues = ["My brother has not", "bought a new house."]
    assert filled(cues, ["我哥哥还没有买新房子。"]) == ["我哥哥还没", "有买新房子。"]
    assert filled(cues, ["我哥哥、还没有买房子。"]) == ["我哥哥、", "还没有买房子。"]
    assert filled(cues, ["不。"]) == ["不。", "不。"]
    assert texts(["我哥哥还没有", "买新房子。"]) == ["我哥哥还没有买新房子。"]


def test_a_file_without_punctuation_has_short_runs():
    assert texts(["and so on"] * 10) == [" ".join(["and so on"] * size) for size in (4, 4, 2)]


WORDS = st.sampled_from(
    [
        "we",
        "go",
        "Tom",
        "I",
        "home.",
        "now,",
        "so...",
        "...",
        "<b>very much</b>",
        "[sighs]",
        "♪",
        "家",
    ]
)
TURNS = st.builds(
    str.format,
    st.sampled_from(["{}", "<i>{}</i>", "{{\\an8}}{}", "- {}", "...{}", "<i>{}</i> too"]),
    st.lists(WORDS, min_size=1, max_size=4).map(" ".join),
)


@given(st.lists(st.lists(TURNS, min_size=1, max_size=2).map("\n".join), max_size=5), st.data())
def test_no_cue_is_empty_or_unbalanced(cues, data):
    count = len(texts(cues))
    assert filled(cues, [None] * count) == cues
    sentences = st.lists(WORDS, min_size=1, max_size=6).map(" ".join)
    sentences = sentences.map(lambda text: text.replace("b>", "u>"))
    for cue in filled(cues, data.draw(st.lists(sentences, min_size=count, max_size=count))):
        assert re.sub(r"<.*?>|\{.*?\}", "", cue).strip()
        for name in "ibu":
            assert re.fullmatch(f"(<{name}></{name}>)*", "".join(re.findall(f"</?{name}>", cue)))


def test_the_model_reads_the_whole_sentence(decode):
    flags = "-b", 2, "--threads", 1
    whole = decode(f"{HOUSE}\n", *flags, model="sample:en-de").out
    source = written(["My brother has not", "bought a new house."])
    out = decode(source, "--input-format", "srt", *flags, model="sample:en-de").out
    first, second = srt.parse(out)
    assert f"{first.content} {second.content}\n" == whole


@pytest.mark.parametrize(
    "layout",
    [
        "1\n00:00:01,5 --> 00:00:02,25\n{}\n",
        "007\n0:0:1.500-->0:0:2.000  X1:40 X2:600\n{}\n\n",
        "\n00:00:01 --> 00:75:02,5000\n{}\n\n00:01:01,0 --> 00:01:02,0\n42\n\n0:2:1 --> 0:2:2\n",
        "1\n\n00:00:01,000 --> 00:00:02,000\n{}\n2\n00:00:03,000 --> 00:00:04,000\n\n",
        "GAP1GAP00:00:01,000 --> 00:00:02,000\n{}GAP2\n00:00:03,000 --> 00:00:04,000GAP",
    ],
    ids=range(5),
)
def test_all_but_the_text_stays_as_written(layout):
    layout = layout.replace("GAP", "\n" * 20_000)
    document = Subtitles(layout.format(HOUSE).splitlines())
    translations = [HAUS if passage.text == HOUSE else None for passage in document.passages]
    assert document.filled(translations) == layout.format(HAUS)
