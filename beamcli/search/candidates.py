"""The best extensions of each sentence's beams, found without sorting the vocabulary.

Shapes: B sentences, K beams, N live beams of all sentences, V vocabulary, C candidates.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

Extensions = tuple[Tensor, Tensor, Tensor]  # running scores, parents and tokens, [B,C] each


class Candidates(NamedTuple):
    """Each is [B,C], best first. A total of -inf marks a place that holds no candidate."""

    totals: Tensor
    running: Tensor  # the totals less all diversity penalties so far
    parents: Tensor
    tokens: Tensor
    token_logprobs: Tensor

    @staticmethod
    def none(batch: int, count: int, device: torch.device) -> "Candidates":
        empty = torch.full((batch, count), -math.inf, device=device)
        zeros = torch.zeros_like(empty, dtype=torch.long)
        return Candidates(empty, empty, zeros, zeros, empty)

    def first(self, count: int) -> "Candidates":
        return Candidates(*(tensor[:, :count] for tensor in self))

    def keep(self, sentences: Tensor | slice) -> "Candidates":
        return Candidates(*(tensor[sentences] for tensor in self))

    def without(self, dropped: Tensor) -> "Candidates":
        return self._replace(
            totals=self.totals.masked_fill(dropped, -math.inf),
            running=self.running.masked_fill(dropped, -math.inf),
        )

    def packed(self) -> "Candidates":
        """With the empty places last."""
        order = self.totals.isneginf().byte().argsort(dim=1, stable=True)
        return Candidates(*(tensor.gather(1, order) for tensor in self))


def block_width(vocabulary: int) -> int:
    """Near sqrt(V), which balances a choice among blocks against a choice within them."""
    return 1 << (vocabulary.bit_length() - 1) // 2


def best_extensions(totals: Tensor, logprobs: Tensor, row_of: Tensor, count: int) -> Extensions:
    """The top `count` of totals [B,K] + logprobs [N,V] -> those sums, their beams and tokens.

    `row_of` [B,K] holds each beam's row of `logprobs`. Ties go to the lower beam, then token.

    The top C entries lie within the C blocks of the vocabulary that have the highest maxima, so
    one pass for the maxima leaves only C blocks to rank.
    """
    beams, vocabulary = totals.size(1), logprobs.size(1)
    width = block_width(vocabulary)
    maxima = _block_maxima(logprobs, width)[row_of]  # [B,K,blocks]
    blocks = maxima.size(2)
    block_totals = _without_nan(totals[:, :, None] + maxima).flatten(1)
    places = torch.arange(beams * blocks, device=totals.device)
    chosen = top_columns(block_totals, places, count)[:, :, None]  # [B,C,1]

    parents = chosen // blocks
    tokens = chosen % blocks * width + torch.arange(width, device=totals.device)  # [B,C,width]
    inside = tokens.clamp(max=vocabulary - 1)
    places = (parents * vocabulary + inside).flatten(1)
    token_logprobs = logprobs[row_of.gather(1, parents[:, :, 0])[:, :, None], inside]
    extended = totals.gather(1, parents[:, :, 0])[:, :, None] + token_logprobs
    extended = _without_nan(extended).masked_fill_(tokens >= vocabulary, -math.inf).flatten(1)

    best = top_columns(extended, places, min(count, beams * vocabulary))
    places = places.gather(1, best)
    return extended.gather(1, best), places // vocabulary, places % vocabulary


def _block_maxima(logprobs: Tensor, width: int) -> Tensor:
    whole = logprobs.size(1) // width * width
    maxima = logprobs[:, :whole].unflatten(1, (-1, width)).amax(2)
    if whole == logprobs.size(1):
        return maxima
    return torch.cat([maxima, logprobs[:, whole:].amax(1, keepdim=True)], 1)


def _without_nan(values: Tensor) -> Tensor:
    """A sentence for which the model returned NaN must not upset the others."""
    return values.nan_to_num_(nan=-math.inf, neginf=-math.inf)


def top_columns(values: Tensor, places: Tensor, count: int) -> Tensor:
    """The columns of the highest float32 values, of which none is above 0; ties by lowest place.

    `topk` breaks ties as it likes, so it gets one integer that holds both: the bits of a float's
    magnitude sort as the magnitude does.
    """
    keys = (values.abs().view(torch.int32).long() << 32) + places
    return keys.topk(min(count, keys.size(1)), dim=1, largest=False).indices
