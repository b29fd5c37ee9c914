import pytest
from hypothesis import given
from hypothesis import strategies as st

from beamcli.text.sentences import sentence_spans


def sentences(text, language=None):
    return [text[start:end] for start, end in sentence_spans(text, language)]


@pytest.mark.parametrize(
    "text",
    [
        "It costs approx. 20 euros.",
        "We met on Jan. 5 in Rome.",
        "See Fig. 3 for the rest.",
        "They asked Gov. Brown to stay.",
        "Dr. J. Smith and Ms. Lee paid $3.50 each.",
        '"Why?" he asked.',
    ],
)
def test_one_sentence_stays_whole(text):
    assert sentences(text) == [text]


@pytest.mark.parametrize(
    "parts",
    [
        ["I am 25.", " ", "She is 30."],
        ["你好吗?", "", "我很累!"],
        ["你好吗\uff1f", "", "我很累\u3002"],
        ["Thanks!", "  ", "See you later.", " ", "Bye."],
        ['He said: "It is late.', " ", 'We must go."', " ", "Nobody moved."],
    ],
)
def test_sentences_are_cut_apart(parts):
    assert sentences("".join(parts)) == parts[::2]


def test_the_language_chooses_the_abbreviations():
    assert len(sentences("Wir kommen am 3. Mai bzw. Anfang Juni.", "de")) == 1


@given(st.text('aA1.!?\u3002"\u201d) \t\né🎂', max_size=30))
def test_splitting_loses_only_white_space(line):
    parts = sentences(line)
    assert "".join("".join(parts).split()) == "".join(line.split())
    assert all(part.strip() == part != "" for part in parts)
