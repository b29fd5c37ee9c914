"""The built-in Transformer as C runs it, from packed weights and with no torch.

Its sentences share no cache, so any of them can take a step together.

Shapes: N rows, S source tokens, L layers, H heads, E head width, D width.
"""

import math
import weakref
from collections.abc import Callable, Mapping, Sequence
from ctypes import POINTER, addressof, pointer
from dataclasses import dataclass, replace
from itertools import accumulate, chain
from typing import Any

from beamcli.errors import RunError
from beamcli.kernels import structs
from beamcli.kernels.arrays import Array, Scratch, address_of, as_tensor
from beamcli.kernels.library import ACTIVATIONS, Library, Linear
from beamcli.models.config import TransformerConfig
from beamcli.models.stepping import Numbers, Rows

Output = Callable[[Array, Scratch], Array]  # the decoder's states [N,D] -> logits

_NO_EMBEDDING, _NO_MEMORY = 1, 2  # as in transformer.c
_LOGITS_AT_ONCE = 96  # rows, which then stay in the processor's cache


class CompiledTransformer:
    def __init__(
        self, config: TransformerConfig, blocks: Mapping[str, memoryview], library: Library
    ) -> None:
        self.config, self.library, self._blocks = config, library, blocks
        self.output = self._linear("output")
        self.scratch, self.states, self.logits = Scratch(), Scratch(), Scratch()
        names = (f"decoder.{index}.source_projection" for index in range(config.decoder_layers))
        projections = [pointer(self._linear(name).layer) for name in names]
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

    def read(self, sources: Sequence[list[int]]) -> "CompiledSources":
        config, lengths = self.config, Array.of_integers(map(len, sources))
        tokens = Array.of_integers(chain(*sources))
        states = Array("f", len(tokens), config.width)
        keys = Array("f", len(tokens), config.slot_size)  # in truth [L,2,H,N,E]
        self.run(
            self.library.encode,
            len(tokens),
            tokens,
            lengths,
            self.pass_memory(tokens),
            states,
            keys,
        )
        firsts = accumulate(map(len, sources), initial=0)
        return CompiledSources(self, states, keys, [*zip(firsts, map(len, sources), strict=False)])

    def embeddings(self) -> Any:
        shape = self.config.vocabulary_size, self.config.width
        return as_tensor(Array("f", *shape, memory=self._blocks["embedding"]))

    def length_ratios(self, means: Array) -> list[float]:
        """As `LengthPredictor`."""
        hidden = self._linear("predictor.hidden").apply(means)
        both = hidden.data_ptr(), hidden.data_ptr()
        self.library.activate(ACTIVATIONS.index("tanh"), *hidden.shape, False, *both)
        outputs = self._linear("predictor.output").apply(hidden).values()
        return [max(value, 0) + math.log1p(math.exp(-abs(value))) for value in outputs]

    def pass_memory(self, rows: Numbers) -> Array:
        return self.scratch.floats(self.library.pass_floats(self.struct, len(rows)))

    def run(self, function: Any, *arguments: Any) -> None:
        given = (a.data_ptr() if hasattr(a, "data_ptr") else a for a in arguments)
        status = function(self.struct, *given)
        if status == _NO_MEMORY:
            raise MemoryError
        if status == _NO_EMBEDDING:
            raise RunError("the model failed: a token is beyond the model's embeddings")

    def _linear(self, name: str) -> Linear:
        return Linear(self.library, self._blocks[name])

    def _address(self, name: str) -> int | None:
        return address_of(self._blocks[name]) if name in self._blocks else None

    def _scaling(self, name: str) -> Any:
        return structs.Scaling(self._address(f"{name}.weight"), self._address(f"{name}.bias"))

    def _stack(self, stack: str, layers: int, embedding: str) -> Any:
        kinds = "attention", "cross_attention", "feed_forward"
        names = (f"{stack}.{index}.{kind}" for index in range(layers) for kind in kinds)
        sublayers = [
            structs.Sublayer(
                self._scaling(f"{name}.norm"),
                *(
                    pointer(self._linear(f"{name}.{part}").layer)
                    for part in ("projection", "output")
                ),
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


@dataclass(frozen=True)
class CompiledSources:
    model: CompiledTransformer
    states: Array  # [tokens of all sources,D]
    keys: Array
    spans: list[tuple[int, int]]  # each source's first token, and its length
    output: Output | None = None  # in place of the model's output layer

    def select(self, places: Sequence[int]) -> "CompiledSources":
        return replace(self, spans=[self.spans[place] for place in places])

    def stepper(self, normalise: bool) -> "CompiledStepper":
        sentences = self._sentences()
        stepper = CompiledStepper(self, list(map(addressof, sentences)), normalise)
        weakref.finalize(stepper, self.model.library.free_caches, sentences, len(sentences))
        return stepper

    def teacher_force(self, sequences: Sequence[list[int]]) -> list[float]:
        model, width, sentences = self.model, self.model.config.width, self._sentences()
        tokens = Array.of_integers(chain(*(ids[:-1] for ids in sequences)))
        lengths = Array.of_integers(len(ids) - 1 for ids in sequences)
        addresses, states = (
            Array.of_integers(map(addressof, sentences)),
            model.states.floats(len(tokens), width),
        )
        model.run(
            model.library.read_outputs,
            addresses,
            len(tokens),
            tokens,
            lengths,
            model.pass_memory(tokens),
            states,
        )
        wanted, found = [token for ids in sequences for token in ids[1:]], list[float]()
        if max(wanted) >= model.output.layer.columns:
            raise RunError("the model failed: a token is beyond the model's output layer")
        for first in range(0, len(wanted), _LOGITS_AT_ONCE):
            piece = wanted[first : first + _LOGITS_AT_ONCE]
            rows = Array("f", len(piece), width, memory=states.memory[4 * first * width :])
            logits = model.output.apply(rows, model.logits)
            model.library.log_softmax(*logits.shape, logits.data_ptr())
            values, vocabulary = logits.values(), logits.shape[1]
            found += (values[row * vocabulary + token] for row, token in enumerate(piece))
        return found

    def mean_states(self, texts: Sequence[range]) -> Array:
        """[sources,D], over these places of each source"""
        width = self.model.config.width
        means = Array("f", len(texts), width)
        for row, ((first, _), text) in enumerate(zip(self.spans, texts, strict=True)):
            start = self.states.data_ptr() + 4 * width * (first + text.start)
            self.model.library.mean_of(start, len(text), width, means.data_ptr() + 4 * width * row)
        return means

    def _sentences(self) -> Any:
        sentences, size = (structs.Sentence * len(self.spans))(), 4 * self.model.config.head_width
        for sentence, (first, length) in zip(sentences, self.spans, strict=True):
            sentence.source = self.keys.data_ptr() + first * size, len(self.keys), length
        return sentences


class CompiledStepper:
    shows_attention = False  # which costs time, so it must be asked for before a step

    def __init__(self, sources: CompiledSources, sentences: list[int], normalise: bool) -> None:
        self._sources, self._normalise, self.output = sources, normalise, sources.output
        self._sentences = Array.of_integers(sentences)

    @staticmethod
    def joined(steppers: Sequence["CompiledStepper"]) -> "CompiledStepper":
        """Their sentences one after the other, for as long as they themselves live."""
        sentences = [address for each in steppers for address in each._sentences.values()]
        return CompiledStepper(steppers[0]._sources, sentences, normalise=True)

    def step(self, rows: Rows) -> Array:
        model, count = self._sources.model, len(rows.tokens)
        states, longest = model.states.floats(count, model.config.width), 0
        self._weights = None
        if self.shows_attention:
            longest = max(length for _, length in self._sources.spans)
            self._weights = Array("f", count, model.config.heads, longest)
        memory = model.pass_memory(rows.tokens)
        model.run(
            model.library.decode,
            self._sentences,
            count,
            *rows,
            memory,
            states,
            self._weights,
            longest,
        )
        logits = (self.output or model.output.apply)(states, model.logits)
        if self._normalise:
            model.library.log_softmax(*logits.shape, logits.data_ptr())
        return logits

    def attention(self) -> Numbers:
        return as_tensor(self._weights).mean(1)
