"""Weights laid out once for oneDNN's CPU kernels, which otherwise repack them in every product."""

import torch
from torch import Tensor, nn

_TYPICAL_ROWS = 160  # a hint for the layout; any number of rows works


class PackedLinear(nn.Module):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight, _TYPICAL_ROWS)
        self.bias = linear.bias

    @property
    def weight(self) -> Tensor:
        return self.packed.to_dense()

    def forward(self, hidden: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(hidden, self.packed, self.bias, "none", [], "")


def can_prepack(dtype: torch.dtype) -> bool:
    on_x86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    if not (on_x86 and torch.backends.mkldnn.is_available()):
        return False
    return dtype == torch.float32 or (
        dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


def prepack(module: nn.Module) -> None:
    """Replace every linear layer in `module`."""
    for name, child in module.named_children():
        if isinstance(child, nn.Linear):
            setattr(module, name, PackedLinear(child))
        else:
            prepack(child)
