"""What a user is told when an output has lost something, and that nothing else is."""

import json
from dataclasses import replace

import pytest

import beamcli
from beamcli.pipeline.checks import Checks
from beamcli.pipeline.treatment import Treatment
from beamcli.results import EMPTY_HYPOTHESIS
from beamcli.text.sources import Source
from tests.toy_models import EchoModel, save_toy

PARAGRAPH = "Thanks! See you later. I am tired. We went home and ate. The dog is sleeping. Bye."


@pytest.fixture(scope="module")
def decoder():
    with beamcli.load(device="cpu", threads=1) as decoder:
        yield decoder


def warnings_of(decoder, line, **options):
    return next(decoder.decode([line], beamcli.DecodeOptions(**options))).warnings


@pytest.mark.parametrize(
    ("line", "code", "cure"),
    [
        (PARAGRAPH, "short", {"split_sentences": True}),
        ("My friend Жора likes 寿司.", "unknown-source", {"protect": True}),
        ("We need 10⁶ screws.", "rewritten-source", {"protect": True}),
    ],
)
def test_a_warning_goes_away_with_its_flag(decoder, line, code, cure):
    assert code in warnings_of(decoder, line, method="raw", plain=True)
    assert warnings_of(decoder, line, plain=True, **cure) == warnings_of(decoder, line) == ()


@pytest.mark.parametrize(
    "line", ["I am tired.", "Tom.", "", "No, no, no!", "Wait\u2026", "Tom and Mary live in Boston."]
)
def test_a_good_output_has_no_warning(decoder, line):
    assert warnings_of(decoder, line) == ()


def test_the_notes_name_the_first_lines_and_the_flag(decode):
    lines = f"I am tired.\n{PARAGRAPH}\n" + "I like Жора.\n" * 4
    code, out, err = decode(
        lines, "-f", "jsonl", "--method", "raw", "--plain", model="sample:en-de"
    )
    assert code == 0, err
    records = list(map(json.loads, out.splitlines()))
    assert "warnings" not in records[0]
    assert records[1]["warnings"] == ["short"]
    *_, unknown, short = err.splitlines()
    assert unknown.endswith("lines 3, 4, 5 and more); try --protect")
    assert short.endswith("line 2); try --split-sentences")


def test_a_loop_a_cap_and_an_unknown_output(decode):
    out = decode("loop\na zzz\n", "-f", "jsonl", "-b", 1, "--no-repair").out
    looping, unknown = (json.loads(line)["warnings"] for line in out.splitlines())
    assert looping == ["loop", "capped"]
    assert unknown == ["unknown-source", "unknown-output"]


def test_only_a_translation_is_called_a_copy(echo, tmp_path):
    translator = save_toy(tmp_path / "translator.pt", EchoModel(), length_ratio=1.0)
    with beamcli.load(translator, threads=1) as decoder:
        assert warnings_of(decoder, "a b c d") == ("copy",)
    with beamcli.load(echo, threads=1) as decoder:
        assert warnings_of(decoder, "a b c d") == ()


@pytest.mark.parametrize(("prompt", "codes"), [("summarize: ", ()), ("translate: ", ("short",))])
def test_a_summary_is_not_too_short(decoder, prompt, codes):
    given = decoder.pipeline.model, beamcli.DecodeOptions(prompt=prompt)
    source = Source(list(range(10, 40)), 30, text=PARAGRAPH)
    summary = replace(EMPTY_HYPOTHESIS, text="Bye.", length=3, ids=(5, 6, 1))
    assert tuple(Checks(*given, Treatment(*given)).faults(PARAGRAPH, source, summary)) == codes


def test_an_inputs_own_warnings_are_still_copied(decode):
    line = '{"source": "zzz", "warnings": "mine"}\n'
    record = json.loads(decode(line, "--input-format", "jsonl", "-f", "jsonl").out)
    assert record["warnings"] == "mine"
    assert "unknown-source" in record["beamcli_warnings"]
