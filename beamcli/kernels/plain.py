"""What a set of kernels does, and the plain way to do it. The others are tested against this one.

Shapes: N rows, G groups of keys, Q queries of a group, H heads, E head width, M slots of a group,
T keys of a row, V vocabulary.
"""

import torch
from torch import Tensor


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

    def log_softmax(self, logits: Tensor) -> Tensor:
        """[N,V] -> the same in float32. May overwrite `logits`."""
        return logits.log_softmax(1, dtype=torch.float32)
