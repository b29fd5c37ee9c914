"""A checkpoint's weights under the built-in Transformer's names."""

import logging

import torch
from torch import Tensor

from beamcli.errors import ModelError
from beamcli.models.config import TransformerConfig
from beamcli.models.transformer import Transformer, build_transformer

log = logging.getLogger(__name__)

_ACTIVATIONS = {
    **{name: name for name in ("relu", "gelu", "silu")},
    **{"swish": "silu", "gelu_new": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh"},
}


def activation(name: str) -> str:
    if name not in _ACTIVATIONS:
        raise ModelError(f"the activation {name!r} is not one of {', '.join(_ACTIVATIONS)}")
    return _ACTIVATIONS[name]


class Renamer:
    def __init__(self, theirs: dict[str, Tensor], biased: bool) -> None:
        self._theirs, self._kinds = theirs, ["weight", "bias"] if biased else ["weight"]
        self.ours: dict[str, Tensor] = {}

    def first(self, *names: str) -> Tensor:
        """Of tied tensors, a file may keep any one."""
        return self._theirs[next((name for name in names if name in self._theirs), names[0])]

    def tied(self, *names: str) -> Tensor:
        """As `first`, for tensors that the config ties. A later one may be a stale copy."""
        table = self.first(*names)
        stored = [name for name in names if name in self._theirs]
        if stale := [name for name in stored[1:] if not torch.equal(self._theirs[name], table)]:
            log.warning(
                "ignoring %s: the checkpoint's config ties it to %s, whose values differ",
                " and ".join(stale),
                stored[0],
            )
        return table

    def fuse(self, ours: str, theirs: str, *parts: str) -> None:
        """One layer from the parts of theirs. A lone part is not copied."""
        for kind in self._kinds:
            pieces = [self._theirs.pop(f"{theirs}.{part}.{kind}") for part in parts]
            self.ours[f"{ours}.{kind}"] = torch.cat(pieces) if len(pieces) > 1 else pieces[0]

    def build(self, config: TransformerConfig) -> Transformer:
        # Some checkpoints keep a few layers in a wider type than the rest.
        dtypes = {weight.dtype for weight in self.ours.values()}
        dtype = dtypes.pop() if len(dtypes) == 1 else torch.float32
        weights = {name: weight.to(dtype) for name, weight in self.ours.items()}
        return build_transformer(config, weights)
