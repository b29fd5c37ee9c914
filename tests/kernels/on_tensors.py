"""The C kernels one by one, called on tensors, so that each can be held to torch."""

import ctypes
from ctypes import c_bool, c_float, c_int64, c_void_p

import torch
from torch import Tensor

from beamcli.kernels.library import ACTIVATIONS, Linear
from beamcli.kernels.plain import Context, Kernels
from beamcli.kernels.structs import _struct
from beamcli.models.prompt_layout import KEY_BLOCK

Causal = _struct(
    (c_int64, "rows heads groups width prompt_capacity output_capacity length window"),
    (c_void_p, "query"),
    (c_int64, "query_stride"),
    (c_void_p, "prompts outputs spans slots"),
    (c_float, "scale cap"),
    (c_void_p, "output"),
    (c_int64, "longest"),
    (c_bool, "failed"),
    (c_void_p, "weights"),
    (c_int64, "weight_stride"),
)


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
    def __init__(self, library):
        self.library, self._inner = library, ctypes.CDLL(str(library.path))
        self._inner.normalise.argtypes = c_int64, c_int64, *[c_void_p] * 3, c_float, c_void_p

    def pack(self, weight, bias, int8, precise=False):
        return PackedWeights(self.library, self.library.packed(weight, bias, int8, precise))

    def activate(self, name: str, hidden: Tensor) -> Tensor:
        hidden, width = hidden.contiguous(), hidden.size(-1)
        output, kind = torch.empty_like(hidden), ACTIVATIONS.index(name)
        addresses = address(hidden), address(output)
        self.library.activate(kind, hidden.numel() // width, width, False, *addresses)
        return output

    def normalise(
        self, hidden: Tensor, weight: Tensor, bias: Tensor | None, epsilon: float
    ) -> Tensor:
        """Layer normalisation with a bias, and RMS normalisation without."""
        hidden, width = hidden.contiguous(), hidden.size(-1)
        output = torch.empty_like(hidden)
        addresses = map(address, (hidden, weight, bias))
        self._inner.normalise(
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
        task = Causal(
            *(rows, heads, groups, width, capacity, outputs.size(2), context.slots.size(1), window),
            *(query.data_ptr(), query.stride(0), address(prompts), address(outputs)),
            *(address(part, torch.long) for part in context),
            *(scale, cap, output.data_ptr()),
        )
        self._inner.attend_causal(ctypes.byref(task))
        if task.failed:
            raise MemoryError
        return output

    def log_softmax(self, logits: Tensor) -> Tensor:
        self.library.log_softmax(*logits.shape, address(logits))
        return logits
