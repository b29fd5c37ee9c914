"""Making an archive of a checkpoint or a custom model. Bad paths are refused before torch loads."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from beamcli.errors import ModelError, UsageError
from beamcli.io.files import check_writable
from beamcli.options import ExportOptions
from beamcli.store.locate import is_checkpoint
from beamcli.store.torchscript import load_program

if TYPE_CHECKING:
    from torch import nn

Name = str | os.PathLike[str]


def export(source: Name | nn.Module, output: Name, options: ExportOptions) -> None:
    path = Path(output)
    check_writable(path)
    if options.tokenizer is not None:
        _export_custom(source, path, options)
    elif isinstance(source, str | os.PathLike):
        _export_checkpoint(os.fspath(source), path)
    else:
        raise UsageError("a module needs a tokenizer, as in tokenizer='spm.model'")


def _export_checkpoint(source: str, path: Path) -> None:
    if os.path.isfile(source):
        raise UsageError(
            f"{source} is a file: give --tokenizer for TorchScript, or else its folder"
        )
    if not is_checkpoint(source):
        raise ModelError(f"{source!r} is not a Hugging Face name or a checkpoint's folder")
    if path.suffix != ".pt" and path.exists() and path.parent.resolve() == Path(source).resolve():
        raise UsageError(f"{path} is part of the checkpoint; choose another name")
    from beamcli.store.convert.checkpoints import convert_checkpoint

    convert_checkpoint(source, path)


def _export_custom(source: Name | nn.Module, path: Path, options: ExportOptions) -> None:
    model = Path(source) if isinstance(source, str | os.PathLike) else source
    for file in (model, options.tokenizer, options.target_tokenizer):
        if isinstance(file, str | os.PathLike):
            if not os.path.isfile(file):
                hint = "; --tokenizer goes with a TorchScript file" if file is model else ""
                raise UsageError(f"{file} is not a file{hint}")
            if path.exists() and path.samefile(file):
                raise UsageError(f"{path} is also an input; write to another file")
    from beamcli.models.adapter import with_contract
    from beamcli.store.convert.custom import metadata_and_tokenizer
    from beamcli.store.saving import save_archive

    name = model.stem if isinstance(model, Path) else type(model).__name__
    metadata, tokenizer = metadata_and_tokenizer(name, options)
    module = load_program(model) if isinstance(model, Path) else model
    save_archive(path, with_contract(module, options.time_first), metadata, tokenizer)
