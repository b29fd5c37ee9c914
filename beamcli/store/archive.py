"""Saving and loading the model in an archive. Every `torch.jit` call is in this file."""

import shutil
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, replace
from pathlib import Path

import torch
from torch import nn

from beamcli.errors import ModelError, RunError, last_line
from beamcli.io.files import replacing
from beamcli.models.layers import TransformerConfig
from beamcli.models.transformer import Transformer, build_transformer
from beamcli.store.metadata import METADATA_FILE, Metadata
from beamcli.text.tokenizers import Tokenizer

_REQUIRED_METHODS = ("encode", "step")
OPTIONAL_METHODS = ("step_beams", "attention", "encoder_states", "embeddings", "teacher_force")
_BUILT_IN = "transformer"


def save_archive(path: Path, module: nn.Module, metadata: Metadata, tokenizer: Tokenizer) -> None:
    """Compile `module` and write it. `path` is replaced in one step, or not at all."""
    methods = [name for name in _REQUIRED_METHODS + OPTIONAL_METHODS if hasattr(module, name)]
    weights = list(module.parameters())
    metadata = replace(
        metadata,
        methods=methods,
        parameters=sum(weight.numel() for weight in weights),
        weights_dtype=str(weights[0].dtype).removeprefix("torch.") if weights else None,
    )
    if isinstance(module, Transformer):
        metadata = replace(metadata, architecture=_BUILT_IN, config=asdict(module.config))
    extra_files = {METADATA_FILE: metadata.to_json().encode(), tokenizer.file_name: tokenizer.data}

    with _without_deprecation_warnings():
        scripted = _compiled(module.eval(), methods)
        try:
            with replacing(path) as partial:
                torch.jit.save(scripted, partial, _extra_files=extra_files)
        except RuntimeError as error:
            raise RunError(f"cannot write {path}; is the disk full?") from error


def copy_archive(source: Path, path: Path, extra_files: dict[str, bytes | None]) -> None:
    """The same program with other extra files. None removes one."""
    with (
        replacing(path) as partial,
        zipfile.ZipFile(source) as old,
        zipfile.ZipFile(partial, "w") as new,
    ):
        root = old.namelist()[0].partition("/")[0]
        changes = {f"{root}/extra/{name}": data for name, data in extra_files.items()}
        for entry in old.infolist():
            if entry.filename not in changes:
                twin = zipfile.ZipInfo(entry.filename)
                twin.compress_type, twin.file_size = entry.compress_type, entry.file_size
                with old.open(entry) as reader, new.open(twin, "w") as writer:
                    shutil.copyfileobj(reader, writer)
        for name, data in changes.items():
            if data is not None:
                new.writestr(zipfile.ZipInfo(name), data)


def _compiled(module: nn.Module, methods: list[str]) -> nn.Module:
    if isinstance(module, torch.jit.ScriptModule):
        return module
    for name in methods:
        torch.jit.export(getattr(type(module), name))
    try:
        return torch.jit.script(module)
    except (OSError, RuntimeError, torch.jit.frontend.FrontendError) as error:
        cause = next(filter(None, map(str.strip, str(error).splitlines())), "").rstrip(":")
        raise ModelError(
            f"TorchScript cannot compile the model: {cause}. It needs `encode` and `step`, or "
            "`forward(source, target)`, which torch.jit.trace may also record"
        ) from error


def load_program(path: Path) -> nn.Module:
    """Any TorchScript file, on the CPU."""
    try:
        with _without_deprecation_warnings():
            return torch.jit.load(path, map_location="cpu")
    except (RuntimeError, ValueError) as error:
        raise ModelError(
            f"{path}: its model cannot be loaded ({last_line(error).partition('. ')[0]}); it must "
            "be from torch.jit.save, not torch.save. In Python, beamcli.export takes a module"
        ) from error


def load_scripted(path: Path) -> nn.Module:
    """An archive's program as it was saved."""
    scripted = load_program(path)
    for name in _REQUIRED_METHODS:
        if not hasattr(scripted, name):
            raise ModelError(f"{path}: its model has no `{name}`; mark it with @torch.jit.export")
    return scripted.eval()


def load_module(path: Path, metadata: Metadata) -> nn.Module:
    """The archive's model, rebuilt as today's tuned module if its architecture is built in."""
    scripted = load_scripted(path)
    if metadata.architecture != _BUILT_IN:
        return scripted
    try:
        return build_transformer(TransformerConfig(**metadata.config), scripted.state_dict())
    except (KeyError, RuntimeError, TypeError, ValueError) as error:
        raise ModelError(f"{path}: its weights and config disagree: {last_line(error)}") from error


def interpreted() -> AbstractContextManager[None]:
    """Run TorchScript as written in this thread: its optimiser would recompile for each shape."""
    return torch.jit.optimized_execution(False)


@contextmanager
def _without_deprecation_warnings() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=r".*torch\.jit\.\w+.* is (deprecated|not supp)")
        yield
