"""The C library, and the linear layers that it packs. Neither needs torch."""

import ctypes
from functools import cache
from pathlib import Path
from typing import Any

from beamcli.kernels import structs
from beamcli.kernels.arrays import Array, Scratch, address_of, new_memory
from beamcli.kernels.libraries import usable_libraries

ACTIVATIONS = ("relu", "gelu", "gelu_tanh", "silu", "tanh")
_HEADER = 64  # bytes
_POINTERS = ("panels", "scales", "bias")


class Library:
    """Its other attributes are the functions that structs.py lists."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.processor, _, self.version = path.stem.partition("-")
        for loaded, signatures in (
            (ctypes.CDLL(str(path)), structs.LONG_CALLS),
            (ctypes.PyDLL(str(path)), structs.SHORT_CALLS),
        ):
            for name, (result, *arguments) in signatures.items():
                setattr(self, name, function := getattr(loaded, name))
                function.restype, function.argtypes = result, arguments
        self.use_amx(has_amx := self.ask_for_amx())
        self.processor += "+amx" * (has_amx and "vnni" in self.processor)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name)

    def packed(
        self,
        weight: Any,  # a tensor [columns,depth]
        bias: Any,
        int8: bool,
        precise: bool = False,  # in int8, keep 16 bits of the inputs even where 8 would be quicker
        has_sparse_inputs: bool = False,
    ) -> memoryview:
        """One block for a `Linear`: its `Layer` with offsets for pointers, and then its numbers."""
        weight = weight.float().contiguous()
        run = -(-4 * len(weight) // _HEADER) * _HEADER  # of the scales, and of the bias
        offsets = _HEADER + 2 * run, _HEADER * int8, (_HEADER + run) * (bias is not None)
        header = structs.Layer(*weight.shape, *offsets, self.precise_format() * (int8 and precise))
        if not int8:
            header.format = self.narrowest_format(
                weight.data_ptr(), weight.numel(), has_sparse_inputs
            )
        block = new_memory(offsets[0] + self.packed_bytes(header))
        block[: ctypes.sizeof(header)] = bytes(header)
        if bias is not None:
            block[offsets[2] : offsets[2] + 4 * len(bias)] = bias.float().numpy().tobytes()
        self.pack(Linear(self, block).layer, weight.data_ptr())
        return block


class Linear:
    """A layer's weights, as floats or as 8-bit integers with a scale for each output."""

    _scratch = Scratch()

    def __init__(self, library: Library, block: memoryview) -> None:
        self.library, self._block = library, block
        self.layer = structs.Layer.from_buffer_copy(block)
        for name in _POINTERS:
            if offset := getattr(self.layer, name):
                setattr(self.layer, name, address_of(block) + offset)

    def apply(self, inputs: Any, into: Scratch | None = None) -> Array:
        """An array or a tensor [rows,depth] -> [rows,columns]"""
        shape = len(inputs), self.layer.columns
        outputs = into.floats(*shape) if into else Array("f", *shape)
        scratch = self._scratch.floats(self.library.scratch_floats(self.layer, len(inputs)))
        addresses = inputs.data_ptr(), scratch.data_ptr(), outputs.data_ptr()
        self.library.linear(self.layer, len(inputs), *addresses)
        return outputs


@cache
def cpu_library() -> Library | None:
    """None where the installation built none that this processor and system can load."""
    return next(map(Library, usable_libraries()), None)
