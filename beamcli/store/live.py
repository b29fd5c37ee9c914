"""A model that is an object in this process, and not a file."""

import copy
import hashlib
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from beamcli.errors import ModelError, last_line
from beamcli.models.adapter import with_contract
from beamcli.models.contract import OPTIONAL_METHODS, REQUIRED_METHODS
from beamcli.plugins import data_attributes
from beamcli.store.archive import Archive
from beamcli.store.checksum import checksum
from beamcli.store.metadata import Metadata
from beamcli.store.saving import check_compilable, with_module_facts
from beamcli.text.tokenizers import Tokenizer


class LiveArchive(Archive):
    """Holds a copy, so that decoding never changes the user's model, nor training the decoder's."""

    path = None

    def __init__(
        self, model: object, metadata: Metadata, tokenizer: Tokenizer, time_first: bool
    ) -> None:
        self._model, self._time_first = _copy(model, share_weights=False), time_first
        self.tokenizer = tokenizer
        self.metadata = with_module_facts(metadata, self.load_module())

    @cached_property
    def hash(self) -> str:  # type: ignore[override]
        kind, tensors = type(self._model), dict(_named_tensors(self._model))
        identity = f"{kind.__qualname__} {self._time_first} {self.metadata.to_json()}"
        parts = self._model.modules() if isinstance(self._model, nn.Module) else [self._model]
        for part in parts:
            settings = {n: v for n, v in getattr(part, "__dict__", {}).items() if n not in tensors}
            identity += str(data_attributes(settings | {"training": False}))
        data = (identity + checksum(tensors)).encode() + self.tokenizer.data
        return hashlib.sha256(data).hexdigest()[:12]

    def load_module(self) -> nn.Module:
        model = _copy(self._model, share_weights=True)
        module = model if isinstance(model, nn.Module) else _PlainModel(model)
        module = with_contract(module, self._time_first)
        module.eval()
        return module

    def check_can_save_as(self, path: Path) -> None:
        check_compilable(self._model)
        super().check_can_save_as(path)


class _PlainModel(nn.Module):
    """Gives any object `to` and `eval`, which reach the modules among its attributes."""

    def __init__(self, model: object) -> None:
        super().__init__()
        if not all(hasattr(model, name) for name in REQUIRED_METHODS):
            raise ModelError(
                f"this {type(model).__name__} is no model: give an object with `encode` and "
                "`step`, or an nn.Module with `forward(source, target)`. Export a torch.export "
                "program first"
            )
        self.parts = nn.ModuleList(_modules_of(model).values())
        for name in REQUIRED_METHODS + OPTIONAL_METHODS:
            if hasattr(model, name):
                setattr(self, name, getattr(model, name))


def _modules_of(model: object) -> dict[str, nn.Module]:
    attributes = getattr(model, "__dict__", {})
    return {name: value for name, value in attributes.items() if isinstance(value, nn.Module)}


def _named_tensors(model: object, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    """Parameters, buffers, and tensors that are plain attributes."""
    attributes = dict(getattr(model, "__dict__", {}))
    if isinstance(model, nn.Module):
        attributes.update(model.named_parameters(recurse=False))
        attributes.update(model.named_buffers(recurse=False))
        attributes.update(model.named_children())
    for name, value in attributes.items():
        if isinstance(value, Tensor):
            yield prefix + name, value
        elif isinstance(value, nn.Module):
            yield from _named_tensors(value, f"{prefix}{name}.")


def _copy(model: object, share_weights: bool) -> object:
    """Of a plain object only the modules are copied: it may hold a session or a connection."""
    twins: dict[int, Any] = {}
    for _, tensor in _named_tensors(model):
        data = tensor.detach() if share_weights else tensor.detach().clone()
        twins[id(tensor)] = nn.Parameter(data, False) if isinstance(tensor, nn.Parameter) else data
    try:
        if isinstance(model, nn.Module):
            return copy.deepcopy(model, twins)
        if modules := _modules_of(model):
            model = copy.copy(model)
            vars(model).update(copy.deepcopy(modules, twins))
        return model
    except (RuntimeError, TypeError) as error:
        raise ModelError(
            f"the model cannot be copied ({last_line(error)}); keep that part outside the "
            "module, in a plain object with `encode` and `step`"
        ) from error
