"""The built-in language model's parts, replaced by the CPU kernels."""

from functools import partial

import torch
from torch import Tensor, nn

from beamcli.kernels.cpu import CpuKernels, PackedWeights
from beamcli.models.language_model import LanguageModel
from beamcli.models.layers import RMSNorm


def use_kernels(module: nn.Module, kernels: CpuKernels, int8: bool) -> None:
    """In place, and for float32 on a CPU alone."""
    for name, child in module.named_children():
        match child:
            case nn.Linear():
                # With 8-bit inputs, the output layer would cause most of int8's error.
                is_output = isinstance(module, LanguageModel)
                weights = kernels.pack(child.weight, child.bias, int8, precise=is_output)
                setattr(module, name, _Linear(weights))
            case RMSNorm():
                setattr(module, name, _Norm(kernels, child.weight, None, child.epsilon))
            case nn.LayerNorm():
                setattr(module, name, _Norm(kernels, child.weight, child.bias, child.eps))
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


class _Norm(nn.Module):
    def __init__(
        self, kernels: CpuKernels, weight: Tensor, bias: Tensor | None, epsilon: float
    ) -> None:
        super().__init__()
        self._kernels, self._epsilon = kernels, epsilon
        self.weight, self.bias = _copy(weight), None if bias is None else _copy(bias)

    def forward(self, hidden: Tensor) -> Tensor:
        return self._kernels.normalise(hidden, self.weight, self.bias, self._epsilon)
