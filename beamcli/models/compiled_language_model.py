"""The model of language_model.py, as kernels/c/language_model.c takes it."""

from collections.abc import Mapping, Sequence
from ctypes import c_int64
from itertools import chain

from beamcli.kernels import structs
from beamcli.kernels.arrays import Array
from beamcli.kernels.library import ACTIVATIONS, Library
from beamcli.models.compiled import CompiledModel, CompiledSources, Output
from beamcli.models.config import LanguageConfig
from beamcli.models.prompt_layout import PromptCaches, Row
from beamcli.models.stepping import Rows

_ROWS_AT_ONCE = 384  # whose activations stay in the processor's cache
_NORMS = ("attention", "feed_forward", "query", "key", "output", "narrowing")
_PRODUCTS = ("projection", "output", "widening", "narrowing")


class CompiledLanguageModel(CompiledModel, PromptCaches):
    def __init__(
        self, config: LanguageConfig, blocks: Mapping[str, memoryview], library: Library
    ) -> None:
        CompiledModel.__init__(self, config, blocks, library)
        PromptCaches.__init__(self, _ROWS_AT_ONCE)
        self.pass_floats, self.read_outputs = (
            library.causal_pass_floats,
            library.causal_read_outputs,
        )
        layers = [
            structs.Block(
                *(self._scaling(f"layers.{index}.{name}_norm") for name in _NORMS),
                *(self._layer(f"layers.{index}.{name}") for name in _PRODUCTS),
                window,
            )
            for index, window in enumerate(config.windows)
        ]
        ends = [token for token in config.end_ids if token < config.vocabulary_size]
        self.struct = structs.LanguageModel(
            *(config.vocabulary_size, config.width, config.heads, config.groups, config.head_width),
            *(config.feed_forward_width, len(layers), config.positions),
            *(ACTIVATIONS.index(config.activation), config.gated, config.norm_epsilon),
            *(config.attention_scale, config.attention_cap, config.embedding_scale),
            *(config.logit_cap, self._address("embedding"), self._address("positions")),
            *((self._address("rotations.0"), self._address("rotations.1")), self._scaling("norm")),
            *((structs.Block * len(layers))(*layers), (c_int64 * len(ends))(*ends), len(ends)),
        )

    def read(self, sources: Sequence[list[int]]) -> CompiledSources:
        cache, spans = self._cached(sources)
        sentences = [
            structs.Sentence((cache.data_ptr(), cache.shape[1], length), shared, first, ids[-1])
            for (shared, first, length), ids in zip(spans, sources, strict=True)
        ]
        return CompiledSources(self, [cache] * len(sentences), sentences)

    def decode(self, sentences: Array, rows: Rows, states: Array, weights: Array | None) -> None:
        count = len(states)
        self.run(self.library.causal_decode, sentences, count, *rows, self.memory(count), states)

    def logits(self, states: Array, output: Output | None = None) -> Array:
        logits = super().logits(states, output)
        self.library.finish_logits(self.struct, *logits.shape, logits.data_ptr())
        return logits

    def _new_cache(self, slots: int, known: int, kept: Array) -> Array:
        """[layers x 2 x groups,slots,head width]"""
        width = self.config.head_width
        cache, size = Array("f", self.config.slot_size // width, slots, width), 4 * known * width
        for run in range(len(cache) if known else 0):
            cache.rows(run, 1).memory[:size] = kept.rows(run, 1).memory[:size]
        return cache

    def _fill(self, cache: Array, rows: Sequence[Row]) -> None:
        given, memory = Array.of_integers(chain(*rows)), self.memory(len(rows))
        self.run(self.library.read_prompts, len(rows), given, cache, cache.shape[1], memory)
