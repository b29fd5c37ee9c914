"""--choices, --stop-text and --template, on the sample model."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import beamcli
from beamcli import DecodeOptions
from beamcli.pipeline.stop_texts import stop_rule

CHOICES = ["Ich bin müde.", "Ich bin", "Ich bin müde. Sehr.", "Du bist müde.", "Guten Morgen!"]
SOURCES = ["I am tired.", "Good morning!", "The weather is bad today, but I like it."]


@pytest.fixture(scope="module")
def decoder():
    with beamcli.load("sample:en-de", device="cpu", threads=1) as decoder:
        yield decoder


@pytest.fixture
def options(tmp_path):
    lines = "\r\n".join([*CHOICES, "", CHOICES[0], "寿司"])
    (tmp_path / "choices").write_bytes(f"\ufeff{lines}".encode())
    return DecodeOptions(choices=tmp_path / "choices")


def test_a_beam_as_wide_as_the_list_ranks_it_as_score_does(decoder, options):
    scores = decoder.score((source, CHOICES) for source in SOURCES)
    for found, scored in zip(
        decoder.decode(SOURCES, replace(options, n_best=5)), scores, strict=True
    ):
        assert [h.text for h in found.hypotheses] == [CHOICES[i] for i in scored.order_by_score()]
        assert all(h.finished for h in found.hypotheses)


@pytest.mark.parametrize(
    "search",
    [
        {"beam": 1},
        {"beam": 50, "n_best": 50, "method": "bp-norm"},
        {"strategy": "diverse", "n_best": 4, "prune": 1.0},
        {"strategy": "sample", "n_best": 5, "temperature": 100, "seed": 1},
    ],
)
def test_no_output_is_outside_the_list(decoder, options, search):
    for result in decoder.decode(SOURCES, replace(options, **search)):
        assert {*CHOICES} >= {h.text for h in result.hypotheses} != set()
        assert all("".join(decoder.token_texts(h)) == h.text for h in result.hypotheses)


def test_a_choice_that_cannot_be_written_is_named(decode, options):
    _, out, err = decode("I am tired.\n", "--choices", options.choices, model="sample:en-de")
    assert out == "Ich bin müde.\n"
    assert "1 of its lines cannot be chosen, such as '寿司'" in err


@given(
    stops=st.lists(st.text("ab ", min_size=1, max_size=4), min_size=1, max_size=3),
    tokens=st.lists(st.text("abc ", max_size=4), min_size=1, max_size=8),
)
def test_the_table_stops_at_the_token_that_completes_a_text(stops, tokens):
    ((table,), state) = stop_rule(stops, tokens)._arrays, 1
    for count in range(len(tokens)):
        state = table[state, count]
        assert (state == 0) == any(stop in "".join(tokens[: count + 1]) for stop in stops)


def test_an_output_ends_before_a_stop_text_unless_it_may_not_end_yet(decoder):
    def first(**given):
        return next(decoder.decode(SOURCES[:1], DecodeOptions(beam=1, **given))).hypotheses[0]

    whole, cut = first(), first(stop_text=["zzz", "n mü"])
    assert (cut.text, cut.finished) == ("Ich bi", True)
    assert cut.ids == whole.ids[: cut.length] != whole.ids
    assert "".join(decoder.token_texts(cut)) == cut.text
    assert first(stop_text=["bin"], min_length=5).length >= 5
    assert "Haus" in first(stop_text=["bin"], term=["Haus"]).text


def test_a_template_goes_around_the_source(decoder):
    (found,) = decoder.decode(["tired"], DecodeOptions(template="I am {source}."))
    assert found.hypotheses[0].ids == next(decoder.decode(["I am tired."])).hypotheses[0].ids


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--template", "no place"], "{source} once"),
        (["--system", "Be kind."], "no chat template"),
        (["--stop-text", ""], "cannot be empty"),
        (["--stop-text", "b", "--term", "a b"], "holds a --stop-text"),
        (["--choices", "/dev/null"], "no line"),
        (["--choices", "/dev/null", "--prefix", "a"], "leave out --prefix"),
    ],
)
def test_bad_usage(decode, flags, message):
    code, _, err = decode("a\n", *flags)
    assert (code, message in err) == (2, True), err
