"""Scoring the hypotheses that finish, and telling when a sentence's search may end.

Shapes: B sentences still being searched. A tensor is [B] unless it says otherwise.
"""

import math
from typing import assert_never

import torch
from torch import Tensor

from beamcli.search.pools import FinishedPool, Found, Step
from beamcli.search.settings import Ranking


class Ranker:
    """Watches one search. It never steers the beams, so several can watch the same one."""

    def __init__(self, ranking: Ranking, beam: int, caps: Tensor, expected: Tensor) -> None:
        self._method, self._stop, self._n_best = ranking.method, ranking.stop, ranking.n_best
        self._beam = beam
        self._expected = expected.float()
        self._bonus = ranking.method.start_bonus()
        self._pool = FinishedPool(caps, ranking.n_best)

    def observe(self, step: Step) -> Tensor:
        """Take in a step. -> whether each sentence's list is complete"""
        self._add_finished(step)
        rows = step.sentences.rows
        self._pool.decided[rows] |= self._rule_fires(step)
        counts = self._pool.counts[rows]
        if self._beam == 1:  # greedy, whatever the rule
            return counts > 0
        if self._stop == "exact":
            list_is_full = self._bound(step, step.sentences.caps) <= self._pool.scores[rows, -1]
        else:
            list_is_full = counts >= self._n_best
        return self._pool.decided[rows] & list_is_full

    def keep(self, sentences: Tensor) -> None:
        self._expected = self._expected[sentences]
        self._bonus.keep(sentences)

    def lists(self) -> list[list[Found]]:
        return self._pool.lists()

    def _add_finished(self, step: Step) -> None:
        bonus = self._bonus.earn(step, self._expected)
        if len(step.ending):
            totals = step.top.totals
            lengths = torch.full_like(totals, step.length)
            scores = self._method.score(totals, lengths, self._expected[:, None]) + bonus
            scores = scores.where(step.ends, -math.inf)[step.ending]
            self._pool.add(step.sentences.rows[step.ending], step.ended, scores)

    def _rule_fires(self, step: Step) -> Tensor:
        """Whether the stop rule holds after this step. It never looks at the list's size."""
        rows = step.sentences.rows
        match self._stop:
            case "exact":
                return self._bound(step, step.sentences.caps) <= self._pool.scores[rows, 0]
            case "predicted":
                horizon = self._expected.clamp(min=step.length + 1)
                return self._bound(step, horizon) <= self._pool.scores[rows, 0]
            case "top":
                return step.ends[:, 0]
            case "beam":
                return self._pool.counts[rows] >= self._beam
            case "never":
                return torch.zeros_like(step.ends[:, 0])
            case _:
                assert_never(self._stop)

    def _bound(self, step: Step, horizon: Tensor) -> Tensor:
        soonest = torch.full_like(horizon, step.length + 1)
        bound = self._method.bound(step.survivors.totals[:, 0], soonest, horizon, self._expected)
        return bound + self._bonus.bound(step, self._expected)
