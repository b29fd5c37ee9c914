"""The built-in Transformer as C runs it: the encoder in one call, and each step in one.

Shapes: B sentences, K beams, N rows, S source tokens, L layers, H heads, E head width, D width.
"""

from ctypes import POINTER, c_void_p, pointer
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor

from beamcli.kernels import structs
from beamcli.kernels.cpu import ACTIVATIONS, CpuKernels, address
from beamcli.models.slots import RowStepper
from beamcli.models.transformer import Transformer

_NO_EMBEDDING = "a token is beyond the model's embeddings"


class CompiledTransformer:
    def __init__(self, model: Any, kernels: CpuKernels) -> None:
        """`model` has been through `use_kernels`. The C code keeps its tensors' addresses."""
        self.model: Transformer = model
        self.kernels, config = kernels, model.config
        projections = [pointer(layer.source_projection.weights.layer) for layer in model.decoder]
        self.struct = structs.Transformer(
            *(config.width, config.heads, config.head_width, config.feed_forward_width),
            *(config.positions, ACTIVATIONS.index(config.activation), config.gated),
            *(config.post_norm, config.norm_epsilon, config.attention_scale),
            *(config.embedding_scale, config.output_scale),
            _stack(
                model.encoder, model.source_embedding, model.encoder_positions, model.encoder_norm
            ),
            _stack(model.decoder, model.embedding, model.decoder_positions, model.decoder_norm),
            (POINTER(structs.Layer) * len(projections))(*projections),
        )
        self.past_bias = lru_cache(None)(partial(_past_bias, model))

    def encode(self, source: Tensor, mask: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """As the model's own, but with no state, since its stepper keeps the cache."""
        config, (batch, length) = self.model.config, source.shape
        if int(source.max()) >= len(self.model.source_embedding):  # C would read past the table
            raise IndexError(_NO_EMBEDDING)
        places, bias = mask.flatten().nonzero(), self.model.source_bias(source, mask)
        states = bias.new_zeros(batch, length, config.width)
        shape = config.decoder_layers, batch, 2, config.heads, length, config.head_width
        sources, scratch = bias.new_zeros(shape), self.scratch(len(places))
        self.kernels.library.encode(
            *(self.struct, len(places), batch, length),
            *(address(source, torch.long), address(places, torch.long), address(bias)),
            *bias.expand(batch, config.heads, -1, -1).stride()[:2],
            *map(address, (scratch, states, sources)),
        )
        return [states, torch.where(mask[:, None, None], 0.0, -torch.inf), *sources], []

    def scratch(self, rows: int) -> Tensor:
        return self.model.embedding.new_empty(self.kernels.library.pass_floats(self.struct, rows))


class CompiledStepper(RowStepper):
    def __init__(
        self, compiled: CompiledTransformer, memory: list[Tensor], normalise: bool
    ) -> None:
        config, self._compiled = compiled.model.config, compiled
        self._source_bias, *self._sources = memory[1:]
        batch, length = len(memory[0]), memory[0].size(1)
        cache = memory[0].new_empty(config.decoder_layers, 2, config.heads, 0, config.head_width)
        super().__init__(compiled.kernels, cache, batch, normalise, 2 * batch * length)
        addresses = (c_void_p * len(self._sources))(*map(address, self._sources))
        self._keys = structs.Keys(length, 0, 0, addresses, address(self._source_bias))

    def logits(self, tokens: Tensor, owners: Tensor, position: int) -> Tensor:
        compiled, keys, rows = self._compiled, self._keys, len(tokens)
        config = compiled.model.config
        if position >= keys.reach:
            keys.reach = max(128, 1 << position.bit_length())
            self._bias = compiled.past_bias(keys.reach)  # the cache may keep another thread's
            keys.bias = address(self._bias)
        keys.capacity, keys.caches = self._cache.size(3), self._cache.data_ptr()
        self._query = self._cache.new_empty(rows, config.heads, config.head_width)
        states, scratch = self._cache.new_empty(rows, config.width), compiled.scratch(rows)
        buffers = tokens, owners, self._ancestry, scratch, self._query, states
        sizes = rows, position, len(compiled.model.embedding)
        if not compiled.kernels.library.decode(
            compiled.struct, keys, *sizes, *map(Tensor.data_ptr, buffers)
        ):
            raise IndexError(_NO_EMBEDDING)
        return (self.output or compiled.model.output.forward)(states)

    def attention(self) -> Tensor:
        source, bias = self._sources[-1][self._sentences], self._source_bias[self._sentences]
        query = self._query[self._row_of].transpose(1, 2)
        return self._compiled.model.weigh_source(query, source, bias)


@torch.inference_mode()
def _past_bias(model: Transformer, reach: int) -> Tensor:
    """[H,reach], for the offsets up to 0."""
    bias = model.target_bias(torch.arange(1 - reach, 1).view(1, 1, -1))
    return bias[0, :, 0].expand(model.config.heads, -1).contiguous()


def _stack(layers: Any, embedding: Tensor, positions: Any, last_norm: Any) -> Any:
    names = "attention", "cross_attention", "feed_forward"
    sublayers = [
        structs.Sublayer(
            _scaling(part.norm), *(pointer(p.weights.layer) for p in (part.projection, part.output))
        )
        for layer in layers
        for part in (getattr(layer, name) for name in names if hasattr(layer, name))
    ]
    return structs.Stack(
        *(len(layers), (structs.Sublayer * len(sublayers))(*sublayers)),
        *(address(embedding), address(positions.table)),
        *(_scaling(positions.norm), _scaling(last_norm)),
    )


def _scaling(norm: Any) -> Any:
    return structs.Scaling(*(address(getattr(norm, name, None)) for name in ("weight", "bias")))
