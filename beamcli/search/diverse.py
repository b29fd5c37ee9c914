"""Diverse beam search (Vijayakumar et al., 2016): groups choose in turn, shunning earlier choices.

Shapes: B sentences, K beams of a group, C candidates, V vocabulary.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from beamcli.search.candidates import Candidates
from beamcli.search.similarity import Chosen, Similarity
from beamcli.search.state import entries
from beamcli.search.strategies import Frontier


@dataclass(frozen=True)
class Diverse:
    start_similarity: Callable[[Tensor, Tensor], Similarity]  # given zeros [B,V] and the position
    strengths: tuple[float, ...]  # by step; the last holds from then on

    def choose(self, frontier: Frontier) -> Candidates:
        groups, live, position = frontier.settings.groups, frontier.live, frontier.position
        batch, vocabulary = len(live.totals) // groups, frontier.scores.size(1)
        count = 2 * frontier.settings.group_size
        similarity = self.start_similarity(frontier.scores.new_zeros(batch, vocabulary), position)
        strength = live.totals.new_full([1], self.strengths[-1])
        for step, scheduled in enumerate(self.strengths[:-1]):
            strength.masked_fill_(position == step, scheduled)

        by_group: dict[int, Candidates] = {}
        busy = _busy_groups(frontier)
        for index in busy:
            group = frontier.group(index)
            scores = group.scores.index_select(0, group.row_of.flatten())  # [BK,V]
            if index != busy[0]:
                scores.view(batch, -1, vocabulary).sub_(similarity.of(group.live.ids) * strength)
            row_of = torch.arange(len(scores), device=scores.device).view(batch, -1)
            best = group.best(group.live.running, scores, row_of, count)
            by_group[index] = group.candidates(best, (scores, row_of))
            if index != busy[-1]:
                similarity.add(_chosen(group, by_group[index]))
        none = Candidates.none(batch, by_group[busy[0]].totals.size(1), live.totals.device)
        parts = zip(*(by_group.get(index, none) for index in range(groups)), strict=True)
        return Candidates(*(torch.stack(part, 1).flatten(0, 1) for part in parts))


def _busy_groups(frontier: Frontier) -> list[int]:
    """Those that may have a live beam in some sentence."""
    groups, totals = frontier.settings.groups, frontier.live.totals
    if frontier.settings.fixed_shapes:
        return list(range(groups))
    alive = totals.isfinite().view(-1, groups, totals.size(1))
    return alive.any(2).any(0).nonzero()[:, 0].tolist()


def _chosen(group: Frontier, candidates: Candidates) -> Chosen:
    """The candidates that finish in this step or survive it. They are the first few."""
    size = group.settings.group_size
    real = candidates.totals.isfinite()
    taken = real & (torch.arange(real.size(1), device=real.device) < size)
    width = 1
    if size > 1:  # a lone beam that finishes has no survivor
        going = real & (candidates.tokens != group.settings.end_id)
        taken |= going & (going.cumsum(1) <= size)
        width = 2 * size if group.settings.fixed_shapes else _last_column(taken) + 1
    first = candidates.first(width)
    return Chosen(entries(group.live.ids, first.parents), first.tokens, taken[:, :width].float())


def _last_column(mask: Tensor) -> int:
    return int((mask * torch.arange(mask.size(1), device=mask.device)).max())
