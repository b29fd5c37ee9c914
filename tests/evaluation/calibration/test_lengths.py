import pytest
import torch

from beamcli.evaluation.calibration.lengths import fit_lengths


def lines(count, seed):
    """Sources, and states whose first number says whether the target doubles the source."""
    generator = torch.Generator().manual_seed(seed)
    sources = torch.randint(5, 30, [count], generator=generator)
    states = torch.randn(count, 8, generator=generator)
    targets = sources * (1.0 + (states[:, 0] > 0))
    return sources, targets, 40 * states + 100  # far from standard, like a real encoder's


def test_the_predictor_learns_what_the_states_tell():
    sources, targets, states = lines(200, seed=0)
    fit = fit_lengths(sources.tolist(), targets.tolist(), states)
    sources, targets, states = lines(200, seed=1)
    error = (fit.predictor(states) * sources - targets).abs().mean()
    assert error < 0.6 * (fit.ratio * sources - targets).abs().mean()
    assert fit.predictor_error < fit.ratio_error


@pytest.mark.slow
@pytest.mark.parametrize("states", [None, lines(200, seed=1)[2]])
def test_the_ratio_is_kept_when_the_states_tell_nothing(states):
    sources, targets, _ = lines(200, seed=0)
    fit = fit_lengths(sources.tolist(), targets.tolist(), states)
    assert fit.predictor is None
    assert fit.ratio == pytest.approx(float(targets.sum() / sources.sum()))
    assert fit.expected == pytest.approx((fit.ratio * sources).tolist())
