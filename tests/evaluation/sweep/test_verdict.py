import pytest

from beamcli.evaluation.metrics.quality import Quality
from beamcli.evaluation.sweep.grid import Grid
from beamcli.evaluation.sweep.rows import Row
from beamcli.evaluation.sweep.verdict import verdict as judge
from beamcli.options import DecodeOptions
from beamcli.text.copies import is_copy


def verdict(rows, **shared):
    return judge(rows, DecodeOptions(**shared))


def row(method, beam, bleu=None, ratio=1.0, copied=0):
    (cell,) = Grid(beams=[beam], methods=[method]).cells()
    return Row(
        cell=cell,
        quality=None if bleu is None else Quality(bleu, 50, min(ratio, 1), ratio),
        searched=100,
        length=20 * ratio,
        logprob=-5,
        end_steps=[],
        empty=0,
        capped=0,
        copied=copied,
        sentences_per_second=1,
        outputs=[],
    )


@pytest.mark.parametrize(
    ("wide", "cause"),
    [
        ({"ratio": 0.8}, "through shortening (length ratio 1.00 to 0.80);"),
        ({"copied": 20}, "through copying (0 to 20 copies of the source);"),
        ({"ratio": 1.3}, "through padding (length ratio 1.00 to 1.30);"),
        ({"ratio": 0.9, "copied": 20}, "copies of the source) and shortening"),
        ({"ratio": 0.99, "copied": 1}, "not through length or copying"),
    ],
)
def test_a_fall_is_given_its_cause_and_the_setting_to_use(wide, cause):
    line = verdict(
        [row("raw", 5, 30), row("raw", 50, 24, **wide), row("gnmt", 5, 30), row("gnmt", 50, 31)]
    )
    assert line.startswith("BLEU falls by 6.0 from beam 5 to 50 with --method raw, ")
    assert cause in line
    assert "use --method gnmt -b 50 (31.0 BLEU)" in line
    assert ("try --prune" in line) == (wide.get("copied") == 20)


def test_noise_is_neither_a_fall_nor_a_reason_for_a_wider_beam():
    rows = [row("raw", 1, 28), row("raw", 5, 30), row("raw", 10, 30.1), row("raw", 50, 29.8)]
    assert verdict(rows) == "BLEU holds up to beam 50; use --method raw -b 5 (30.0 BLEU)."


def test_without_references_it_goes_by_the_symptoms():
    sound = [row("bp-norm", 5), row("bp-norm", 50)]
    assert verdict(sound).startswith("No shortening or copying up to beam 50")
    assert verdict([row("raw", 5), row("raw", 50, ratio=0.8), *sound]) == (
        "Outputs show shortening (mean length 20.0 to 16.0 tokens) from beam 5 to 50 with "
        "--method raw; try --method bp-norm, and check with --ref."
    )


def test_without_references_greedy_is_no_yardstick():
    rows = [row("raw", 1, ratio=1.2), row("raw", 5), row("raw", 50)]
    assert verdict(rows).startswith("No shortening or copying")
    assert verdict(rows[:2]).startswith("Give --ref")


def test_the_advice_has_the_shared_options_that_its_cell_used():
    rows = [row("gnmt", 5, 20), row("word-reward", 5, 30)]
    assert verdict(rows, alpha=2.0, reward=0.1, prompt="a: ", truncate=True) == (
        "Use --method word-reward -b 5 --reward 0.1 --prompt 'a: ' --truncate (30.0 BLEU)."
    )


def test_unrelated_references_get_no_setting():
    assert verdict([row("raw", 1, 0.2), row("raw", 5, 0.3)]).startswith("BLEU is near 0")


@pytest.mark.parametrize(
    ("output", "copy"), [("a b x", True), ("a b x y", False), ("x", False), ("", False)]
)
def test_a_copy_takes_more_than_half_of_its_words_from_the_source(output, copy):
    assert is_copy("a b c d", output) == copy
