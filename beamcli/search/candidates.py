"""The best extensions of each sentence's beams, found without sorting the vocabulary.

Shapes: B sentences, K beams, N live beams of all sentences, V vocabulary, C candidates.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor


class Candidates(NamedTuple):
    """Each is [B,C], best first. A total of -inf marks a place that holds no candidate."""

    totals: Tensor
    parents: Tensor
    tokens: Tensor
    token_logprobs: Tensor

    def take(self, columns: Tensor) -> "Candidates":
        return Candidates(*(tensor.gather(1, columns) for tensor in self))


def best_candidates(totals: Tensor, logprobs: Tensor, rows: Tensor, count: int) -> Candidates:
    """The top `count` of totals [B,K] + logprobs [N,V]. Ties go to the lower beam, then token.

    `rows` [N] holds the place among the B x K beams of each row of `logprobs`.

    The top C entries lie within the C blocks of the vocabulary that have the highest maxima, so
    one pass for the maxima leaves only C blocks to rank.
    """
    beams, vocabulary = totals.size(1), logprobs.size(1)
    # A beam without a row reads row 0, to no effect: its total is -inf.
    row_of = rows.new_zeros(totals.numel())
    row_of[rows] = torch.arange(len(rows), device=rows.device)
    row_of = row_of.view_as(totals)
    width = 1 << (vocabulary.bit_length() - 1) // 2  # near sqrt(V), which balances the two stages
    maxima = _block_maxima(logprobs, width)[row_of]  # [B,K,blocks]
    blocks = maxima.size(2)
    block_totals = _without_nan(totals[:, :, None] + maxima).flatten(1)
    places = torch.arange(beams * blocks, device=totals.device)
    chosen = _top(block_totals, places, count)[:, :, None]  # [B,C,1]

    parents = chosen // blocks
    tokens = chosen % blocks * width + torch.arange(width, device=totals.device)  # [B,C,width]
    inside = tokens.clamp(max=vocabulary - 1)
    places = (parents * vocabulary + inside).flatten(1)
    token_logprobs = logprobs[row_of.gather(1, parents[:, :, 0])[:, :, None], inside].flatten(1)
    extended = totals.gather(1, parents[:, :, 0])[:, :, None] + token_logprobs.view_as(tokens)
    extended = _without_nan(extended).masked_fill_(tokens >= vocabulary, -math.inf).flatten(1)

    best = _top(extended, places, min(count, beams * vocabulary))
    places = places.gather(1, best)
    return Candidates(
        totals=extended.gather(1, best),
        parents=places // vocabulary,
        tokens=places % vocabulary,
        token_logprobs=token_logprobs.gather(1, best),
    )


def _block_maxima(logprobs: Tensor, width: int) -> Tensor:
    whole = logprobs.size(1) // width * width
    maxima = logprobs[:, :whole].unflatten(1, (-1, width)).amax(2)
    if whole == logprobs.size(1):
        return maxima
    return torch.cat([maxima, logprobs[:, whole:].amax(1, keepdim=True)], 1)


def _without_nan(values: Tensor) -> Tensor:
    """A sentence for which the model returned NaN must not upset the others."""
    return values.nan_to_num_(nan=-math.inf, neginf=-math.inf)


def _top(values: Tensor, places: Tensor, count: int) -> Tensor:
    """The columns of the highest float32 values, of which none is above 0; ties by lowest place.

    `topk` breaks ties as it likes, so it gets one integer that holds both: the bits of a float's
    magnitude sort as the magnitude does.
    """
    keys = (values.abs().view(torch.int32).long() << 32) + places
    return keys.topk(min(count, keys.size(1)), dim=1, largest=False).indices
