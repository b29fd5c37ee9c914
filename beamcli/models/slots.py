"""The built-in Transformer's quick steps: nothing in the cache ever moves.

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
from beamcli.models.contract import running_the_model
from beamcli.models.transformer import Transformer


class _Rows(NamedTuple):
    tokens: Tensor  # [N]
    position: Tensor  # [1]
    owners: Tensor  # [N]: their sentences, in the memory
    ancestry: Tensor  # [N,T]
    slots: Tensor  # [N]: where they write their keys and values
    bias: Tensor  # [1,H,T,T], or its one row for this position
    bias_rows: Tensor  # [N]


class _TargetKeys(NamedTuple):
    """As `DenseKeys`, for the slots of each row's ancestors."""

    kernels: Kernels
    rows: _Rows
    cache: Tensor  # [1,2,H,M,E]

    def attend(self, parts: Tensor, scale: float) -> Tensor:
        """[N,3,H,E] -> [N,H*E]"""
        kernels, rows, cache = self
        cache[0].index_copy_(2, rows.slots, parts[:, 1:].permute(1, 2, 0, 3))
        return kernels.attend(parts[:, 0], cache, rows.bias, rows.bias_rows, scale, rows.ancestry)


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
    hidden = model.embed(rows.tokens, rows.position)
    for layer, cache, source in zip(model.decoder, caches, sources, strict=True):
        source_keys = _SourceKeys(kernels, source, source_bias, rows.owners)
        hidden = layer(hidden, _TargetKeys(kernels, rows, cache), source_keys)
    return model.logits(hidden), source_keys.query


def _attention(model: Transformer, query: Tensor, source: Tensor, source_bias: Tensor) -> Tensor:
    """query [B,K,H,E] -> [B,K,S]"""
    return model.weigh_source(query.transpose(1, 2), source, source_bias)


def unused_slots(ancestry: Tensor, capacity: int) -> Tensor:
    """Those that `ancestry` [N,T] does not list: N of them, or fewer if the pool is too small."""
    free = ancestry.new_ones(capacity, dtype=torch.bool).index_fill_(0, ancestry.flatten(), 0)
    return free.nonzero()[: len(ancestry), 0]


class SlotStepper:
    """Runs the live rows alone, and gives them the slots that no hypothesis needs any more."""

    def __init__(
        self, model: Transformer, kernels: Kernels, memory: list[Tensor], normalise: bool = True
    ) -> None:
        self._model, self._kernels, self._normalise = model, kernels, normalise
        self._source_bias, self._sources = memory[1], memory[2:]
        self._caches = [source[:1, :, :, :0] for source in self._sources]
        self._sentences = torch.arange(len(memory[0]), device=memory[0].device)
        self._row_of = self._sentences[:, None]  # [B,K]: each beam's row in the last step
        self._ancestry = self._row_of[:, :0]
        self._query = memory[0][:0]

    @running_the_model()
    def step(self, tokens: Tensor, parents: Tensor, rows: Tensor, position: int) -> Tensor:
        ancestry = self._ancestry[self._row_of.gather(1, parents).take(rows)]
        slots = self._free_slots(ancestry)
        self._ancestry = torch.cat([ancestry, slots[:, None]], 1)
        numbers = torch.arange(len(rows), device=rows.device)
        self._row_of = torch.zeros_like(tokens).put_(rows, numbers)
        offsets = torch.arange(-position, 1, device=rows.device).view(1, 1, -1)
        inputs = _Rows(
            tokens.take(rows),
            rows.new_full([1], position),
            self._sentences[rows // tokens.size(1)],
            self._ancestry,
            slots,
            self._model.target_bias(offsets),
            torch.zeros_like(rows),
        )
        logits, self._query = _step(
            self._model, self._kernels, inputs, self._caches, self._source_bias, self._sources
        )
        return self._kernels.log_softmax(logits) if self._normalise else logits.float()

    def attention(self) -> Tensor:
        source, bias = self._sources[-1][self._sentences], self._source_bias[self._sentences]
        return _attention(self._model, self._query[self._row_of], source, bias)

    def keep(self, sentences: Tensor) -> None:
        self._sentences, self._row_of = self._sentences[sentences], self._row_of[sentences]

    def _free_slots(self, ancestry: Tensor) -> Tensor:
        """One for each row."""
        _, _, heads, capacity, width = self._caches[0].shape
        slots = unused_slots(ancestry, capacity)
        if len(slots) == len(ancestry):
            return slots
        # Slots that are never written take no memory, so the first guess can be generous.
        source_slots = len(self._sources[0]) * self._sources[0].size(3)
        larger = 2 * max(capacity, source_slots) + 8 * len(ancestry)
        for index, cache in enumerate(self._caches):
            self._caches[index] = cache.new_empty(1, 2, heads, larger, width)
            self._caches[index][:, :, :, :capacity] = cache
        return self._free_slots(ancestry)


class Buckets(NamedTuple):
    """The sizes that a batch is padded to."""

    sentences: int
    beams: int
    source: int
    target: int
    prompts: int = 0  # the slots of a language model's prompts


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
        lead_ids: Sequence[int],  # as for `Primed`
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
        self._numbers = torch.arange(rows, device=device)
        self._owners = self._numbers // sizes.beams
        self._ancestry = self._numbers.new_zeros(rows, sizes.target)
        self._query = arena.new_zeros(rows, config.heads, config.head_width)
        self._lead, parents = len(lead_ids), self._numbers.new_zeros(sizes.sentences, sizes.beams)
        for index, token in enumerate(lead_ids):
            self.step(parents + token, parents, parents.new_full([1], index - self._lead))

    @staticmethod
    def arena_size(model: Transformer, sizes: Buckets) -> int:
        config, slots = model.config, sizes.sentences * (sizes.beams * sizes.target + sizes.source)
        return config.decoder_layers * slots * 2 * config.heads * config.head_width

    def step(self, tokens: Tensor, parents: Tensor, position: Tensor) -> Tensor:
        position = position + self._lead
        slots = position * len(self._numbers) + self._numbers
        self._ancestry = self._ancestry[self._owners * tokens.size(1) + parents.flatten()]
        self._ancestry.index_copy_(1, position, slots[:, None])
        bias_rows = position.repeat(len(slots))
        inputs = _Rows(
            tokens.flatten(), position, self._owners, self._ancestry, slots, self._bias, bias_rows
        )
        logits, self._query = _step(
            self._model, self._kernels, inputs, self._caches, self._source_bias, self._sources
        )
        return self._kernels.log_softmax(logits) if self._normalise else logits.float()

    def attention(self) -> Tensor:
        query = self._query.unflatten(0, (len(self._source_bias), -1))
        return _attention(self._model, query, self._sources[-1], self._source_bias)
