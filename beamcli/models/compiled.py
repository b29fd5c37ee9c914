"""A built-in architecture as C runs it, from packed weights and with no torch.

Its sentences share no cache, so any of them can take a step together.

Shapes: N rows, D width, V vocabulary.
"""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from ctypes import addressof, pointer
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from beamcli.errors import RunError
from beamcli.kernels import structs
from beamcli.kernels.arrays import Array, Scratch, address_of, as_tensor
from beamcli.kernels.library import Library, Linear
from beamcli.models.stepping import Numbers, Rows

Output = Callable[[Array, Scratch], Array]  # the decoder's states [N,D] -> logits

_NO_EMBEDDING, _NO_MEMORY = 1, 2  # as in caches.h
_LOGITS_AT_ONCE = 96  # rows, which then stay in the processor's cache


class CompiledModel(ABC):
    struct: Any
    # Its functions in the library
    pass_floats: Any
    read_outputs: Any

    def __init__(self, config: Any, blocks: Mapping[str, memoryview], library: Library) -> None:
        self.config, self.library, self._blocks = config, library, blocks
        self.output = self._linear("output")
        self.states, self._scratch, self._logits = Scratch(), Scratch(), Scratch()

    @abstractmethod
    def read(self, sources: Sequence[list[int]]) -> "CompiledSources": ...

    @abstractmethod
    def decode(self, sentences: Array, rows: Rows, states: Array, weights: Array | None) -> None:
        """Fills `states`, and any `weights` [N,heads,source tokens]."""

    def logits(self, states: Array, output: Output | None = None) -> Array:
        """The thread's next call overwrites them."""
        return (output or self.output.apply)(states, self._logits)

    def embeddings(self) -> Any:
        shape = self.config.vocabulary_size, self.config.width
        return as_tensor(Array("f", *shape, memory=self._blocks["embedding"]))

    def memory(self, rows: int) -> Array:
        return self._scratch.floats(self.pass_floats(self.struct, rows))

    def run(self, function: Any, *arguments: Any) -> None:
        given = (a.data_ptr() if hasattr(a, "data_ptr") else a for a in arguments)
        status = function(self.struct, *given)
        if status == _NO_MEMORY:
            raise MemoryError
        if status == _NO_EMBEDDING:
            raise RunError("the model failed: a token is beyond the model's embeddings")

    def _linear(self, name: str) -> Linear:
        return Linear(self.library, self._blocks[name])

    def _layer(self, name: str) -> Any:
        return pointer(self._linear(name).layer)

    def _address(self, name: str) -> int | None:
        return address_of(self._blocks[name]) if name in self._blocks else None

    def _scaling(self, name: str) -> Any:
        return structs.Scaling(self._address(f"{name}.weight"), self._address(f"{name}.bias"))


@dataclass(frozen=True)
class CompiledSources:
    model: CompiledModel
    keys: Sequence[Array]  # which each sentence points to
    sentences: list[Any]  # each a `Sentence` that has no cache yet
    states: Sequence[Array] = ()  # an encoder's, [tokens,D] for each sentence
    output: Output | None = None  # in place of the model's output layer

    def select(self, places: Sequence[int]) -> "CompiledSources":
        lists = self.keys, self.sentences, self.states
        keys, sentences, states = ([each[at] for at in places if each] for each in lists)
        return replace(self, keys=keys, sentences=sentences, states=states)

    def stepper(self, normalise: bool) -> "CompiledStepper":
        sentences = list(map(structs.Sentence.from_buffer_copy, self.sentences))
        stepper = CompiledStepper(self, list(map(addressof, sentences)), normalise)
        weakref.finalize(stepper, _free, self.model.library, sentences).atexit = False
        return stepper

    def teacher_force(self, sequences: Sequence[list[int]]) -> list[float]:
        model, width = self.model, self.model.config.width
        tokens = Array.of_integers(chain(*(ids[:-1] for ids in sequences)))
        lengths = Array.of_integers(len(ids) - 1 for ids in sequences)
        sentences, count = Array.of_integers(map(addressof, self.sentences)), len(tokens)
        states = model.states.floats(count, width)
        model.run(
            model.read_outputs, sentences, count, tokens, lengths, model.memory(count), states
        )
        wanted, found = [token for ids in sequences for token in ids[1:]], list[float]()
        if max(wanted) >= model.output.layer.columns:
            raise RunError("the model failed: a token is beyond the model's output layer")
        for first in range(0, count, _LOGITS_AT_ONCE):
            piece = wanted[first : first + _LOGITS_AT_ONCE]
            logits = model.logits(states.rows(first, len(piece)))
            model.library.log_softmax(*logits.shape, logits.data_ptr())
            values, vocabulary = logits.values(), logits.shape[1]
            found += (values[row * vocabulary + token] for row, token in enumerate(piece))
        return found

    def attention(self, sequences: Sequence[list[int]], heads: Sequence[int]) -> list[Any]:
        import numpy as np  # too slow an import for every run

        model, config, lengths = self.model, self.model.config, list(map(len, sequences))
        wanted = heads or range(config.decoder_layers * config.heads)
        layers, in_layer = np.divmod(wanted, config.heads)
        depth, count = int(max(layers)) + 1, sum(lengths)
        longest = max(sentence.source.length for sentence in self.sentences)
        weights = model.states.floats(depth, count, config.heads, longest)
        sentences = Array.of_integers(map(addressof, self.sentences))
        given = count, Array.of_integers(chain(*sequences)), Array.of_integers(lengths)
        outputs = model.memory(count), weights, longest, depth
        model.run(model.library.read_attention, sentences, *given, *outputs)
        shown = np.reshape(weights.values(), weights.shape)
        parts = np.split(shown[layers, :, in_layer], np.cumsum(lengths)[:-1], 1)
        found = []
        for part, sentence, keys in zip(parts, self.sentences, self.keys, strict=True):
            first = (sentence.source.store - keys.data_ptr()) // (4 * config.head_width)
            slots = slice(first, first + sentence.source.length)
            values = np.reshape(keys.values(), keys.shape)[layers, 1, in_layer, slots]
            # By the norm of each value, as in attention.py
            part = part[:, :, : values.shape[1]] * np.linalg.norm(values, axis=2)[:, None]
            found.append(part / (part.sum(2, keepdims=True) + 1e-30))
        return found

    def mean_states(self, texts: Sequence[range]) -> Array:
        """[sources,D], over these places of each source"""
        means = Array("f", len(texts), self.model.config.width)
        for row, (states, text) in enumerate(zip(self.states, texts, strict=True)):
            own = states.rows(text.start, len(text))
            self.model.library.mean_of(own.data_ptr(), *own.shape, means.rows(row, 1).data_ptr())
        return means


def _free(library: Library, sentences: list[Any]) -> None:
    for sentence in sentences:
        library.free_cache(addressof(sentence))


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
        states, self._weights = model.states.floats(count, model.config.width), None
        if self.shows_attention:
            longest = max(map(len, self._sources.states))
            self._weights = Array("f", count, model.config.heads, longest)
        model.decode(self._sentences, rows, states, self._weights)
        logits = model.logits(states, self.output)
        if self._normalise:
            model.library.log_softmax(*logits.shape, logits.data_ptr())
        return logits

    def release(self, place: int) -> None:
        """The cache of a sentence that has ended."""
        self._sources.model.library.free_cache(self._sentences.values()[place])

    def attention(self) -> Numbers:
        return as_tensor(self._weights).mean(1)
