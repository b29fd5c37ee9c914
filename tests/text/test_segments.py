from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from beamcli.results import Segment
from beamcli.text.segments import cues, wrapped


def spoken(words, pace=0.3):
    return [Segment(n * pace, (n + 1) * pace, word) for n, word in enumerate(words)]


@pytest.mark.parametrize(
    "parts",
    [
        ["Hello Mr. Smith.", "How are you?"],
        [
            "When the weather is as bad as it has been this week,",
            "it is hard to recognize speech and even harder to wreck a nice beach.",
        ],
        [" ".join(["word"] * 9)] * 2,
    ],
)
def test_cues_end_with_sentences_at_commas_or_evenly(parts):
    words = spoken(f" {word}" for word in " ".join(parts).split())
    assert [cue.text for cue in cues(words)] == parts


def test_chinese_is_not_cut_before_a_mark():
    found = cues(spoken("今天天气很好、" * 12 + "走吧。再见。", 0.1))
    assert [cue.text[-1] for cue in found] == ["、", "、", "。", "。"]


def test_a_pause_ends_a_cue_which_stays_long_enough_to_read():
    words = [(0.0004, 0.2, " so"), (5, 5.2, " then"), (5.95, 6.5, " no"), (9, 9.1, ".")]
    expected = ((0, 1, "so"), (5, 5.95, "then"), (5.95, 6.5, "no."))
    assert cues([Segment(*word) for word in words]) == expected


WORDS = st.sampled_from(
    [" a", " Then", " well,", " end.", " internationalization", "好", "。", " "]
)
SECONDS = st.sampled_from([0, 0, 0.0004, 0.2, 0.2, 0.6, 9])


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(SECONDS, SECONDS, WORDS), max_size=60))
def test_cues_keep_the_text_and_are_readable(steps):
    words, now = [], 0
    for gap, length, text in steps:
        words.append(Segment(now + gap, now := now + gap + length, text))
    found = cues(words)
    said, shown = ("".join("".join(s.text for s in side).split()) for side in (words, found))
    assert said == shown
    assert all(a.end <= b.start for a, b in pairwise(found))
    for start, end, text in found:
        assert 0 < end - start <= 7.0011
        assert (start, end) == (round(start, 3), round(end, 3))
        assert len(wrapped(text)) <= 2
        assert 0 < max(map(cell_len, wrapped(text))) <= 42
