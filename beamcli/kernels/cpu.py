"""The C kernels, called on float32 tensors, for a language model."""

import ctypes
from functools import cache
from threading import Lock

import torch
from torch import Tensor

from beamcli.kernels import structs
from beamcli.kernels.arrays import new_memory
from beamcli.kernels.library import ACTIVATIONS, Library, Linear
from beamcli.kernels.plain import KEY_BLOCK, Context, Kernels

_REGION = 32 << 20  # bytes


def address(tensor: Tensor | None, dtype: torch.dtype = torch.float32) -> int | None:
    if tensor is None:
        return None
    assert tensor.dtype == dtype
    assert tensor.is_contiguous()
    return tensor.data_ptr()


class PackedWeights(Linear):
    def multiply(self, hidden: Tensor) -> Tensor:
        """[...,depth] -> [...,columns]"""
        assert hidden.size(-1) == self.layer.depth
        hidden, rows = hidden.contiguous(), hidden.numel() // self.layer.depth
        scratch = hidden.new_empty(self.library.scratch_floats(self.layer, rows))
        output = hidden.new_empty((*hidden.shape[:-1], self.layer.columns))
        self.library.linear(self.layer, rows, *map(address, (hidden, scratch, output)))
        return output


class CpuKernels(Kernels):
    def __init__(self, library: Library) -> None:
        self.library, self._free, self._lock = library, memoryview(b""), Lock()
        library.use_torch(ctypes.CDLL(torch._C.__file__).torch_parallel_for)

    def pack(
        self, weight: Tensor, bias: Tensor | None, int8: bool, precise: bool = False
    ) -> PackedWeights:
        packed = self.library.packed(weight, bias, int8, precise, self._take)
        return PackedWeights(self.library, packed)

    def _take(self, size: int) -> memoryview:
        """Each step reads all weights, which is quicker from regions that can have huge pages."""
        size += -size % 64
        with self._lock:
            free = self._free if size <= len(self._free) else new_memory(max(size, _REGION))
            self._free = free[size:]
        return free[:size]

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
def kernels_of(library: Library) -> CpuKernels:
    return CpuKernels(library)
