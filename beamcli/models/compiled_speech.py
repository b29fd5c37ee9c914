"""The `SpeechTransformer` of transformer.py, as kernels/c/transformer.c takes it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from beamcli.kernels import structs
from beamcli.kernels.arrays import Array
from beamcli.kernels.library import ACTIVATIONS, Library
from beamcli.models.compiled import CompiledSources
from beamcli.models.compiled_transformer import CompiledTransformer
from beamcli.models.config import SpeechConfig
from beamcli.models.prompt_layout import KEY_BLOCK
from beamcli.models.spectrogram import log_mel


class CompiledSpeech(CompiledTransformer):
    def __init__(
        self, config: SpeechConfig, blocks: Mapping[str, memoryview], library: Library
    ) -> None:
        super().__init__(config, blocks, library)
        self.struct.has_long_sources = True

    def read(self, sources: Sequence[Any]) -> CompiledSources:
        """Each source is numpy's samples."""
        config, lists = self.config, (list[Array](), list[Any]())
        rows, capacity = config.frames, -(-config.frames // KEY_BLOCK) * KEY_BLOCK
        for samples in sources:
            keys = Array("f", config.decoder_layers, 2, config.heads, capacity, config.head_width)
            vectors, lengths = self._convolved(log_mel(samples, config)), Array.of_integers([rows])
            self.run(
                self.library.encode, rows, None, lengths, self.memory(rows), vectors, keys, capacity
            )
            lists[0].append(keys)
            lists[1].append(structs.Sentence((keys.data_ptr(), capacity, rows)))
        return CompiledSources(self, *lists)

    def _convolved(self, hidden: np.ndarray) -> Array:
        """[2S,bins] -> [S,D], with the positions added"""
        for index in range(2):
            depth, padded = hidden.shape[1], np.pad(hidden, [(1, 1), (0, 0)]).ravel()
            windows = np.lib.stride_tricks.sliding_window_view(padded, 3 * depth)
            windows = np.ascontiguousarray(windows[:: (index + 1) * depth])
            inputs = Array("f", *windows.shape, memory=windows.data.cast("B"))
            output = self._linear(f"convolutions.{index}").apply(inputs, self.states)
            both = output.data_ptr(), output.data_ptr()
            self.library.activate(ACTIVATIONS.index("gelu"), *output.shape, False, *both)
            hidden = np.reshape(output.values(), output.shape)
        hidden += np.frombuffer(self._blocks["encoder_positions.table"], np.float32).reshape(
            output.shape
        )
        return output
