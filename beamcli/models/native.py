"""The built-in Transformer's parts, replaced by the CPU kernels."""

from functools import partial

import torch
from torch import Tensor, nn

from beamcli.kernels.cpu import CpuKernels, PackedWeights
from beamcli.models.language_model import LanguageModel
from beamcli.models.layers import DenseKeys, LogSoftmax, RMSNorm
from beamcli.models.transformer import Transformer


def use_kernels(module: nn.Module, kernels: CpuKernels, int8: bool) -> None:
    """In place, and for float32 on a CPU alone."""
    if hasattr(module, "dense_keys"):
        vars(module)["dense_keys"] = partial(_DenseKeys, kernels)
    for name, child in module.named_children():
        match child:
            case nn.Linear():
                # With 8-bit inputs, the output layer would cause most of int8's error.
                is_output = isinstance(module, Transformer | LanguageModel)
                weights = kernels.pack(child.weight, child.bias, int8, precise=is_output)
                setattr(module, name, _Linear(weights))
            case RMSNorm():
                setattr(module, name, _Norm(kernels, child.weight, None, child.epsilon))
            case nn.LayerNorm():
                setattr(module, name, _Norm(kernels, child.weight, child.bias, child.eps))
            case LogSoftmax():
                setattr(module, name, _LogSoftmax(kernels))
            case nn.GELU() | nn.SiLU() | nn.Tanh():
                setattr(module, name, _Activation(kernels, child))
            case _:
                use_kernels(child, kernels, int8)


def _copy(weight: Tensor) -> Tensor:
    """A view would keep the whole archive in memory."""
    return weight.to(torch.float32, copy=True)


class _Linear(nn.Module):
    def __init__(self, weights: PackedWeights) -> None:
        super().__init__()
        self.weights, self.forward = weights, weights.multiply


class _Activation(nn.Module):
    """torch's own would round a value by its place in the batch."""

    def __init__(self, kernels: CpuKernels, plain: nn.Module) -> None:
        super().__init__()
        name = type(plain).__name__.lower() + "_tanh" * (
            getattr(plain, "approximate", "") == "tanh"
        )
        self.forward = partial(kernels.activate, name)


class _LogSoftmax(nn.Module):
    def __init__(self, kernels: CpuKernels) -> None:
        super().__init__()
        self.forward = kernels.log_softmax


class _Norm(nn.Module):
    def __init__(
        self, kernels: CpuKernels, weight: Tensor, bias: Tensor | None, epsilon: float
    ) -> None:
        super().__init__()
        self._kernels, self._epsilon = kernels, epsilon
        self.weight, self.bias = _copy(weight), None if bias is None else _copy(bias)

    def forward(self, hidden: Tensor) -> Tensor:
        return self._kernels.normalise(hidden, self.weight, self.bias, self._epsilon)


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
