"""Steppers that are made of others."""

import math
from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor

from beamcli.models.contract import Stepper


class Primed:
    """Reads some tokens first, such as a start token before a language's. Positions omit them."""

    def __init__(self, stepper: Stepper, lead_ids: Sequence[int]) -> None:
        self._stepper, self._lead_ids = stepper, lead_ids

    def step(self, tokens: Tensor, parents: Tensor, rows: Tensor, position: int) -> Tensor:
        if position == 0:
            for index, token in enumerate(self._lead_ids):
                self._stepper.step(torch.full_like(tokens, token), parents, rows, index)
        return self._stepper.step(tokens, parents, rows, position + len(self._lead_ids))

    def attention(self) -> Tensor:
        return self._stepper.attention()

    def keep(self, sentences: Tensor) -> None:
        self._stepper.keep(sentences)


class Ensemble:
    def __init__(self, steppers: Sequence[Stepper]) -> None:
        self._steppers = steppers

    def step(self, tokens: Tensor, parents: Tensor, rows: Tensor, position: int) -> Tensor:
        members = [stepper.step(tokens, parents, rows, position) for stepper in self._steppers]
        width = min(logprobs.size(1) for logprobs in members)  # output layers' padding may differ
        return mean_probability([logprobs[:, :width] for logprobs in members])

    def attention(self) -> Tensor:
        return torch.stack([stepper.attention() for stepper in self._steppers]).mean(0)

    def keep(self, sentences: Tensor) -> None:
        for stepper in self._steppers:
            stepper.keep(sentences)


def mean_probability(logprobs: Sequence[Tensor]) -> Tensor:
    """In logarithms. Unlike the mean of the logarithms, it is a distribution again."""
    if len(logprobs) == 1:
        return logprobs[0]
    total = reduce(torch.logaddexp, logprobs)
    return total.sub_(math.log(len(logprobs))).clamp_(max=0)
