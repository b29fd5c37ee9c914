import pytest

from beamcli.evaluation.calibration.pairs import split_pairs
from beamcli.evaluation.calibration.tuning import tune


def tuned_by(bleu):
    return tune(lambda settings, prune: [bleu(setting, prune) for setting in settings])


def test_it_finds_the_peak_of_each_parameter():
    def bleu(setting, prune):
        peaks = {"length_scale": 0.7, "reward": 0.3}
        distance = sum(abs(value - peaks[name]) for name, value in setting.values.items())
        return 30 - 10 * distance + (prune == 2.5)

    tuning = tuned_by(bleu)
    assert tuning.tuned == {
        "word-reward": {"reward": 0.3},
        "bounded-reward": {"reward": 0.3, "length_scale": 0.7},
        "adaptive-reward": {"length_scale": 0.7},
        "bp-norm": {"length_scale": 0.7},
    }
    assert tuning.prune == 2.5


def test_ties_keep_the_defaults_and_take_the_fastest_search():
    tuning = tuned_by(lambda setting, prune: 30)
    assert tuning.tuned["bounded-reward"] == {"reward": 1.0, "length_scale": 0.85}
    assert (tuning.method, tuning.prune) == ("bp-norm", 1.0)


@pytest.mark.parametrize(("gain", "method"), [(0.5, "bp-norm"), (2, "word-reward")])
def test_only_a_clear_gain_displaces_bp_norm(gain, method):
    assert tuned_by(lambda setting, _: gain * (setting.method == "word-reward")).method == method


def test_pruning_that_costs_quality_is_not_recommended():
    assert tuned_by(lambda setting, prune: 30 - bool(prune)).prune is None


def test_no_source_is_both_tuned_on_and_held_out():
    sources = ["", *(str(number % 50) for number in range(100))]
    tuning, held = split_pairs(sources, [["x"] * 101], most=1000)
    assert (len(tuning), len(held)) == (76, 24)
    assert not {pair.source for pair in tuning} & {pair.source for pair in held}


def test_a_long_file_is_sampled_from_end_to_end():
    tuning, held = split_pairs([str(number) for number in range(1000)], [["x"] * 1000], most=100)
    assert sorted(pair.number for pair in tuning + held) == list(range(1, 1000, 10))
