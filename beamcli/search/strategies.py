"""How a step's candidates are chosen, and the plain way to choose them.

Shapes: B sentences, G groups, K beams of a group, N rows, V vocabulary, C candidates.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from beamcli.search.candidates import Candidates, Extensions, best_extensions, top_columns
from beamcli.search.settings import SearchSettings
from beamcli.search.state import Beams, Sentences
from beamcli.search.terms import Terms, allocate


class Frontier(NamedTuple):
    """What a strategy chooses from. A sentence's groups follow one another."""

    settings: SearchSettings
    position: Tensor  # [1]: how many tokens each beam has
    sentences: Sentences  # [BG]
    live: Beams  # [BG,K]
    scores: Tensor  # [N,V], after the rules; groups may share a row
    logprobs: Tensor  # [N,V]: the model's own, for any token that the rules allow
    row_of: Tensor  # [BG,K]: each beam's row
    best_finished: Tensor  # [BG], by S
    terms: Terms | None
    watch: Callable[..., None] | None = None  # a tracer's `offered`

    def group(self, index: int) -> Frontier:
        """One group of each sentence."""
        rows = slice(index, None, self.settings.groups)
        return self._replace(
            sentences=self.sentences.keep(rows),
            live=self.live.keep(rows),
            row_of=self.row_of[rows],
            best_finished=self.best_finished[rows],
            terms=self.terms and self.terms.keep(rows),
        )

    def best(self, totals: Tensor, scores: Tensor, row_of: Tensor, count: int) -> Extensions:
        return (self.settings.best_extensions or best_extensions)(totals, scores, row_of, count)

    def candidates(
        self, best: Extensions, penalised: tuple[Tensor, Tensor] | None = None
    ) -> Candidates:
        """A strategy's choice [BG,C] with the model's own figures, less what is pruned.

        `penalised` stands in for `scores` and `row_of`, if the strategy chose from others.
        """
        banks, size = None, self.settings.group_size
        scores, row_of = penalised or (self.scores, self.row_of)
        if self.terms is not None and size > 1:
            steps_left = self.sentences.caps - self.position - 2
            best, banks = allocate(
                self.terms, best, self.live.running, scores, row_of, steps_left, 2 * size
            )
        running, parents, tokens = best
        chosen = self.row_of.gather(1, parents), tokens
        token_logprobs = token_scores = self.scores[chosen]
        if self.logprobs is not self.scores:
            token_logprobs = self.logprobs[chosen]
        totals = self.live.totals.gather(1, parents) + token_scores
        totals = totals.where(running.isfinite(), -math.inf)
        candidates = Candidates(totals, running, parents, tokens, token_logprobs)
        if self.watch:
            self.watch(self, candidates, self._floors(totals, banks), scores[row_of])
        if self.settings.prune is None:
            return candidates
        return candidates.without(totals < self._floors(totals, banks)).packed()

    def _floors(self, totals: Tensor, banks: Tensor | None) -> Tensor:
        """What is below these is pruned, [BG,1] or [BG,C]."""
        if banks is None:
            rivals = totals.amax(1, keepdim=True)
        else:  # each bank is pruned apart
            rivals = totals[:, None].where(banks[:, :, None] == banks[:, None], -math.inf).amax(2)
        prune = math.inf if self.settings.prune is None else self.settings.prune
        return rivals.maximum(self.best_finished[:, None]) - prune


class Strategy(Protocol):
    def choose(self, frontier: Frontier) -> Candidates:
        """Each group's candidates [BG,C], best first. 2K leave K survivors however many end."""


@dataclass(frozen=True)
class Beam:
    def choose(self, frontier: Frontier) -> Candidates:
        count = 2 * frontier.settings.beam
        best = frontier.best(frontier.live.totals, frontier.scores, frontier.row_of, count)
        return frontier.candidates(best)


@dataclass(frozen=True)
class Siblings:
    """A beam's k-th best extension is held back by k times the penalty (Li and Jurafsky, 2016)."""

    penalty: float

    def choose(self, frontier: Frontier) -> Candidates:
        totals, count = frontier.live.totals, 2 * frontier.settings.beam
        # Each beam stands alone first, to rank its own extensions.
        children, _, tokens = frontier.best(
            totals.reshape(-1, 1), frontier.scores, frontier.row_of.reshape(-1, 1), count
        )
        width = children.size(1)
        ranks = torch.arange(width, device=totals.device)  # from 0: a constant changes no choice
        held_back = (children - self.penalty * ranks).view(len(totals), -1)
        places = torch.arange(held_back.size(1), device=totals.device)
        best = top_columns(held_back, places, count)
        children, tokens = (part.view_as(held_back).gather(1, best) for part in (children, tokens))
        return frontier.candidates((children, best // width, tokens))
