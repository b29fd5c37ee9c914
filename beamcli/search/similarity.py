"""The diversity functions: how much a candidate resembles what earlier groups have just chosen.

One is made for each step. `owners` gives the sentence of each beam.

Shapes: B sentences, n beams, E earlier beams of all sentences, P pairs of a beam and an earlier one
of its sentence, T tokens so far, V vocabulary, D the vectors' width.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Protocol

import torch
from torch import Tensor

from beamcli.options import DiversityName

_LEAST_NORM = 1e-12


class Similarity(Protocol):
    def add(self, owners: Tensor, ids: Tensor) -> None:
        """Take in the beams [n,T+1] that a group has chosen."""

    def of(self, owners: Tensor, prefixes: Tensor) -> Tensor:
        """Of the beams [n,T], extended by each token -> a new tensor [n,V], nowhere below 0."""


class Hamming:
    """The number of earlier beams that chose the same token."""

    def __init__(self, zeros: Tensor) -> None:
        self._counts = zeros  # [B,V]

    def add(self, owners: Tensor, ids: Tensor) -> None:
        self._counts.index_put_((owners, ids[:, -1]), self._counts.new_ones(1), accumulate=True)

    def of(self, owners: Tensor, prefixes: Tensor) -> Tensor:
        return self._counts.index_select(0, owners)


class _Historic:
    """For functions that compare whole beams."""

    def __init__(self, zeros: Tensor) -> None:
        self._zeros = zeros
        self._owners: list[Tensor] = []
        self._ids: list[Tensor] = []

    def add(self, owners: Tensor, ids: Tensor) -> None:
        self._owners.append(owners)
        self._ids.append(ids)

    def _pairs(self, owners: Tensor) -> tuple[Tensor, Tensor]:
        """-> each pair's beam [P], and its earlier beam's ids [P,T+1]"""
        beams, earlier = (owners[:, None] == torch.cat(self._owners)).nonzero(as_tuple=True)
        return beams, torch.cat(self._ids)[earlier]

    def _sum_at(self, count: int, beams: Tensor, tokens: Tensor, values: Tensor) -> Tensor:
        sums = self._zeros.new_zeros(count, self._zeros.size(1))
        return sums.index_put_((beams, tokens), values, accumulate=True)


class Cumulative(_Historic):
    """The sum over earlier beams of exp(-the positions at which they differ)."""

    def of(self, owners: Tensor, prefixes: Tensor) -> Tensor:
        beams, earlier = self._pairs(owners)
        if_same = (-(prefixes[beams] != earlier[:, :-1]).sum(1).float()).exp()  # [P]
        if_other = if_same / math.e
        for_all = if_other.new_zeros(len(owners)).index_add_(0, beams, if_other)
        extra = self._sum_at(len(owners), beams, earlier[:, -1], if_same - if_other)
        return extra.add_(for_all[:, None])


class Ngram(_Historic):
    """How often the n-gram that the token completes occurs in earlier beams."""

    def __init__(self, order: int, zeros: Tensor) -> None:
        super().__init__(zeros)
        self._order = order

    def of(self, owners: Tensor, prefixes: Tensor) -> Tensor:
        start = prefixes.size(1) + 1 - self._order
        if start < 0:
            return self._zeros.index_select(0, owners)
        beams, earlier = self._pairs(owners)
        ngrams = earlier.unfold(1, self._order, 1)  # [P,positions,order]
        matches = (ngrams[:, :, :-1] == prefixes[beams, None, start:]).all(2)
        return self._sum_at(len(owners), beams[:, None], ngrams[:, :, -1], matches.float())


class Vectors:
    """A vector for each token [V,D]. What has only zeros resembles only itself."""

    def __init__(self, table: Tensor) -> None:
        self.table = table.float()
        self.norms = torch.linalg.vector_norm(self.table, dim=1)

    def fit(self, vocabulary: int) -> "Vectors":
        """An output layer may be padded beyond the vocabulary."""
        if len(self.table) != vocabulary:
            missing = vocabulary - len(self.table)
            return Vectors(torch.nn.functional.pad(self.table, (0, 0, 0, missing)))
        return self

    def directions(self, ids: Tensor) -> Tensor:
        """The sum of each row's vectors [n,k], at length 1 -> [n,D]"""
        return torch.nn.functional.normalize(self.table[ids].sum(1), dim=1, eps=_LEAST_NORM)


class TokenCosine:
    """As Hamming, with max(0, cosine) in place of equality."""

    def __init__(self, vectors: Vectors, zeros: Tensor) -> None:
        self._vectors, self._sums = vectors.fit(zeros.size(1)), zeros

    def add(self, owners: Tensor, ids: Tensor) -> None:
        vectors, tokens = self._vectors, ids[:, -1:]
        cosines = vectors.directions(tokens) @ vectors.table.T  # [n,V]
        cosines.div_(vectors.norms.clamp(min=_LEAST_NORM)).relu_().scatter_(1, tokens, 1.0)
        self._sums.index_add_(0, owners, cosines)

    def of(self, owners: Tensor, prefixes: Tensor) -> Tensor:
        return self._sums.index_select(0, owners)


class NgramCosine:
    """The same for the summed vectors of the last `order` tokens."""

    def __init__(self, vectors: Vectors, order: int, zeros: Tensor) -> None:
        self._vectors, self._order = vectors.fit(zeros.size(1)), order
        self._earlier: list[tuple[Tensor, Tensor, Tensor, Tensor]] = []

    def add(self, owners: Tensor, ids: Tensor) -> None:
        ngrams = ids[:, -self._order :]
        directions = self._vectors.directions(ngrams)
        self._earlier.append((owners, ngrams, directions, directions @ self._vectors.table.T))

    def of(self, owners: Tensor, prefixes: Tensor) -> Tensor:
        # With p the prefix's part and v a token's, cos(p + v, q) = (p·q + v·q) / |p + v|.
        table, starts = self._vectors.table, prefixes[:, 1 - self._order :]
        parts = table[starts].sum(1)  # [n,D]
        squares = (parts * parts).sum(1, keepdim=True) + 2 * parts @ table.T
        norms = squares.add_(self._vectors.norms**2).clamp_(min=_LEAST_NORM).sqrt_()  # [n,V]
        sums = torch.zeros_like(norms)
        for others, ngrams, directions, token_dots in self._earlier:
            beams, earlier = (owners[:, None] == others).nonzero(as_tuple=True)
            dots = (parts[beams] * directions[earlier]).sum(1, keepdim=True)  # [P,1]
            overlaps = token_dots[earlier].add_(dots).relu_()  # [P,V]
            same = (starts[beams] == ngrams[earlier, :-1]).all(1).nonzero()[:, 0]
            tokens = ngrams[earlier[same], -1]
            overlaps[same, tokens] = norms[beams[same], tokens]  # a cosine of 1, even for zeros
            sums.index_add_(0, beams, overlaps)
        return sums.div_(norms)


def similarity_starter(
    name: DiversityName, order: int | None, vectors: Callable[[], Vectors]
) -> Callable[[Tensor], Similarity]:
    match name:
        case "hamming":
            return Hamming
        case "cumulative":
            return Cumulative
        case "ngram":
            return partial(Ngram, order or 2)
        case "embedding" if order is None or order == 1:
            return partial(TokenCosine, vectors())
        case "embedding":
            return partial(NgramCosine, vectors(), order or 1)
