"""The built-in Transformer's quick steps: nothing in the cache ever moves.

Each row writes its keys and values to a slot of one pool, and attends to the slots that its
ancestry lists. Reordering beams or dropping a sentence only changes those lists.

Shapes: B sentences, K beams, N rows, S source tokens, T target tokens, M slots, H heads, E head
width, V vocabulary.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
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
    bias: Tensor  # [1,H,T,T]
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


class RowStepper(ABC):
    """Runs the live rows alone, and gives them the slots that no hypothesis needs any more."""

    output: Callable[[Tensor], Tensor] | None = None  # in place of the model's output layer

    def __init__(
        self, kernels: Kernels, cache: Tensor, batch: int, normalise: bool, least_slots: int = 0
    ) -> None:
        """`cache` is [layers,2,H,0,E]. On a CPU, slots that are never written take no memory."""
        self._kernels, self._cache, self._normalise = kernels, cache, normalise
        self._least_slots = least_slots
        self._sentences = torch.arange(batch, device=cache.device)
        self._row_of = self._sentences[:, None]  # [B,K]: each beam's row in the last step
        self._ancestry = self._row_of[:, :0]

    @abstractmethod
    def logits(self, tokens: Tensor, owners: Tensor, position: int) -> Tensor:
        """Of the rows of `_ancestry`, whose last slots they fill. -> [N,V]"""

    @abstractmethod
    def attention(self) -> Tensor: ...

    def step(self, tokens: Tensor, parents: Tensor, rows: Tensor, position: int) -> Tensor:
        parents = self._row_of.gather(1, parents).take(rows)
        numbers = torch.arange(len(rows), device=rows.device)
        self._row_of = torch.zeros_like(tokens).put_(rows, numbers)
        owners = self._sentences[rows // tokens.size(1)]
        return self.step_rows(tokens.take(rows), parents, owners, position)

    @running_the_model()
    def step_rows(self, tokens: Tensor, parents: Tensor, owners: Tensor, position: int) -> Tensor:
        """Given each row's token, its parent's row in the last step, and its sentence, [N] each."""
        extend, old = self._kernels.extend_ancestry, self._cache
        while (ancestry := extend(self._ancestry, parents, self._cache.size(3))) is None:
            slots = max(2 * old.size(3), self._least_slots) + 8 * len(parents)
            self._cache = old.new_empty(*old.shape[:3], slots, old.size(4))
            self._cache[:, :, :, : old.size(3)] = old
        self._ancestry = ancestry
        logits = self.logits(tokens, owners, position)
        return self._kernels.log_softmax(logits) if self._normalise else logits.float()

    def keep(self, sentences: Tensor) -> None:
        self._sentences, self._row_of = self._sentences[sentences], self._row_of[sentences]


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
        return (
            model.config.slot_size * sizes.sentences * (sizes.beams * sizes.target + sizes.source)
        )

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
        return self._model.weigh_source(query.transpose(1, 2), self._sources[-1], self._source_bias)
