"""Diverse beam search (Vijayakumar et al., 2016): groups choose in turn, shunning earlier choices.

Shapes: B sentences, G groups, K beams of a group, n one group's live beams in all sentences,
C candidates, T tokens so far, V vocabulary.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from beamcli.search.candidates import Candidates, best_extensions
from beamcli.search.similarity import Similarity
from beamcli.search.strategies import Frontier


@dataclass(frozen=True)
class Diverse:
    start_similarity: Callable[[Tensor], Similarity]  # given zeros [B,V], anew in each step
    strengths: tuple[float, ...]  # by step; the last holds from then on

    def choose(self, frontier: Frontier) -> Candidates:
        groups, live = frontier.settings.groups, frontier.live
        batch, vocabulary = len(live.totals) // groups, frontier.logprobs.size(1)
        strength = self.strengths[min(live.length, len(self.strengths) - 1)]
        count = min(2 * frontier.settings.group_size, live.totals.size(1) * vocabulary)
        similarity = self.start_similarity(frontier.logprobs.new_zeros(batch, vocabulary))

        by_group = [Candidates.none(batch, count, live.totals.device)] * groups
        busy = live.totals.isfinite().view(batch, groups, -1).any(2).any(0).nonzero()[:, 0].tolist()
        for index in busy:
            own = frontier.group(index)
            by_group[index] = _choose(own, similarity, 0 if index == busy[0] else strength, count)
            if strength and index != busy[-1]:
                similarity.add(*_taken(own, by_group[index]))
        return Candidates(
            *(torch.stack(parts, 1).flatten(0, 1) for parts in zip(*by_group, strict=True))
        )


def _choose(group: Frontier, similarity: Similarity, strength: float, count: int) -> Candidates:
    alive = group.live.totals.isfinite()
    owners, beams = alive.nonzero(as_tuple=True)  # [n]
    scores = group.logprobs.index_select(0, group.row_of[owners, beams])  # [n,V]
    if strength:
        scores -= similarity.of(owners, group.live.ids[owners, beams]).mul_(strength)
    row_of = (alive.flatten().cumsum(0) - 1).clamp(min=0).view(alive.shape)
    return group.candidates(*best_extensions(group.live.running, scores, row_of, count))


def _taken(group: Frontier, candidates: Candidates) -> tuple[Tensor, Tensor]:
    """Those that finish in this step or survive it -> their sentences [n] and ids [n,T+1]."""
    size = group.settings.group_size
    real = candidates.totals.isfinite()
    taken = real & (torch.arange(real.size(1), device=real.device) < size)
    if size > 1:  # a lone beam that finishes has no survivor
        going = real & (candidates.tokens != group.settings.end_id)
        taken |= going & (going.cumsum(1) <= size)
    owners, columns = taken.nonzero(as_tuple=True)
    prefixes = group.live.ids[owners, candidates.parents[owners, columns]]
    return owners, torch.cat([prefixes, candidates.tokens[owners, columns, None]], 1)
