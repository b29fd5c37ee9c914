"""Where each beam sits in the model's batch.

The groups of a sentence often hold the same hypothesis. It then takes one place, and one row.

Shapes: B sentences, G groups, K beams of a group, M places of a sentence, N rows.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from beamcli.search.candidates import Candidates

_TOKEN_BITS = 32


class Layout(NamedTuple):
    groups: int
    tokens: Tensor  # [B,M]
    parents: Tensor  # [B,M]: the places of the step before that these extend
    rows: Tensor  # [N]: those of the B x M places that hold a hypothesis
    places: Tensor  # [BG,K]: each beam's, among its sentence's M

    @staticmethod
    def start(batch: int, groups: int, start_id: int, device: torch.device) -> "Layout":
        tokens = torch.full((batch, 1), start_id, device=device)
        rows, places = torch.arange(batch, device=device), tokens.new_zeros(batch * groups, 1)
        return Layout(groups, tokens, torch.zeros_like(tokens), rows, places)

    @staticmethod
    def full(batch: int, groups: int, size: int, start_id: int, device: torch.device) -> "Layout":
        """A place and a row for every beam, alive or not."""
        tokens = torch.full((batch, groups * size), start_id, device=device)
        rows = torch.arange(tokens.numel(), device=device)
        places = rows.view(-1, size) % (groups * size)
        return Layout(groups, tokens, torch.zeros_like(tokens), rows, places)

    def row_of(self) -> Tensor:
        """Each beam's row, [BG,K]. An empty beam gets another's."""
        numbers = torch.arange(len(self.rows), device=self.rows.device)
        by_place = numbers.new_zeros(self.tokens.numel()).scatter_(0, self.rows, numbers)
        return self.by_beam(by_place.view_as(self.tokens))

    def follow_in_full(self, survivors: Candidates) -> "Layout":
        """The next step's, after a full one."""
        shape, parents = self.tokens.shape, self.places.gather(1, survivors.parents)
        return self._replace(tokens=survivors.tokens.reshape(shape), parents=parents.view(shape))

    def follow(self, survivors: Candidates, places: Tensor) -> "Layout":
        """The next step's. `places` holds the rows of `self.places` that `survivors` still has."""
        alive = survivors.totals.isfinite()
        parents = places.gather(1, survivors.parents)
        if self.groups > 1:
            return self._shared(parents << _TOKEN_BITS | survivors.tokens, alive)
        # An empty place follows the best beam, so that it keeps nothing else in the model's cache.
        parents = parents.where(alive, parents[:, :1])
        in_order = torch.arange(alive.size(1), device=alive.device).expand_as(alive)
        return Layout(1, survivors.tokens, parents, alive.flatten().nonzero()[:, 0], in_order)

    def _shared(self, keys: Tensor, alive: Tensor) -> "Layout":
        """One place for each of a sentence's different keys [BG,K]."""
        batch = len(keys) // self.groups
        keys, live = keys.view(batch, -1), alive.view(batch, -1)
        filler = keys.where(live, 0).amax(1, keepdim=True)  # a live beam's, as above
        ordered, order = keys.where(live, filler).sort(1)
        ranks = (ordered.diff(dim=1, prepend=ordered[:, :1]) > 0).cumsum(1)
        columns = torch.arange(int(ranks.max()) + 1, device=keys.device)
        unique = filler.repeat(1, len(columns)).scatter_(1, ranks, ordered)  # [B,M]
        return Layout(
            self.groups,
            tokens=unique % (1 << _TOKEN_BITS),
            parents=unique >> _TOKEN_BITS,
            rows=(columns <= ranks[:, -1:]).flatten().nonzero()[:, 0],
            places=torch.empty_like(ranks).scatter_(1, order, ranks).view(alive.shape),
        )

    def by_beam(self, by_place: Tensor) -> Tensor:
        """[B,M,...] -> [BG,K,...]"""
        sentences = torch.arange(len(self.places), device=self.places.device) // self.groups
        return by_place[sentences[:, None], self.places]
