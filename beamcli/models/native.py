"""The built-in Transformer's parts, replaced by the CPU kernels."""

from functools import partial

import torch
from torch import Tensor, nn

from beamcli.kernels.cpu import CpuKernels
from beamcli.models.layers import DenseKeys, LogSoftmax, RMSNorm

_VECTOR, _UNSHARED = 64, 16_384  # values


def use_kernels(module: nn.Module, kernels: CpuKernels, int8: bool) -> None:
    """In place, and for float32 on a CPU alone."""
    if hasattr(module, "dense_keys"):
        vars(module)["dense_keys"] = partial(_DenseKeys, kernels)
    for name, child in module.named_children():
        match child:
            case nn.Linear():
                setattr(module, name, _Linear(kernels, child, int8))
            case RMSNorm():
                setattr(module, name, _Norm(kernels, child.weight, None, child.epsilon))
            case nn.LayerNorm():
                setattr(module, name, _Norm(kernels, child.weight, child.bias, child.eps))
            case LogSoftmax():
                setattr(module, name, _LogSoftmax(kernels))
            case nn.GELU() | nn.SiLU() | nn.Tanh():
                setattr(module, name, _Activation(child))
            case _:
                use_kernels(child, kernels, int8)


class _Linear(nn.Module):
    def __init__(self, kernels: CpuKernels, plain: nn.Linear, int8: bool) -> None:
        super().__init__()
        self.forward = kernels.pack(plain.weight, plain.bias, int8).multiply


class _Activation(nn.Module):
    """torch rounds otherwise in the few values that end a tensor, or a thread's share of it.

    So it gets only whole vectors, and never enough of them to share among threads.
    """

    def __init__(self, plain: nn.Module) -> None:
        super().__init__()
        self._plain = plain.forward

    def forward(self, hidden: Tensor) -> Tensor:
        values, size = hidden.flatten(), hidden.numel()
        if size % _VECTOR:
            values = nn.functional.pad(values, (0, -size % _VECTOR))
        if size <= _UNSHARED or torch.get_num_threads() == 1:
            return self._plain(values)[:size].view_as(hidden)
        return torch.cat(list(map(self._plain, values.split(_UNSHARED))))[:size].view_as(hidden)


class _LogSoftmax(nn.Module):
    def __init__(self, kernels: CpuKernels) -> None:
        super().__init__()
        self.forward = kernels.log_softmax


class _Norm(nn.Module):
    def __init__(
        self, kernels: CpuKernels, weight: Tensor, bias: Tensor | None, epsilon: float
    ) -> None:
        super().__init__()
        self._kernels = kernels
        self._arguments = weight.float(), None if bias is None else bias.float(), epsilon

    def forward(self, hidden: Tensor) -> Tensor:
        return self._kernels.normalise(hidden, *self._arguments)


class _DenseKeys(DenseKeys):
    def __init__(
        self, kernels: CpuKernels, bias: Tensor, used: Tensor | None, stored: Tensor | None
    ) -> None:
        super().__init__(bias, used, stored)
        self._kernels = kernels

    def mix(self, keys_values: Tensor, scale: float) -> Tensor:
        (batch, _, queries, _), used = self.query.shape, self.used
        rows = self.query.transpose(1, 2).flatten(0, 1)
        places = torch.arange(len(rows)) if used is None else used.flatten().nonzero()[:, 0]
        rows, bias = rows.index_select(0, places), self.bias.expand(-1, -1, queries, -1)
        mixed = self._kernels.attend(rows, keys_values.contiguous(), bias, places, scale)
        return mixed.view(batch, queries, -1) if used is None else mixed
