"""Scoring the hypotheses that finish, and telling when a sentence's search may end.

A tensor has one value for each group still being searched, unless it says otherwise.
"""

import math
from collections.abc import Callable
from itertools import chain
from typing import assert_never

import torch
from torch import Tensor

from beamcli.results import Hypothesis
from beamcli.search.settings import Ranking, SearchSettings
from beamcli.search.state import Beams, FinishedPool, Sentences, Step


class Ranker:
    """Watches one search. It steers no group's own beams, so several can watch a plain search."""

    def __init__(
        self,
        ranking: Ranking,
        expected: Tensor,
        settings: SearchSettings,
        sentences: Sentences,
        live: Beams,
        watch: Callable[..., None] | None = None,  # a tracer's `scored`
    ) -> None:
        self._watch = watch
        self._method, self._stop, self._n_best = ranking.method, ranking.stop, ranking.n_best
        self._groups, self._beam = settings.groups, settings.group_size
        # A group's stop changes the later groups' penalties, so it must not depend on n.
        self._size = ranking.n_best if self._groups == 1 else self._beam
        self._expected = expected.float().repeat_interleave(self._groups)
        self._bonus = ranking.method.start_bonus(sentences, live)
        self._pool = FinishedPool(sentences.caps, self._size, live.ids.size(2), self._groups)
        self._spelling = settings.spelling and settings.spelling.on(sentences.rows)
        self.decided = torch.zeros_like(sentences.rows).bool()  # the stop rule has fired
        self._held_back = torch.zeros_like(sentences.rows)  # ends that required terms put off

    def observe(self, step: Step) -> Tensor:
        """Take in a step. -> whether each group may stop"""
        self._add_finished(step)
        rows = step.rows
        counts, exhausted = self._pool.counts[rows], step.survivors.totals[:, 0].isneginf()
        if self._beam == 1:  # greedy, whatever the rule
            return (counts > 0) | exhausted
        self.decided[rows] |= self._rule_fires(step)
        if step.held_back is not None:
            # Few beams hold all terms, so b real ends would come long after the sentence is over.
            self._held_back[rows] += step.held_back.sum(1) * (counts > 0)
        if self._stop != "exact":
            return self.decided[rows] & self._pool.scores[rows, -1].isfinite() | exhausted
        final = (self._bound(step, step.sentences.caps) <= self._pool.scores[rows, -1]) | exhausted
        # To stay exact, a group goes on penalising until the later ones are final too.
        later_ones_too = final.view(-1, self._groups).flip(1).cumprod(1).flip(1).bool()
        return later_ones_too.flatten()

    def keep(self, sentences: Tensor) -> None:
        self._expected = self._expected[sentences]
        self._bonus.keep(sentences)

    def lists(self) -> list[list[Hypothesis]]:
        """One for each sentence."""
        lists = self._pool.lists()
        if self._groups == 1:
            return lists
        merged = (
            chain(*lists[at : at + self._groups]) for at in range(0, len(lists), self._groups)
        )
        return [sorted(pool, key=lambda found: -found.score)[: self._n_best] for pool in merged]

    def finished_ids(self, place: int) -> list[list[int]]:
        return self._pool.ids(slice(place * self._groups, (place + 1) * self._groups))

    def _add_finished(self, step: Step) -> None:
        bonus = self._bonus.earn(step, self._expected)
        if len(step.ended.totals) or self._watch:
            scores = (
                self._method.score(step.top.totals, step.length, self._expected[:, None]) + bonus
            )
            if self._watch:
                self._watch(scores, bonus)
            scores = scores.where(step.ends, -math.inf)[step.ending]
            if not len(scores):
                return
            rows = step.ending if isinstance(step.rows, slice) else step.rows[step.ending]
            # The lists of several groups are merged by score, so none of them has a winner.
            fixed = self.decided[rows] & (self._groups == 1)
            keys = self._spelling.keys(step.ended.ids, step.length) if self._spelling else None
            self._pool.add(rows, step.ended, step.length, scores, fixed, keys)

    def _rule_fires(self, step: Step) -> Tensor:
        """Whether the stop rule holds after this step. It never looks at the list's size."""
        rows = step.rows
        match self._stop:
            case "exact":
                return self._bound(step, step.sentences.caps) <= self._pool.scores[rows, 0]
            case "predicted":
                horizon = self._expected.clamp(min=step.length + 1)
                return self._bound(step, horizon) <= self._pool.scores[rows, 0]
            case "top":
                return step.ends[:, 0]
            case "beam":
                return self._pool.counts[rows] + self._held_back[rows] >= self._beam
            case "never":
                return torch.zeros_like(step.ends[:, 0])
            case _:
                assert_never(self._stop)

    def _bound(self, step: Step, horizon: Tensor) -> Tensor:
        best = step.survivors.totals.amax(1)
        bound = self._method.bound(best, step.length + 1, horizon, self._expected)
        return bound + self._bonus.bound(step, self._expected)
