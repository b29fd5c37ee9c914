"""The encoder-decoder of transformer.py, as kernels/c/transformer.c takes it."""

import math
from collections.abc import Mapping, Sequence
from ctypes import POINTER
from itertools import accumulate, chain
from typing import Any

from beamcli.kernels import structs
from beamcli.kernels.arrays import Array
from beamcli.kernels.library import ACTIVATIONS, Library
from beamcli.models.compiled import CompiledModel, CompiledSources
from beamcli.models.config import TransformerConfig
from beamcli.models.stepping import Rows


class CompiledTransformer(CompiledModel):
    def __init__(
        self, config: TransformerConfig, blocks: Mapping[str, memoryview], library: Library
    ) -> None:
        super().__init__(config, blocks, library)
        self.pass_floats, self.read_outputs = library.pass_floats, library.read_outputs
        layers = range(config.decoder_layers)
        projections = [self._layer(f"decoder.{index}.source_projection") for index in layers]
        own_embedding = "source_embedding" if config.source_vocabulary_size else "embedding"
        self.struct = structs.Transformer(
            *(config.width, config.heads, config.head_width, config.feed_forward_width),
            *(config.positions, config.max_distance, ACTIVATIONS.index(config.activation)),
            *(config.gated, config.post_norm, config.norm_epsilon, config.attention_scale),
            *(config.embedding_scale, config.output_scale),
            self._stack("encoder", config.encoder_layers, own_embedding),
            self._stack("decoder", config.decoder_layers, "embedding"),
            (POINTER(structs.Layer) * len(projections))(*projections),
        )

    def read(self, sources: Sequence[list[int]]) -> CompiledSources:
        config, lengths = self.config, list(map(len, sources))
        tokens, count = Array.of_integers(chain(*sources)), sum(lengths)
        states = Array("f", count, config.width)
        keys = Array("f", config.decoder_layers, 2, config.heads, count, config.head_width)
        given = count, tokens, Array.of_integers(lengths)
        self.run(self.library.encode, *given, self.memory(count), states, keys, count)
        spans = list(zip(accumulate(lengths, initial=0), lengths, strict=False))
        sentences = [
            structs.Sentence((keys.data_ptr() + 4 * first * config.head_width, count, length))
            for first, length in spans
        ]
        return CompiledSources(
            self, [keys] * len(spans), sentences, [states.rows(*span) for span in spans]
        )

    def decode(self, sentences: Array, rows: Rows, states: Array, weights: Array | None) -> None:
        outputs = states, weights, weights.shape[2] if weights else 0
        self.run(
            self.library.decode, sentences, len(states), *rows, self.memory(len(states)), *outputs
        )

    def length_ratios(self, means: Array) -> list[float]:
        """As `LengthPredictor`."""
        hidden = self._linear("predictor.hidden").apply(means)
        both = hidden.data_ptr(), hidden.data_ptr()
        self.library.activate(ACTIVATIONS.index("tanh"), *hidden.shape, False, *both)
        outputs = self._linear("predictor.output").apply(hidden).values()
        return [max(value, 0) + math.log1p(math.exp(-abs(value))) for value in outputs]

    def _stack(self, stack: str, layers: int, embedding: str) -> Any:
        kinds = "attention", "cross_attention", "feed_forward"
        names = (f"{stack}.{index}.{kind}" for index in range(layers) for kind in kinds)
        sublayers = [
            structs.Sublayer(
                self._scaling(f"{name}.norm"),
                *map(self._layer, (f"{name}.projection", f"{name}.output")),
            )
            for name in names
            if f"{name}.output" in self._blocks
        ]
        return structs.Stack(
            *(layers, len(self._blocks[embedding]) // (4 * self.config.width)),
            (structs.Sublayer * len(sublayers))(*sublayers),
            *map(self._address, (embedding, f"{stack}_positions.table", f"{stack}_bias")),
            *map(self._scaling, (f"{stack}_positions.norm", f"{stack}_norm")),
        )
