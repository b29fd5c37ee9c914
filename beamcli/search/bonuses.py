"""The terms of a score that a hypothesis gathers step by step. Imports no torch, like the methods.

Shapes: B sentences, K beams, S source tokens.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

    from beamcli.search.state import Beams, Sentences, Step

# Attention can underflow to 0, and a score of -inf would leave the sentence without an output.
_LEAST_COVERAGE = 1e-10


def coverage(received: Tensor, text_mask: Tensor) -> Tensor:
    """From all the attention that each source token has received, [...,S] -> [...]"""
    return received.clamp(_LEAST_COVERAGE, 1).log().where(text_mask, 0).sum(-1)


class Bonus:
    """Adds nothing. Each search has its own."""

    def earn(self, step: Step, expected: Tensor) -> Tensor | float:
        """Take in a step. -> what each of its top candidates gets if it ends here, [B,K]"""
        return 0.0

    def bound(self, step: Step, expected: Tensor) -> Tensor | float:
        """The most that any hypothesis that ends after this step can get, [B]."""
        return 0.0

    def keep(self, sentences: Tensor) -> None:
        """Drop all sentences but these."""


class Coverage(Bonus):
    """GNMT's penalty (Wu et al., 2016). It is never above 0."""

    def __init__(self, weight: float, sentences: Sentences, live: Beams) -> None:
        self._weight = weight
        # [B,K,S]: the attention of the live beams so far
        self._received = live.totals.new_zeros(*live.totals.shape, sentences.text_mask.size(1))

    def earn(self, step: Step, expected: Tensor) -> Tensor:
        received = step.attention() + self._received
        self._received = received.take_along_dim(step.survivors.parents[:, :, None], 1)
        penalties = coverage(received, step.sentences.text_mask[:, None])
        return self._weight * penalties.gather(1, step.top.parents)

    def keep(self, sentences: Tensor) -> None:
        self._received = self._received[sentences]


class StepRewards(Bonus):
    """Up to step L, minus the mean log-probability of each step's top tokens."""

    def __init__(self, sentences: Sentences) -> None:
        self._sum = sentences.caps.new_zeros(len(sentences.caps))

    def earn(self, step: Step, expected: Tensor) -> Tensor:
        # Over all of a sentence's groups, or their scores could not be compared.
        logprobs = step.top.token_logprobs.reshape(len(expected) // step.groups, -1)
        real = step.top.totals.isfinite().reshape(logprobs.shape)
        mean = logprobs.where(real, 0).sum(1) / real.sum(1).clamp(min=1)
        reward = -mean.repeat_interleave(step.groups).where(step.length <= expected, 0)
        self._sum = self._sum + reward
        return self._sum[:, None]

    def bound(self, step: Step, expected: Tensor) -> Tensor:
        return self._sum.masked_fill(step.length + 1 <= expected, math.inf)

    def keep(self, sentences: Tensor) -> None:
        self._sum = self._sum[sentences]
