"""--protect, held to checks that know nothing of how it works: counts, Python's % and XML."""

import json
import re
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import beamcli
from beamcli import DecodeInput, DecodeOptions

PROTECT = DecodeOptions(protect=True, beam=3)
WORDS = {
    "sample:en-de": ["Tom", "has", "the", "file", "new", "not", "open", "you.", "Please", "12"],
    "sample:zh-en": ["我", "有", "文件", "不能", "打开", "请", "你\u3002", "汤姆", "12"],
}
POSITIONAL = ["%s", "%d", "%.2f", "%-10lu", "{}"]
ITEMS = [*POSITIONAL, "%1$s", "%(user)s", "{name}", "{{ total }}", "${HOME}", "$PATH", "`ls -l`"]
ITEMS += ["https://example.org/a?b=c", "me@example.org", "Жора", "10⁶", "🎂"]
SEARCHES = [
    {"beam": 1},
    {"beam": 4, "n_best": 4, "split_sentences": True},
    {"beam": 4, "prune": 1.0},
    {"beam": 4, "n_best": 4, "strategy": "diverse"},
    {"beam": 3, "n_best": 3, "strategy": "sample", "seed": 1},
    {"beam": 2, "max_length": 9},
]


@pytest.fixture(scope="module")
def decoders():
    with (
        beamcli.load("sample:en-de", device="cpu", threads=1) as german,
        beamcli.load("sample:zh-en", device="cpu", threads=1) as english,
    ):
        yield {"sample:en-de": german, "sample:zh-en": english}


@pytest.fixture
def translate(decoders):
    def translate(line, **changes):
        return next(decoders["sample:en-de"].decode([line], replace(PROTECT, **changes))).text

    return translate


def lines_of(words):
    def tagged(inner):
        spaced = st.lists(inner, min_size=1, max_size=4).map(" ".join)
        return spaced | st.builds("<{0}>{1}</{0}>".format, st.sampled_from("bi"), spaced)

    pieces = st.sampled_from(words) | st.sampled_from(ITEMS)
    parts = st.lists(st.recursive(pieces, tagged, max_leaves=6), min_size=1, max_size=6)
    return parts.map(" ".join)


def elements(line):
    """Tags that do not nest are an error."""
    tree = ElementTree.fromstring(f"<line>{''.join(re.findall('</?[bi]>', line))}</line>")
    return sorted(element.tag for element in tree.iter())


@pytest.mark.parametrize("model", WORDS)
@settings(max_examples=25)
@given(data=st.data(), search=st.sampled_from(SEARCHES))
def test_every_output_has_each_piece_once(decoders, model, data, search):
    line = data.draw(lines_of(WORDS[model]))
    (result,) = decoders[model].decode([line], replace(PROTECT, **search))
    positional = re.compile("|".join(map(re.escape, POSITIONAL)))
    for hypothesis in result.hypotheses:
        text = hypothesis.text
        assert {item: text.count(item) for item in ITEMS} == {i: line.count(i) for i in ITEMS}, text
        assert positional.findall(text) == positional.findall(line), text
        assert [text.count(mark) for mark in "%{}<>`"] == [line.count(mark) for mark in "%{}<>`"]
        assert elements(text) == elements(line), text
        assert decoders[model].unknown_id not in hypothesis.ids


@pytest.mark.parametrize(
    ("line", "pattern"),
    [
        ("Hello {name}, you have {count} new messages.", r"Hallo.* \{name\}.* \{count\} neue .*"),
        ("Click <b>here</b>.", r"\w.* <b>hier</b>.*"),
        ("Read more at https://example.org/help?lang=en today.", r".* https://\S+\?lang=en\b.*"),
        ("We need 10⁶ screws and 1½ litres of paint.", r"Wir brauchen 10⁶ .* 1½ .*"),
        ("The cake was great 🎂 We should bake another one.", r"Der Kuchen .* 🎂 Wir .*"),
        ("My friend Жора likes 寿司.", r"Mein Freund Жора .* 寿司\."),
        ("WHERE IS THE NEAREST STATION?", r"WO IST DER NÄCHSTE BAHNHOF\?"),
        ("    - I am tired.", r"    - Ich bin müde\."),
        ("## I am **tired**.", r"## Ich bin \*\*müde\*\*\."),
        ("I read [the book](a/b.md).", r"Ich .*\[das Buch\]\(a/b\.md\).*"),
        ("It costs $1,200.50 today.", r"[^\d]*\$1,200\.50[^\d]*"),
        ("It costs ₹1,200.50 today.", r"[^\d]*₹1,200\.50[^\d]*"),
        ("<i>Tomorrow we leave.", r"<i>[^<]*[Mm]orgen.*"),
        ("The house[^1] is red.", r"Das Haus.*\[\^1\].*"),
        ("I don&#39;t know.", r"Ich weiß .*nicht\."),
        ("I have %<PRIu64> dogs and % d cats.", r".* %<PRIu64> .* % d .*"),
        ("I know %(first name)s.", r"Ich kenne %\(first name\)s\."),
        ("<p>I am tired.</p><p>Go home.</p>", r"<p>Ich bin müde\.</p><p>Geh.*</p>"),
    ],
)
def test_pieces_come_out_at_a_sensible_place(translate, line, pattern):
    assert re.fullmatch(pattern, translate(line, beam=5))


@pytest.mark.parametrize("line", ["```python", "%s: %d", "  https://a.org ", "12:30", "---", "🎂"])
def test_a_line_with_nothing_to_translate_passes_through(translate, line):
    assert translate(line) == line


def test_a_pattern_adds_pieces_and_implies_the_flag(translate):
    text = translate("I like Green Tea Deluxe.", protect=False, protect_pattern=[r"Green \w+ \w+"])
    assert re.fullmatch(r"Ich \w+ Green Tea Deluxe\.", text)


def test_a_pattern_leaves_a_larger_piece_whole(translate):
    text = translate("Write to tom@ACME.org about ACME.", protect_pattern=["ACME"])
    assert (text.count("tom@ACME.org"), text.count("ACME")) == (1, 2)


def test_a_term_keeps_its_case_among_capitals(translate):
    text = translate("I HAVE A CAT.", term=["Katze"])
    assert text == "ICH HABE EINE Katze."


def test_more_pieces_than_stand_ins_all_come_in_order(translate):
    names = [f"%{number}d" for number in range(1, 30)]
    assert re.findall(r"%\d+d", translate(f"I see {' and '.join(names)}.")) == names


def test_a_prefix_and_a_term_that_look_like_stand_ins_stay(translate):
    text = translate(DecodeInput("{user} knows him.", prefix="Tom", terms=["John"]))
    assert text.startswith("Tom")
    assert "John" in text
    assert text.count("{user}") == 1


def test_the_search_avoids_the_unknown_token(decode):
    plain = decode("a b\n", "--protect", "-b", 5, "-n", 5, "-f", "jsonl").out
    assert not re.search(r'"ids": \[[^]]*\b2\b', plain)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--protect-pattern", "("], "--protect-pattern '(' is not valid"),
        (["--protect", "--output-as", "ids"], "--protect works on text"),
    ],
)
def test_bad_usage(decode, flags, message):
    code, _, err = decode("a\n", *flags)
    assert code == 2, err
    assert message in err


def test_a_piece_after_a_full_stop_is_no_part_of_that_sentence(decode):
    record = json.loads(decode("I am tired. {x}\n", "-f", "jsonl", model="sample:en-de").out)
    (found,) = record["hypotheses"]
    assert (found["text"], found["parts"][0]["source"]) == ("Ich bin müde. {x}", "I am tired.")
