"""A model on its device, in its number type, and the quickest way to search with it there."""

from dataclasses import dataclass, replace
from functools import cache, partial
from typing import cast

import torch
from torch import Tensor

from beamcli.engine.capture import CudaRecorder
from beamcli.engine.graphs import Graphs
from beamcli.errors import RunError, last_line
from beamcli.kernels.cpu import cpu_kernels
from beamcli.kernels.plain import Kernels
from beamcli.models.contract import Model, Stepper, start_stepper
from beamcli.models.native import use_kernels
from beamcli.models.slots import SlotStepper
from beamcli.models.transformer import Transformer
from beamcli.store.archive import Archive


@dataclass(frozen=True)
class PlacedModel:
    module: Model
    kernels: Kernels | None = None  # for the built-in Transformer on a CPU
    graphs: Graphs | None = None  # for the same on a GPU

    def start_stepper(self, memory: list[Tensor], state: list[Tensor]) -> Stepper:
        if self.kernels:
            return SlotStepper(cast(Transformer, self.module), self.kernels, memory)
        return start_stepper(self.module, memory, state)


def place_model(archive: Archive, device: torch.device, dtype: torch.dtype) -> PlacedModel:
    module, int8 = archive.load_module(), dtype == torch.int8
    try:
        module.to(device, torch.float32 if int8 else dtype)
    except RuntimeError as error:
        raise RunError(f"cannot put the model on {device}: {last_line(error)}") from error
    placed = PlacedModel(cast(Model, module))
    if not isinstance(module, Transformer):
        return placed
    if device.type == "cuda":
        load_kernels = partial(checked_gpu_kernels, device, dtype)
        return replace(placed, graphs=Graphs(module, load_kernels, CudaRecorder(device)))
    if dtype in (torch.float32, torch.int8) and (kernels := cpu_kernels()):
        use_kernels(module, kernels, int8)
        return replace(placed, kernels=kernels)
    return placed


@cache
def checked_gpu_kernels(device: torch.device, dtype: torch.dtype) -> Kernels:
    """Triton compiles them for this device and driver, so they are tried before they are used."""
    from beamcli.kernels.gpu import GpuKernels

    kernels, plain = GpuKernels(), Kernels()
    values = torch.arange(2 * 2 * 40 * 64, device=device).sin().to(dtype).view(1, 2, 2, 40, 64)
    slots = torch.arange(3 * 40, device=device).view(3, 40) * 7 % 40
    query, bias = values.view(-1, 2, 64)[:3], values[:, 0, :, :3, :40].contiguous()
    bias[:, :, 1, 30:] = bias[:, :, 2, :34] = -torch.inf  # a whole block of keys, last and first
    attention, logits = (
        (query, values, bias, torch.arange(3, device=device), 0.5),
        values.view(2, -1),
    )
    if not torch.allclose(
        kernels.log_softmax(logits), plain.log_softmax(logits), atol=1e-3
    ) or not all(
        torch.allclose(kernels.attend(*attention, own), plain.attend(*attention, own), atol=0.02)
        for own in (slots, None)
    ):
        raise RuntimeError("the Triton kernels give wrong results on this device")
    return kernels
