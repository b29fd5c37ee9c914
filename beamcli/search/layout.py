"""Where each beam sits in the model's batch.

The groups of a sentence often hold the same hypothesis. It then takes one place, and one row.

Shapes: B sentences, G groups, K beams of a group, M places of a sentence, N rows.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from beamcli.models.stepping import Rows
from beamcli.search.candidates import Candidates
from beamcli.search.settings import SearchSettings

_TOKEN_BITS = 32


class Layout(NamedTuple):
    groups: int
    tokens: Tensor  # [B,M]
    parents: Tensor  # [B,M]: the places of the step before that these extend
    rows: Tensor  # [N]: those of the B x M places that hold a hypothesis
    places: Tensor  # [BG,K]: each beam's, among its sentence's M

    @staticmethod
    def start(batch: int, settings: SearchSettings, device: torch.device) -> "Layout":
        """In fixed shapes every beam has a place and a row, alive or not."""
        width = settings.beam if settings.fixed_shapes else 1
        tokens = torch.full((batch, width), settings.start_id, device=device)
        beams = torch.arange(batch * max(width, settings.groups), device=device)
        places = beams.view(batch * settings.groups, -1) % width
        rows = torch.arange(tokens.numel(), device=device)
        return Layout(settings.groups, tokens, torch.zeros_like(tokens), rows, places)

    def as_rows(self, owners: Tensor, position: Tensor) -> Rows:
        """A sentence's places fill from the first, so a parent's place is also its row's rank."""
        columns = self.tokens, self.parents, owners[:, None].expand_as(self.tokens)
        is_full = len(self.rows) == self.tokens.numel()
        tokens, parents, owners = (
            column.flatten().contiguous() if is_full else column.take(self.rows)
            for column in columns
        )
        return Rows(tokens, parents, owners, position.repeat(len(tokens)))

    def row_of(self) -> Tensor:
        """Each beam's row, [BG,K]. An empty beam gets another's."""
        by_place = self.rows
        if len(self.rows) < self.tokens.numel():
            numbers = torch.arange(len(self.rows), device=self.rows.device)
            by_place = numbers.new_zeros(self.tokens.numel()).scatter_(0, self.rows, numbers)
        by_sentence = by_place.view_as(self.tokens).gather(
            1, self.places.reshape(len(self.tokens), -1)
        )
        return by_sentence.view_as(self.places)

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
