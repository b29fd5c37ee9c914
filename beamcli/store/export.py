"""Making an archive of a checkpoint, a custom model or another archive."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from beamcli.declaration import Name, flag_name, given_options
from beamcli.errors import ModelError, UsageError
from beamcli.io.files import check_writable
from beamcli.options import ExportOptions
from beamcli.store.archive import Archive
from beamcli.store.locate import SAMPLE_PREFIX, check_tokenizer, is_checkpoint, open_archive
from beamcli.store.torchscript import load_program

if TYPE_CHECKING:
    from torch import nn
    from torch.export import ExportedProgram

_NEEDS_TOKENIZER = "a module needs a tokenizer, as in tokenizer='spm.model'"


def export(
    source: Name | nn.Module | ExportedProgram, output: Name, options: ExportOptions
) -> None:
    path = Path(output)
    check_writable(path)
    if options.tokenizer is not None and not _is_checkpoint(source):
        _export_custom(source, path, options)
    elif not isinstance(source, str | os.PathLike):
        raise UsageError(_NEEDS_TOKENIZER)
    elif os.path.isfile(source) or os.fspath(source).startswith(SAMPLE_PREFIX):
        archive = open_archive(os.fspath(source))
        _check_input(archive.path, path)
        archive.save_as(path, archive.metadata, archive.load_predictor())
    else:
        if custom := given_options(options).keys() - {"tokenizer"}:
            raise UsageError(
                f"{flag_name(min(custom))} is for your own model, not for a checkpoint"
            )
        tokenizer = None if options.tokenizer is None else os.fspath(options.tokenizer)
        _export_checkpoint(os.fspath(source), path, tokenizer)


def _is_checkpoint(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and is_checkpoint(os.fspath(source))


def live_archive(module: object, options: ExportOptions) -> Archive:
    """For an nn.Module, or any object with `encode` and `step`. Nothing is compiled."""
    if options.tokenizer is None:
        raise UsageError(_NEEDS_TOKENIZER)
    for file in (options.tokenizer, options.target_tokenizer):
        _check_input(file)
    from beamcli.store.convert.custom import metadata_and_tokenizer
    from beamcli.store.live import LiveArchive

    metadata, tokenizer = metadata_and_tokenizer(type(module).__name__, options)
    return LiveArchive(module, metadata, tokenizer, options.time_first)


def _check_input(file: Name | None, output: Path | None = None, hint: str = "") -> None:
    if file is not None and not os.path.isfile(file):
        raise UsageError(f"{file} is not a file{hint}")
    if file is not None and output and output.exists() and output.samefile(file):
        raise UsageError(f"{output} is also an input; write to another file")


def _export_checkpoint(source: str, path: Path, tokenizer: str | None) -> None:
    check_tokenizer(tokenizer)
    if tokenizer and os.path.isfile(tokenizer):
        _check_input(tokenizer, path)
    if not is_checkpoint(source):
        raise ModelError(f"{source!r} is not a file, a Hugging Face name or a checkpoint's folder")
    is_taken = path.name == "model.safetensors" or (path.suffix != ".pt" and path.exists())
    folders = [Path(name).resolve() for name in (source, tokenizer) if name]
    if is_taken and path.parent.resolve() in folders:
        raise UsageError(f"{path} is part of the checkpoint; choose another name")
    from beamcli.store.convert.checkpoints import convert_checkpoint

    convert_checkpoint(source, path, tokenizer)


def _export_custom(
    source: Name | nn.Module | ExportedProgram, path: Path, options: ExportOptions
) -> None:
    model = Path(source) if isinstance(source, str | os.PathLike) else source
    if isinstance(model, Path):
        _check_input(model, path, "; --tokenizer goes with a TorchScript or .pt2 file")
    for file in (options.tokenizer, options.target_tokenizer):
        _check_input(file, path)
    from torch.export import ExportedProgram

    from beamcli.models.adapter import with_contract
    from beamcli.store.convert.custom import metadata_and_tokenizer
    from beamcli.store.exported import load_exported, save_exported
    from beamcli.store.saving import check_compilable, save_archive

    name = model.stem if isinstance(model, Path) else type(model).__name__
    metadata, tokenizer = metadata_and_tokenizer(name, options)
    if isinstance(model, Path):
        model = load_exported(model, model) if model.suffix == ".pt2" else load_program(model)
    if isinstance(model, ExportedProgram):
        return save_exported(path, model, metadata, tokenizer, options.time_first)
    check_compilable(model)
    save_archive(path, with_contract(model, options.time_first), metadata, tokenizer)
