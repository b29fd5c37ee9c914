"""The decoder's self-attention cache, shared by all beams of a sentence.

Each step appends one slot per beam, and a beam attends to the slots of its ancestors, so
reordering the beams moves no keys or values. Beams soon share most of their history: when the
cache is full, the slots that no beam descends from are dropped.

Shapes: B sentences, K beams, M slots in use, C slots allocated, H heads, E head width.
"""

import torch
from torch import Tensor


def make_room(
    ancestry: Tensor, positions: Tensor, caches: list[Tensor]
) -> tuple[Tensor, Tensor, list[Tensor]]:
    """Ensure K free slots. ancestry [B,K,M] bool, positions [B,M], caches [B,2,H,C,E] each."""
    batch, beams, used = ancestry.shape
    _, _, heads, capacity, head_width = caches[0].shape
    if used + beams <= capacity:
        return ancestry, positions, caches

    needed = ancestry.any(1)  # [B,M]
    kept = int(needed.sum(1).max())
    order = torch.argsort(needed.logical_not().to(torch.uint8), dim=1, stable=True)[:, :kept]
    # Copying the cache costs about as much as a few steps' attention to dead slots.
    spare = max(4 * beams, 16)
    # Whole rows of E values are gathered at once; the spare slots get a copy of slot 0.
    slots = torch.cat([order, order.new_zeros([batch, spare])], 1)
    starts = torch.arange(batch * 2 * heads, device=order.device).view(batch, -1, 1) * capacity
    rows = (starts + slots[:, None]).flatten()
    moved: list[Tensor] = []
    for cache in caches:
        if kept == 0:
            moved.append(cache.new_empty([batch, 2, heads, spare, head_width]))
        else:
            gathered = cache.reshape(-1, head_width).index_select(0, rows)
            moved.append(gathered.view(batch, 2, heads, -1, head_width))
    return (
        ancestry.gather(2, order[:, None].expand(-1, beams, -1)),
        positions.gather(1, order),
        moved,
    )


def append_slots(ancestry: Tensor, positions: Tensor, position: Tensor) -> tuple[Tensor, Tensor]:
    """Give each beam a slot of its own, at its sentence's position [B]."""
    batch, beams, _ = ancestry.shape
    new_slots = torch.eye(beams, dtype=torch.bool, device=ancestry.device).expand(batch, -1, -1)
    return (
        torch.cat([ancestry, new_slots], 2),
        torch.cat([positions, position[:, None].expand(-1, beams)], 1),
    )
