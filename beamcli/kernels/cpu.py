"""The C kernels, called on float32 tensors. Each call releases the GIL."""

import ctypes
import mmap
from contextlib import suppress
from functools import cache
from pathlib import Path
from threading import Lock

import torch
from torch import Tensor

from beamcli.kernels import structs
from beamcli.kernels.libraries import usable_libraries
from beamcli.kernels.plain import KEY_BLOCK, Context, Kernels

ACTIVATIONS = ("relu", "gelu", "gelu_tanh", "silu", "tanh")
_PAIRS = 3  # the format of product.h that has 16-bit inputs on any processor
_REGION = 32 << 20  # bytes


def address(tensor: Tensor | None, dtype: torch.dtype = torch.float32) -> int | None:
    if tensor is None:
        return None
    assert tensor.dtype == dtype
    assert tensor.is_contiguous()
    return tensor.data_ptr()


class _Pages:
    """Memory for weights. Each step reads all of them, which is quicker from Linux's huge pages."""

    def __init__(self) -> None:
        self._free, self._lock = torch.empty(0, dtype=torch.uint8), Lock()

    def take(self, size: int) -> Tensor:
        size += -size % 64
        with self._lock:
            if size > len(self._free):
                region = mmap.mmap(-1, max(size, _REGION), mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
                with suppress(AttributeError, OSError):  # the system has none
                    region.madvise(mmap.MADV_HUGEPAGE)
                self._free = torch.frombuffer(region, dtype=torch.uint8)
            taken, self._free = self._free[:size], self._free[size:]
        return taken


class PackedWeights:
    """A linear layer's, as floats or as 8-bit integers with a scale for each output."""

    def __init__(
        self,
        library: ctypes.CDLL,
        pages: _Pages,
        weight: Tensor,
        bias: Tensor | None,
        int8: bool,
        precise: bool,
    ) -> None:
        self._library = library
        self._columns, self._depth = weight.shape
        weight = weight.float().contiguous()
        # The C code keeps these tensors' addresses.
        self._bias = None if bias is None else bias.to(torch.float32, copy=True)
        self._scales = weight.new_empty(self._columns) if int8 else None
        self.layer = structs.Layer(*weight.shape, None, address(self._scales), address(self._bias))
        if not int8:
            self.layer.format = library.narrowest_format(address(weight), weight.numel())
        elif precise:
            self.layer.format = _PAIRS
        self._panels = pages.take(library.packed_bytes(self.layer))
        self.layer.panels = self._panels.data_ptr()
        library.pack(self.layer, address(weight))

    def multiply(self, hidden: Tensor) -> Tensor:
        """[...,depth] -> [...,columns]"""
        assert hidden.size(-1) == self._depth
        hidden, rows = hidden.contiguous(), hidden.numel() // self._depth
        scratch = hidden.new_empty(self._library.scratch_floats(self.layer, rows))
        output = hidden.new_empty((*hidden.shape[:-1], self._columns))
        addresses = address(hidden), scratch.data_ptr(), output.data_ptr()
        self._library.linear(self.layer, rows, *addresses)
        return output


class CpuKernels(Kernels):
    def __init__(self, path: Path) -> None:
        self.name = path.name.partition("-")[0]
        self.library = ctypes.CDLL(str(path))
        for name, (result, *arguments) in structs.SIGNATURES.items():
            function = getattr(self.library, name)
            function.restype, function.argtypes = result, arguments
        self.library.use_threads(ctypes.CDLL(torch._C.__file__).torch_parallel_for)
        self.library.use_amx(torch.cpu._init_amx())  # which asks the system's permission
        self._pages = _Pages()

    def pack(
        self, weight: Tensor, bias: Tensor | None, int8: bool, precise: bool = False
    ) -> PackedWeights:
        """A `precise` int8 layer keeps 16 bits of its inputs, even where 8 would be quicker."""
        return PackedWeights(self.library, self._pages, weight, bias, int8, precise)

    def activate(self, name: str, hidden: Tensor) -> Tensor:
        hidden, width = hidden.contiguous(), hidden.size(-1)
        output, kind = torch.empty_like(hidden), ACTIVATIONS.index(name)
        addresses = address(hidden), address(output)
        self.library.activate(kind, hidden.numel() // width, width, False, *addresses)
        return output

    def extend_ancestry(self, ancestry: Tensor, parents: Tensor, capacity: int) -> Tensor | None:
        rows, length = len(parents), ancestry.size(1)
        extended, scratch = parents.new_empty(rows, length + 1), (ctypes.c_bool * capacity)()
        old = address(ancestry, torch.long), address(parents, torch.long)
        fits = self.library.extend_ancestry(
            rows, length, *old, capacity, scratch, extended.data_ptr()
        )
        return extended if fits else None

    def normalise(
        self, hidden: Tensor, weight: Tensor, bias: Tensor | None, epsilon: float
    ) -> Tensor:
        """Layer normalisation with a bias, and RMS normalisation without."""
        hidden, width = hidden.contiguous(), hidden.size(-1)
        output = torch.empty_like(hidden)
        addresses = map(address, (hidden, weight, bias))
        self.library.normalise(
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
        task = structs.Attention(
            *(rows, heads, width, capacity, bias.size(2), bias.size(3)),
            *(query.data_ptr(), query.stride(0), address(keys_values)),
            *(bias.data_ptr(), bias.expand(groups, heads, -1, -1).stride()),
            *(address(places, torch.long), address(slots, torch.long), scale, output.data_ptr()),
        )
        self.library.attend(task)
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
        task = structs.Causal(
            *(rows, heads, groups, width, capacity, outputs.size(2), context.slots.size(1), window),
            *(query.data_ptr(), query.stride(0), address(prompts), address(outputs)),
            *(address(part, torch.long) for part in context),
            *(scale, cap, output.data_ptr()),
        )
        self.library.attend_causal(task)
        if task.failed:
            raise MemoryError
        return output

    def log_softmax(self, logits: Tensor) -> Tensor:
        self.library.log_softmax(*logits.shape, address(logits))
        return logits


@cache
def cpu_kernels() -> CpuKernels | None:
    """None where the installation built no library that this processor and system can load."""
    for path in usable_libraries(torch.cpu.get_capabilities()):
        with suppress(OSError):
            return CpuKernels(path)
    return None
