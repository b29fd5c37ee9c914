"""Required terms, by dynamic beam allocation (Post and Vilar, 2018).

Candidates fall into banks by the number of term tokens that they still lack. The beam takes the
best of each bank, then the second best of each, and so on (Hu et al., 2019), so that hypotheses
which have paid for a term need not compete with those which have not.

Shapes: B groups, K beams, C candidates, M terms, L tokens of the longest, V vocabulary.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from beamcli.search.candidates import Extensions, best_extensions
from beamcli.search.rules import NO_TOKEN
from beamcli.search.state import Sentences, entries, repeats


class Terms(NamedTuple):
    """How far each beam has come with its sentence's terms."""

    ids: Tensor  # [B,M,L], padded with NO_TOKEN
    begun: Tensor  # [B,K,M,L]: whether the beam ends with the term's first 1, 2, ... tokens
    met: Tensor  # [B,K,M]: by itself or by an alternative
    heads: Tensor  # [B,M]: the longest of each term's alternatives
    costs: Tensor  # [B,M]: a head's tokens, and 0 for the others

    @staticmethod
    def start(sentences: Sentences, width: int) -> "Terms":
        ids, heads = sentences.terms, sentences.heads
        absent = (ids == NO_TOKEN)[:, None].repeat(1, width, 1, 1)
        costs = (ids != NO_TOKEN).sum(2) * (heads == torch.arange(ids.size(1), device=ids.device))
        return Terms(ids, torch.zeros_like(absent), absent.all(3), heads, costs)

    def keep(self, groups: Tensor | slice) -> "Terms":
        return Terms(*(tensor[groups] for tensor in self))

    def extend(self, parents: Tensor, tokens: Tensor) -> "Terms":
        continued = pad(entries(self.begun, parents)[..., :-1], (1, 0), value=True)
        begun = continued & (self.ids[:, None] == tokens[:, :, None, None])
        is_written = (self._progress(begun) == self._lengths()).float()
        heads = self.heads[:, None].expand_as(is_written)
        by_head = torch.zeros_like(is_written).scatter_add_(2, heads, is_written)
        met = entries(self.met, parents) | (by_head.gather(2, heads) > 0)
        return self._replace(begun=begun & ~met[..., None], met=met)

    def progress(self) -> Tensor:
        """The tokens of each unmet term that the beam ends with, [B,K,M]."""
        return self._progress(self.begun)

    def lacking(self) -> Tensor:
        """The fewest tokens that surely meet the rest, [B,K]."""
        return (self.costs[:, None] * ~self.met).sum(2) - self.progress().amax(2)

    def next_tokens(self) -> Tensor:
        """What takes each term further, [B,K,M]. For a met term it is any token."""
        return self.ids.transpose(1, 2).gather(1, self.progress()).clamp(min=0)

    def _lengths(self) -> Tensor:
        return (self.ids != NO_TOKEN).sum(2)[:, None]

    def _progress(self, begun: Tensor) -> Tensor:
        return (begun * torch.arange(1, begun.size(3) + 1, device=begun.device)).amax(3)


def allocate(
    terms: Terms,
    best: Extensions,  # [B,C]: the strategy's own choice
    running: Tensor,  # [B,K]
    scores: Tensor,  # [N,V], with each beam's row in
    row_of: Tensor,  # [B,K]
    steps_left: Tensor,  # [B]: after this one, and before the end token
    count: int,
) -> tuple[Extensions, Tensor]:
    """-> `count` candidates in the order of their claim to the beam, and their banks"""
    batch, width = running.shape
    _, _, likeliest = best_extensions(running.reshape(-1, 1), scores, row_of.reshape(-1, 1), 1)
    tokens = torch.cat([likeliest.view(batch, width, 1), terms.next_tokens()], 2)  # [B,K,1+M]
    sums = running[:, :, None] + scores[row_of[:, :, None], tokens]
    sums = sums.masked_fill(sums.isnan() | pad(terms.met, (1, 0)), -math.inf).flatten(1)
    sums, order = sums.sort(dim=1, descending=True, stable=True)
    further = sums, order // tokens.size(2), tokens.flatten(1).gather(1, order)
    sums, parents, tokens = (torch.cat(pair, 1) for pair in zip(best, further, strict=True))

    banks = terms.extend(parents, tokens).lacking()
    real = sums.isfinite() & (banks <= steps_left[:, None].clamp(min=0))
    real &= ~repeats((parents * scores.size(1) + tokens).where(real, -1))
    bank_count = terms.ids.size(1) * terms.ids.size(2) + 1
    members = (banks[:, :, None] == torch.arange(bank_count, device=banks.device)) & real[
        :, :, None
    ]
    ranks = members.cumsum(1).gather(2, banks[:, :, None])[:, :, 0]
    claims = ranks.where(real, ranks.size(1) + 1) * bank_count + banks
    order = claims.argsort(dim=1, stable=True)[:, :count]
    columns = sums.where(real, -math.inf), parents, tokens, banks
    sums, parents, tokens, banks = (column.gather(1, order) for column in columns)
    return (sums, parents, tokens), banks
