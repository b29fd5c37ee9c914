"""Sampling: each sample is a group of one beam, whose one candidate is drawn at random.

Shapes: L samples of all sentences, N rows, V vocabulary, W a block's width.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from beamcli.search.candidates import Candidates, block_width
from beamcli.search.strategies import Frontier

_FIRST_NUCLEUS = 64  # tokens; most nuclei are smaller, and sorting a whole row is slow


@dataclass(frozen=True)
class Sampling:
    """The filters apply in this order, each to what the one before has left, renormalised."""

    temperature: float = 1.0
    top_k: int | None = None
    top_p: float | None = None
    epsilon: float | None = None

    def choose(self, frontier: Frontier) -> Candidates:
        live, sentences = frontier.live, frontier.sentences
        samples = sentences.rows % frontier.settings.groups
        keys = _mix(_mix(_mix(sentences.seeds) + samples) + frontier.position)
        weights = self.weights(frontier.scores, frontier.settings.fixed_shapes)
        tokens = _draw(weights, frontier.row_of[:, 0], keys)[:, None]
        totals = live.totals + frontier.scores[frontier.row_of, tokens]
        return frontier.candidates((totals, torch.zeros_like(tokens), tokens))

    def weights(self, logprobs: Tensor, fixed_shapes: bool = False) -> Tensor:
        """[N,V], in proportion to the chance of each token. A row's likeliest has 1."""
        weights = (logprobs - logprobs.amax(1, keepdim=True)).div_(self.temperature).exp_()
        if self.top_k is not None and self.top_k < weights.size(1):
            weights.masked_fill_(weights < weights.topk(self.top_k).values[:, -1:], 0)
        if self.top_p is not None and self.top_p < 1:
            size = weights.size(1) if fixed_shapes else _FIRST_NUCLEUS
            floors = _nucleus_floors(weights, self.top_p * weights.sum(1, keepdim=True), size)
            weights.masked_fill_(weights < floors, 0)
        if self.epsilon:
            floors = (self.epsilon * weights.sum(1, keepdim=True)).clamp(max=1)
            weights.masked_fill_(weights < floors, 0)
        return weights


def _nucleus_floors(weights: Tensor, masses: Tensor, size: int) -> Tensor:
    """The least weight [N,1] among the fewest tokens that make up each row's mass [N,1]."""
    size = min(size, weights.size(1))
    top = weights.topk(size).values
    short = (top.cumsum(1) < masses).sum(1, keepdim=True)
    floors = top.gather(1, short.clamp(max=size - 1))
    if size < weights.size(1) and len(wider := (short[:, 0] == size).nonzero()[:, 0]):
        floors[wider] = _nucleus_floors(weights[wider], masses[wider], 16 * size)
    return floors


def _draw(weights: Tensor, rows: Tensor, keys: Tensor) -> Tensor:
    """A token [L] from each of these rows of `weights`: first its block, then its place in it.

    Each is a race, since rounding seldom changes a race's winner. Walking a cumulative sum would
    be simpler, but there any rounding moves every rare token, and so a sample would depend on its
    batch. Two stages need noise for 2 sqrt(V) entrants, not for V.
    """
    vocabulary, width = weights.size(1), block_width(weights.size(1))
    blocks = torch.nn.functional.pad(weights, (0, -vocabulary % width)).unflatten(1, (-1, width))
    block = _race(blocks.sum(2)[rows], keys)
    return (block * width + _race(blocks[rows, block], _mix(keys))).clamp(max=vocabulary - 1)


def _race(weights: Tensor, keys: Tensor) -> Tensor:
    """Each entrant takes an exponential time, at its weight as the rate. -> the first, [L]"""
    entrants = torch.arange(1, weights.size(1) + 1, device=keys.device)
    bits = _shifted(_mix(keys[:, None] + entrants), 12)
    times = -((bits.double() + 0.5) * math.ldexp(1, -52)).log()
    return (weights / times).argmax(1)


def _mix(keys: Tensor) -> Tensor:
    """SplitMix64 (Steele, Lea and Flood, 2014): noise that needs no generator, on any device."""
    keys = (keys + 1) * _signed(0x9E3779B97F4A7C15)
    keys = (keys ^ _shifted(keys, 30)) * _signed(0xBF58476D1CE4E5B9)
    keys = (keys ^ _shifted(keys, 27)) * _signed(0x94D049BB133111EB)
    return keys ^ _shifted(keys, 31)


def _shifted(keys: Tensor, bits: int) -> Tensor:
    """To the right, as if unsigned."""
    return keys >> bits & (1 << 64 - bits) - 1


def _signed(constant: int) -> int:
    return constant - (1 << 64)
