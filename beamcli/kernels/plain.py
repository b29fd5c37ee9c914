"""What a set of kernels does, and the plain way to do it. The others are tested against this one.

Shapes: N rows, G groups of keys, Q queries of a group, H heads, E head width, M slots of a group,
T keys of a row, V vocabulary.
"""

from typing import NamedTuple

import torch
from torch import Tensor

_MOST_SCORES = 1 << 25


class Context(NamedTuple):
    """The keys of a language model's rows, in their order."""

    # [N,4]: so many of the prompts' first slots; from which slot on, and how many more; and so
    # many of `slots`
    spans: Tensor
    slots: Tensor  # [N,T], among the outputs


class Kernels:
    def attend(
        self,
        query: Tensor,  # [N,H,E], contiguous within a row
        keys_values: Tensor,  # [G,2,H,M,E], contiguous
        bias: Tensor,  # [G,H,Q,T]; G and H may be 1. -inf hides a key, whatever its slot holds.
        places: Tensor,  # [N]: each row's among the G x Q queries
        scale: float,
        slots: Tensor | None = None,  # [N,T]: where each row's keys are. Default: the first T.
    ) -> Tensor:
        """-> [N,H*E]"""
        _, _, queries, length = bias.shape
        groups = places // queries
        if slots is None:
            slots = torch.arange(length, device=query.device)[None]
        row_bias = bias.expand(len(keys_values), -1, -1, -1)[groups, :, places % queries]
        row_cache = keys_values[groups[:, None], :, :, slots].permute(2, 0, 3, 1, 4)  # [2,N,H,T,E]
        keys, values = row_cache.float().masked_fill(row_bias.isneginf()[..., None], 0)
        scores = (keys * query[:, :, None]).sum(3) * scale + row_bias
        return (scores.softmax(2)[..., None] * values).sum(2).flatten(1).to(query.dtype)

    def store_prompt(self, prompts: Tensor, slots: Tensor, keys: Tensor, values: Tensor) -> None:
        """Puts keys and values [N,G,E] into prompts [2,G,P,E], as `attend_causal` reads them."""
        prompts.index_copy_(2, slots, torch.stack([keys, values]).transpose(1, 2))

    def attend_causal(
        self,
        query: Tensor,  # [N,H,E], contiguous within a row; here G groups of heads share keys
        prompts: Tensor,  # [2,G,P,E], contiguous
        outputs: Tensor,  # [2,G,M,E], contiguous
        context: Context,
        scale: float,
        window: int,  # a row sees only so many of its last keys, unless this is 0
        cap: float,  # scores are squashed to within this, unless it is 0
    ) -> Tensor:
        """-> [N,H*E]"""
        (rows, heads, width), (_, groups, size, _) = query.shape, prompts.shape
        length = context.slots.size(1)
        if rows > 1 and rows * (heads * size + 2 * groups * length * width) > _MOST_SCORES:
            halves = zip(query.chunk(2), *(part.chunk(2) for part in context), strict=True)
            settings = scale, window, cap
            attend = Kernels.attend_causal
            return torch.cat(
                [attend(self, q, prompts, outputs, Context(*c), *settings) for q, *c in halves]
            )
        shared, start, count, written = context.spans[:, :, None].unbind(1)
        slots, steps = (torch.arange(n, device=query.device) for n in (size, length))
        in_rest = (slots >= start) & (slots < start + count)
        places = torch.cat(
            [(slots - start + shared).where(in_rest, slots), shared + count + steps], 1
        )
        visible = torch.cat([(slots < shared) | in_rest, steps < written], 1)  # [N,P+T]
        if window:
            visible &= places >= shared + count + written - window

        # A slot that no row sees may hold anything.
        keys, values = prompts.where(visible[:, :size].any(0)[:, None], 0)
        own_keys, own_values = outputs[:, :, context.slots].where(visible[:, size:, None], 0)
        asked = query.unflatten(1, (groups, -1)).transpose(0, 1)  # [G,N,H/G,E]
        by_prompt = (asked.flatten(1, 2) @ keys.mT).unflatten(1, (rows, -1))
        scores = torch.cat([by_prompt, asked @ own_keys.mT], 3).float() * scale
        scores = (scores / cap).tanh() * cap if cap else scores
        weights = scores.where(visible[:, None], -torch.inf).softmax(3).to(query.dtype)
        mixed = (weights[..., :size].flatten(1, 2) @ values).unflatten(1, (rows, -1))
        return (mixed + weights[..., size:] @ own_values).transpose(0, 1).flatten(1)

    def extend_ancestry(self, ancestry: Tensor, parents: Tensor, capacity: int) -> Tensor | None:
        """The slots of each row's parent [N,T], then one that no row needs. None if too few are."""
        ancestry = ancestry[parents]
        is_free = ancestry.new_ones(capacity, dtype=torch.bool).index_fill_(
            0, ancestry.flatten(), 0
        )
        free = is_free.nonzero()[: len(parents)]
        return torch.cat([ancestry, free], 1) if len(free) == len(parents) else None

    def log_softmax(self, logits: Tensor) -> Tensor:
        """[N,V] -> the same in float32. May overwrite `logits`."""
        return logits.log_softmax(1, dtype=torch.float32)
