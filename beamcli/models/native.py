"""The built-in Transformer's parts, replaced by the CPU kernels."""

import torch
from torch import Tensor, nn

from beamcli.kernels.cpu import CpuKernels
from beamcli.models.layers import LogSoftmax, Mixer, RMSNorm


def use_kernels(module: nn.Module, kernels: CpuKernels, int8: bool) -> None:
    """In place, and for float32 on a CPU alone."""
    for name, child in module.named_children():
        match child:
            case nn.Linear():
                setattr(module, name, _Linear(kernels, child, int8))
            case RMSNorm():
                setattr(module, name, _Norm(kernels, child.weight, None, child.epsilon))
            case nn.LayerNorm():
                setattr(module, name, _Norm(kernels, child.weight, child.bias, child.eps))
            case Mixer():
                setattr(module, name, _Mixer(kernels, child.scale))
            case LogSoftmax():
                setattr(module, name, _LogSoftmax(kernels))
            case _:
                use_kernels(child, kernels, int8)


class _Linear(nn.Module):
    def __init__(self, kernels: CpuKernels, plain: nn.Linear, int8: bool) -> None:
        super().__init__()
        self.forward = kernels.pack(plain.weight, plain.bias, int8).multiply


class _LogSoftmax(nn.Module):
    def __init__(self, kernels: CpuKernels) -> None:
        super().__init__()
        self.forward = kernels.log_softmax


class _Norm(nn.Module):
    def __init__(
        self, kernels: CpuKernels, weight: Tensor, bias: Tensor | None, epsilon: float
    ) -> None:
        super().__init__()
        self._kernels, self._arguments = kernels, (weight, bias, epsilon)

    def forward(self, hidden: Tensor) -> Tensor:
        return self._kernels.normalise(hidden, *self._arguments)


class _Mixer(nn.Module):
    def __init__(self, kernels: CpuKernels, scale: float) -> None:
        super().__init__()
        self._kernels, self.scale = kernels, scale

    def forward(
        self, query: Tensor, keys_values: Tensor, bias: Tensor, used: Tensor | None
    ) -> Tensor:
        batch, _, queries, _ = query.shape
        rows = query.transpose(1, 2).flatten(0, 1)
        places = torch.arange(len(rows)) if used is None else used.flatten().nonzero()[:, 0]
        mixed = self._kernels.attend(
            rows.index_select(0, places),
            keys_values.contiguous(),
            bias.expand(-1, -1, queries, -1),
            places,
            self.scale,
        )
        return mixed.view(batch, queries, -1) if used is None else mixed
