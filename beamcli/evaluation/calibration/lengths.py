"""Fitting the length predictor, and judging it against the plain ratio.

Shapes: N lines, D the encoder's width. A tensor is [N] unless it says otherwise.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor

from beamcli.models.predictor import LengthPredictor

_FOLDS = 5
_HIDDEN_WIDTH = 32
_MOST_STEPS = 200
# The number of steps is chosen on the same folds, which flatters the predictor a little.
_LEAST_GAIN = 0.02


@dataclass(frozen=True)
class LengthFit:
    ratio: float
    predictor: LengthPredictor | None  # None if the ratio does as well
    expected: list[float]  # each line's length, from a fit that did not see that line
    ratio_error: float  # the root mean square, in tokens
    predictor_error: float | None


def fit_lengths(sources: list[int], targets: list[float], states: Tensor | None) -> LengthFit:
    """From token counts and, if the model gives them, mean encoder states [N,D]."""
    source, target = torch.tensor(sources).float(), torch.tensor(targets).float()
    ratio = float(target.sum() / source.sum())
    if states is None:
        return LengthFit(ratio, None, (ratio * source).tolist(), _rms(ratio * source, target), None)

    guesses = torch.empty(_MOST_STEPS, len(source))  # after each number of steps; 0 is the ratio
    for fold in range(_FOLDS):
        held = torch.arange(len(source)) % _FOLDS == fold
        fits = _fit(states[~held], source[~held], target[~held])
        for steps, predictor in enumerate(islice(fits, _MOST_STEPS)):
            guesses[steps, held] = predictor(states[held]) * source[held]
    losses = _loss(guesses, source, target)
    steps = int(losses.argmin())
    errors = _rms(guesses[0], target), _rms(guesses[steps], target)
    if losses[steps] >= (1 - _LEAST_GAIN) * losses[0]:
        return LengthFit(ratio, None, (ratio * source).tolist(), *errors)
    predictor = next(islice(_fit(states, source, target), steps, None))
    return LengthFit(ratio, predictor, guesses[steps].tolist(), *errors)


def _loss(guess: Tensor, source: Tensor, target: Tensor) -> Tensor:
    """With this weight the best constant is the plain ratio, so the two meet on equal terms."""
    return ((guess - target) ** 2 / source).mean(-1)


def _rms(guess: Tensor, target: Tensor) -> float:
    return float((guess - target).square().mean().sqrt())


def _fit(states: Tensor, source: Tensor, target: Tensor) -> Iterator[LengthPredictor]:
    """The predictor after 0, 1, 2... steps. It starts as the plain ratio."""
    centre, spread = states.mean(0), states.std(0).clamp(min=1e-4)
    standardised = (states - centre) / spread
    learner, predictor = (_as_ratio(states.size(1), target.sum() / source.sum()) for _ in range(2))
    optimizer = torch.optim.Adam(learner.requires_grad_().parameters(), lr=1e-3)
    while True:
        with torch.no_grad():  # fold the standardising into the first layer
            predictor.load_state_dict(learner.state_dict())
            predictor.hidden.weight.div_(spread)
            predictor.hidden.bias.sub_(predictor.hidden.weight @ centre)
        yield predictor
        with torch.enable_grad():
            optimizer.zero_grad()
            _loss(learner(standardised) * source, source, target).backward()
        optimizer.step()


def _as_ratio(width: int, ratio: Tensor) -> LengthPredictor:
    predictor = LengthPredictor(width, _HIDDEN_WIDTH).requires_grad_(False)
    generator = torch.Generator().manual_seed(0)
    predictor.hidden.weight.normal_(std=0.1 / math.sqrt(width), generator=generator)
    predictor.hidden.bias.zero_()
    predictor.output.weight.zero_()
    predictor.output.bias.copy_(ratio + (-(-ratio).expm1()).log())  # softplus, inverted
    return predictor
