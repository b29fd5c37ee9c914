"""The built-in Transformer's steps on a GPU: nothing in the cache ever moves.

Each row writes its keys and values to a slot of one pool, and attends to the slots that its
ancestry lists. Reordering beams or dropping a sentence only changes those lists.

Shapes: B sentences, K beams, N rows, S source tokens, T target tokens, M slots, H heads, E head
width, V vocabulary.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from beamcli.kernels.plain import Kernels
from beamcli.models.stepping import Rows
from beamcli.models.transformer import Transformer


class _Rows(NamedTuple):
    tokens: Tensor  # [N]
    positions: Tensor  # [N]
    owners: Tensor  # [N]: their sentences, in the memory
    ancestry: Tensor  # [N,T]
    slots: Tensor  # [N]: where they write their keys and values
    bias: Tensor  # [1,H,T,T]


class _TargetKeys(NamedTuple):
    """As `DenseKeys`, for the slots of each row's ancestors."""

    kernels: Kernels
    rows: _Rows
    cache: Tensor  # [1,2,H,M,E]

    def attend(self, parts: Tensor, scale: float) -> Tensor:
        """[N,3,H,E] -> [N,H*E]"""
        kernels, rows, cache = self
        cache[0].index_copy_(2, rows.slots, parts[:, 1:].permute(1, 2, 0, 3))
        return kernels.attend(parts[:, 0], cache, rows.bias, rows.positions, scale, rows.ancestry)


class _SourceKeys:
    """As `DenseKeys`, for each row's sentence."""

    def __init__(self, kernels: Kernels, source: Tensor, bias: Tensor, owners: Tensor) -> None:
        self._kernels, self._arguments = kernels, (source, bias, owners)

    def attend(self, parts: Tensor, scale: float) -> Tensor:
        """[N,1,H,E] -> [N,H*E]"""
        self.query = parts[:, 0]
        return self._kernels.attend(self.query, *self._arguments, scale)


def _step(
    model: Transformer,
    kernels: Kernels,
    rows: _Rows,
    caches: Sequence[Tensor],  # [1,2,H,M,E] each
    source_bias: Tensor,  # [B,1,1,S]
    sources: Sequence[Tensor],  # [B,2,H,S,E] each
) -> tuple[Tensor, Tensor]:
    """-> logits [N,V], and the last layer's query of the source [N,H,E]"""
    hidden = model.embed(rows.tokens, rows.positions[:1])
    for layer, cache, source in zip(model.decoder, caches, sources, strict=True):
        source_keys = _SourceKeys(kernels, source, source_bias, rows.owners)
        hidden = layer(hidden, _TargetKeys(kernels, rows, cache), source_keys)
    return model.logits(hidden), source_keys.query


class Buckets(NamedTuple):
    """The sizes that a batch is padded to."""

    sentences: int
    beams: int
    source: int
    target: int
    prompts: int = 0  # the slots of a language model's prompts


class FixedAncestry:
    """Each step has its own run of slots, with one for every row."""

    def __init__(self, sizes: Buckets, device: torch.device) -> None:
        self._numbers = torch.arange(sizes.sentences * sizes.beams, device=device)
        self._firsts = self._numbers // sizes.beams * sizes.beams
        self._slots = self._numbers.new_zeros(len(self._numbers), sizes.target)

    def extend(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """-> each row's slots [N,T], and its own [N]"""
        own = self._numbers.add(rows.positions, alpha=len(self._numbers))
        self._slots = self._slots[self._firsts + rows.parents]
        return self._slots.index_copy_(1, rows.positions[:1], own[:, None]), own


class FixedStepper:
    """Runs every place in every step, with the same shapes. Its large tensors are views of
    `arena`, so that steppers of all sizes can take turns in one allocation."""

    def __init__(
        self,
        model: Transformer,
        kernels: Kernels,
        memory: list[Tensor],  # of `sizes.sentences` sentences
        sizes: Buckets,
        arena: Tensor,
        normalise: bool = True,
    ) -> None:
        self._model, self._kernels, self._normalise = model, kernels, normalise
        config, device, rows = model.config, arena.device, sizes.sentences * sizes.beams
        used = arena[: self.arena_size(model, sizes)].view(config.decoder_layers, -1)
        slot = 2 * config.heads * config.head_width
        caches, sources = used.tensor_split([rows * sizes.target * slot], 1)
        self._caches = caches.unflatten(1, (1, 2, config.heads, -1, config.head_width)).unbind()
        shape = (sizes.sentences, 2, config.heads, sizes.source, config.head_width)
        self._sources = sources.unflatten(1, shape).zero_().unbind()
        length = memory[1].size(3)
        for padded, source in zip(self._sources, memory[2:], strict=True):
            padded[:, :, :, :length] = source
        padding = (0, sizes.source - length)
        self._source_bias = torch.nn.functional.pad(memory[1], padding, value=float("-inf"))

        positions = torch.arange(sizes.target, device=device)
        self._bias = model.target_bias((positions - positions[:, None])[None])
        self._ancestry = FixedAncestry(sizes, device)
        self._query = arena.new_zeros(rows, config.heads, config.head_width)

    @staticmethod
    def arena_size(model: Transformer, sizes: Buckets) -> int:
        return (
            model.config.slot_size * sizes.sentences * (sizes.beams * sizes.target + sizes.source)
        )

    def step(self, rows: Rows) -> Tensor:
        ancestry = self._ancestry.extend(rows)
        inputs = _Rows(rows.tokens, rows.positions, rows.owners, *ancestry, self._bias)
        logits, self._query = _step(
            self._model, self._kernels, inputs, self._caches, self._source_bias, self._sources
        )
        return self._kernels.log_softmax(logits) if self._normalise else logits.float()

    def attention(self) -> Tensor:
        query = self._query.unflatten(0, (len(self._source_bias), -1)).transpose(1, 2)
        return self._model.weigh_source(query, self._sources[-1], self._source_bias).flatten(0, 1)
