"""The C kernels, called on float32 tensors. Each call releases the GIL."""

import ctypes
from contextlib import suppress
from ctypes import POINTER, c_bool, c_float, c_int64, c_void_p
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from beamcli.kernels.libraries import usable_libraries
from beamcli.kernels.plain import KEY_BLOCK, Context, Kernels


class _Layer(ctypes.Structure):
    _fields_ = (
        *((name, c_int64) for name in ("columns", "depth")),
        *((name, c_void_p) for name in ("panels", "scales", "bias")),
    )


class _Attention(ctypes.Structure):
    _fields_ = (
        *((name, c_int64) for name in ("rows", "heads", "width", "capacity", "queries", "length")),
        ("query", c_void_p),
        ("query_stride", c_int64),
        ("keys_values", c_void_p),
        ("bias", c_void_p),
        ("bias_strides", c_int64 * 4),
        ("places", c_void_p),
        ("slots", c_void_p),
        ("scale", c_float),
        ("output", c_void_p),
    )


class _Causal(ctypes.Structure):
    _fields_ = (
        *((name, c_int64) for name in ("rows", "heads", "groups", "width")),
        *((name, c_int64) for name in ("prompt_capacity", "output_capacity", "length", "window")),
        ("query", c_void_p),
        ("query_stride", c_int64),
        *((name, c_void_p) for name in ("prompts", "outputs", "spans", "slots")),
        *((name, c_float) for name in ("scale", "cap")),
        ("output", c_void_p),
        ("longest", c_int64),
        ("failed", c_bool),
    )


_ARGUMENTS = {
    "attend_causal": [POINTER(_Causal)],
    "packed_bytes": [POINTER(_Layer)],
    "scratch_floats": [POINTER(_Layer), c_int64],
    "pack": [POINTER(_Layer), c_void_p],
    "linear": [POINTER(_Layer), c_int64, c_void_p, c_void_p, c_void_p],
    "log_softmax": [c_int64, c_int64, c_void_p],
    "normalise": [c_int64, c_int64, c_void_p, c_void_p, c_void_p, c_float, c_void_p],
    "attend": [POINTER(_Attention)],
}


def _address(tensor: Tensor | None, dtype: torch.dtype = torch.float32) -> int | None:
    if tensor is None:
        return None
    assert tensor.dtype == dtype
    assert tensor.is_contiguous()
    return tensor.data_ptr()


class PackedWeights:
    """A linear layer's, in float32 or as 8-bit integers with a scale for each output."""

    def __init__(self, library: ctypes.CDLL, weight: Tensor, bias: Tensor | None, int8: bool):
        self._library = library
        self._columns, self._depth = weight.shape
        weight = weight.float().contiguous()
        # The C code keeps these tensors' addresses.
        self._bias = None if bias is None else bias.float()
        self._scales = weight.new_empty(self._columns) if int8 else None
        self._layer = _Layer(*weight.shape, None, _address(self._scales), _address(self._bias))
        self._panels = weight.new_empty(library.packed_bytes(self._layer), dtype=torch.uint8)
        self._layer.panels = self._panels.data_ptr()
        library.pack(self._layer, _address(weight))

    def multiply(self, hidden: Tensor) -> Tensor:
        """[...,depth] -> [...,columns]"""
        assert hidden.size(-1) == self._depth
        hidden, rows = hidden.contiguous(), hidden.numel() // self._depth
        scratch = hidden.new_empty(self._library.scratch_floats(self._layer, rows))
        output = hidden.new_empty((*hidden.shape[:-1], self._columns))
        addresses = _address(hidden), scratch.data_ptr(), output.data_ptr()
        self._library.linear(self._layer, rows, *addresses)
        return output


class CpuKernels(Kernels):
    def __init__(self, path: Path) -> None:
        self.name = path.name.partition("-")[0]
        self._library = ctypes.CDLL(str(path))
        for name, types in _ARGUMENTS.items():
            getattr(self._library, name).argtypes = types
        self._library.packed_bytes.restype = self._library.scratch_floats.restype = c_int64
        self._library.use_threads(ctypes.CDLL(torch._C.__file__).torch_parallel_for)

    def pack(self, weight: Tensor, bias: Tensor | None, int8: bool) -> PackedWeights:
        return PackedWeights(self._library, weight, bias, int8)

    def normalise(
        self, hidden: Tensor, weight: Tensor, bias: Tensor | None, epsilon: float
    ) -> Tensor:
        """Layer normalisation with a bias, and RMS normalisation without."""
        hidden, width = hidden.contiguous(), hidden.size(-1)
        output = torch.empty_like(hidden)
        addresses = map(_address, (hidden, weight, bias))
        self._library.normalise(
            hidden.numel() // width, width, *addresses, epsilon, output.data_ptr()
        )
        return output

    def attend(
        self,
        query: Tensor,
        keys_values: Tensor,
        bias: Tensor,
        places: Tensor,
        scale: float,
        slots: Tensor | None = None,
    ) -> Tensor:
        rows, heads, width = query.shape
        groups, _, _, capacity, _ = keys_values.shape
        assert query.dtype == bias.dtype == torch.float32
        output = query.new_empty((rows, heads * width))
        task = _Attention(
            *(rows, heads, width, capacity, bias.size(2), bias.size(3)),
            *(query.data_ptr(), query.stride(0), _address(keys_values)),
            *(bias.data_ptr(), bias.expand(groups, heads, -1, -1).stride()),
            *(_address(places, torch.long), _address(slots, torch.long), scale, output.data_ptr()),
        )
        self._library.attend(task)
        return output

    def store_prompt(self, prompts: Tensor, slots: Tensor, keys: Tensor, values: Tensor) -> None:
        groups, width = keys.shape[1:]
        blocks = prompts[0].view(groups, -1, width, KEY_BLOCK)
        blocks[:, slots // KEY_BLOCK, :, slots % KEY_BLOCK] = keys
        prompts[1].index_copy_(1, slots, values.transpose(0, 1))

    def attend_causal(
        self,
        query: Tensor,
        prompts: Tensor,
        outputs: Tensor,
        context: Context,
        scale: float,
        window: int,
        cap: float,
    ) -> Tensor:
        (rows, heads, width), (_, groups, capacity, _) = query.shape, prompts.shape
        assert query.dtype == torch.float32
        output = query.new_empty((rows, heads * width))
        task = _Causal(
            *(rows, heads, groups, width, capacity, outputs.size(2), context.slots.size(1), window),
            *(query.data_ptr(), query.stride(0), _address(prompts), _address(outputs)),
            *(_address(part, torch.long) for part in context),
            *(scale, cap, output.data_ptr()),
        )
        self._library.attend_causal(task)
        if task.failed:
            raise MemoryError
        return output

    def log_softmax(self, logits: Tensor) -> Tensor:
        self._library.log_softmax(*logits.shape, _address(logits))
        return logits


@cache
def cpu_kernels() -> CpuKernels | None:
    """None where the installation built no library that this processor and system can load."""
    for path in usable_libraries(torch.cpu.get_capabilities()):
        with suppress(OSError):
            return CpuKernels(path)
    return None
