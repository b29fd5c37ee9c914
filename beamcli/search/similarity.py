"""The diversity functions: how much a candidate resembles what earlier groups have just chosen.

One is made for each step, from zeros [B,V] and the position [1] that the step fills.

Shapes: B sentences, K beams of a group, C choices of a group, E choices of all earlier groups,
R room for an output's tokens, V vocabulary, D the vectors' width.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn.functional import normalize

from beamcli.options import DiversityName
from beamcli.search.state import last_tokens

_LEAST_NORM = 1e-12


class Chosen(NamedTuple):
    prefixes: Tensor  # [B,C,R]
    tokens: Tensor  # [B,C]
    weights: Tensor  # [B,C]: 1, or 0 in a place that holds no choice


class Similarity(Protocol):
    def add(self, chosen: Chosen) -> None:
        """Take in what a group has chosen."""

    def of(self, prefixes: Tensor) -> Tensor:
        """Of the beams [B,K,R], extended by each token -> [B,K,V] or [B,1,V], nowhere below 0."""


class Hamming:
    """The number of earlier beams that chose the same token."""

    def __init__(self, zeros: Tensor, position: Tensor) -> None:
        self._counts = zeros

    def add(self, chosen: Chosen) -> None:
        self._counts.scatter_add_(1, chosen.tokens, chosen.weights)

    def of(self, prefixes: Tensor) -> Tensor:
        return self._counts[:, None]


class _Historic:
    """For functions that compare whole beams."""

    def __init__(self, zeros: Tensor, position: Tensor) -> None:
        self._zeros, self._position = zeros, position
        self._chosen: list[Chosen] = []

    def add(self, chosen: Chosen) -> None:
        self._chosen.append(chosen)

    def _earlier(self) -> Chosen:
        return Chosen(*(torch.cat(parts, 1) for parts in zip(*self._chosen, strict=True)))

    def _sum_at(self, tokens: Tensor, values: Tensor) -> Tensor:
        """tokens [B,E], values [B,K,E] -> [B,K,V]"""
        sums = self._zeros.new_zeros(*values.shape[:2], self._zeros.size(1))
        return sums.scatter_add_(2, tokens[:, None].expand_as(values), values)


class Cumulative(_Historic):
    """The sum over earlier beams of exp(-the positions at which they differ)."""

    def of(self, prefixes: Tensor) -> Tensor:
        earlier = self._earlier()
        differences = (prefixes[:, :, None] != earlier.prefixes[:, None]).sum(3)  # [B,K,E]
        if_same = (-differences.float()).exp() * earlier.weights[:, None]
        if_other = if_same / math.e
        return self._sum_at(earlier.tokens, if_same - if_other).add_(if_other.sum(2, keepdim=True))


class Ngram(_Historic):
    """How often the n-gram that the token completes occurs in earlier beams."""

    def __init__(self, order: int, zeros: Tensor, position: Tensor) -> None:
        super().__init__(zeros, position)
        self._order = order

    def of(self, prefixes: Tensor) -> Tensor:
        room = prefixes.size(2)
        if room < self._order:
            return self._zeros[:, None]
        earlier = self._earlier()
        ids = earlier.prefixes.index_copy_(2, self._position, earlier.tokens[:, :, None])
        ngrams = ids.unfold(2, self._order, 1)  # [B,E,starts,order]
        whole = torch.arange(self._order - 1, room, device=ids.device) <= self._position
        context, _ = last_tokens(prefixes, self._position, self._order - 1)
        matches = (ngrams[:, None, :, :, :-1] == context[:, :, None, None]).all(4)
        counts = (matches & whole) * earlier.weights[:, None, :, None]
        return self._sum_at(ngrams[..., -1].flatten(1), counts.flatten(2))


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


class TokenCosine:
    """As Hamming, with max(0, cosine) in place of equality."""

    def __init__(self, vectors: Vectors, zeros: Tensor) -> None:
        self._vectors, self._sums = vectors.fit(zeros.size(1)), zeros

    def add(self, chosen: Chosen) -> None:
        table, norms = self._vectors.table, self._vectors.norms.clamp(min=_LEAST_NORM)
        cosines = normalize(table[chosen.tokens], dim=2, eps=_LEAST_NORM) @ table.T  # [B,C,V]
        cosines.div_(norms).relu_().scatter_(2, chosen.tokens[:, :, None], 1.0)
        self._sums += cosines.mul_(chosen.weights[:, :, None]).sum(1)

    def of(self, prefixes: Tensor) -> Tensor:
        return self._sums[:, None]


class NgramCosine:
    """The same for the summed vectors of the last `order` tokens."""

    def __init__(self, vectors: Vectors, order: int, zeros: Tensor, position: Tensor) -> None:
        self._vectors, self._order, self._position = vectors.fit(zeros.size(1)), order, position
        self._earlier: list[tuple[Tensor, ...]] = []  # one for each choice; [B,1,...] each

    def add(self, chosen: Chosen) -> None:
        table, (context, parts) = self._vectors.table, self._context(chosen.prefixes)
        directions = normalize(parts + table[chosen.tokens], dim=2, eps=_LEAST_NORM)
        tokens, weights = chosen.tokens[:, :, None], chosen.weights[:, :, None]
        columns = context, tokens, weights, directions, directions @ table.T
        self._earlier += zip(*(column.split(1, 1) for column in columns), strict=True)

    def of(self, prefixes: Tensor) -> Tensor:
        # With p the prefix's part and v a token's, cos(p + v, q) = (p·q + v·q) / |p + v|.
        context, parts = self._context(prefixes)
        squares = (parts * parts).sum(2, keepdim=True) + 2 * parts @ self._vectors.table.T
        norms = squares.add_(self._vectors.norms**2).clamp_(min=_LEAST_NORM).sqrt_()  # [B,K,V]
        sums = torch.zeros_like(norms)
        for other_context, token, weight, direction, token_dots in self._earlier:
            overlaps = (token_dots + (parts * direction).sum(2, keepdim=True)).relu_()
            # The same n-gram has a cosine of 1, even if its vectors are zeros.
            same = (context == other_context).all(2, keepdim=True)
            at = token.expand_as(same)
            overlaps.scatter_(2, at, norms.gather(2, at).where(same, overlaps.gather(2, at)))
            sums.addcmul_(overlaps, weight)
        return sums.div_(norms)

    def _context(self, prefixes: Tensor) -> tuple[Tensor, Tensor]:
        """The n-gram's tokens before its last, and the sum of their vectors [B,K,D]."""
        context, exists = last_tokens(prefixes, self._position, self._order - 1)
        return context, (self._vectors.table[context] * exists[:, None]).sum(2)


@dataclass(frozen=True)
class SimilarityStarter:
    """Equal for equal settings, so that searches can share a CUDA graph."""

    name: DiversityName
    order: int | None
    vectors: Vectors | None

    def __call__(self, zeros: Tensor, position: Tensor) -> Similarity:
        match self.name:
            case "hamming":
                return Hamming(zeros, position)
            case "cumulative":
                return Cumulative(zeros, position)
            case "ngram":
                return Ngram(self.order or 2, zeros, position)
            case "embedding":
                assert self.vectors is not None
                if self.order is None or self.order == 1:
                    return TokenCosine(self.vectors, zeros)
                return NgramCosine(self.vectors, self.order, zeros, position)
