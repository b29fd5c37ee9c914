"""A built-in architecture's weights, in the blocks that compiled.py maps."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from beamcli.kernels.library import Library
from beamcli.models.language_model import Rotation
from beamcli.models.layers import RelativeBias

Blocks = Iterator[tuple[str, memoryview]]


def as_block(tensor: Tensor) -> memoryview:
    return tensor.contiguous().numpy().data.cast("B")


def packed_layers(module: nn.Module, library: Library, int8: bool, prefix: str = "") -> Blocks:
    """By the names of its parameters, but with one block for each linear layer."""
    for name, part in module.named_modules(prefix=prefix):
        if isinstance(part, nn.Linear):
            # With 8-bit inputs, the output layer would cause most of int8's error.
            owner: Any = module.get_submodule(name.removeprefix(prefix).rpartition(".")[0])
            follows_relu = isinstance(
                getattr(owner, "activation", None), nn.ReLU
            ) and name.endswith("forward.output")
            arguments = (
                part.weight,
                part.bias,
                int8 and "convolutions" not in name,
                name == "output",
            )
            yield name, library.packed(*arguments, has_sparse_inputs=follows_relu)
        elif isinstance(part, RelativeBias):
            yield name, as_block(part.weight[part.buckets].T.float())
        elif isinstance(part, Rotation):
            yield (
                name,
                as_block(torch.cat([torch.tensor([part.scale]), part.bits.view(torch.float32)])),
            )
        else:
            yield from (
                (own, as_block(weight.float()))
                for own, weight in part.named_parameters(name, recurse=False)
            )


def packed_model(model: nn.Module, predictor: Any, library: Library, int8: bool) -> Blocks:
    yield from packed_layers(model, library, int8)
    if predictor:
        yield from packed_layers(predictor, library, False, "predictor")
