"""A `torch.export` program of `forward(source, target)`, stored and run as it was exported."""

import io
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import torch
from torch.export import ExportedProgram
from torch.export.passes import move_to_device_pass
from torch.fx.node import map_aggregate

from beamcli.errors import ModelError, last_line
from beamcli.io.files import replacing
from beamcli.models.adapter import ForwardAdapter
from beamcli.store.metadata import (
    EXPORTED_FILE,
    EXPORTED_VERSION,
    METADATA_FILE,
    Metadata,
    check_format,
)
from beamcli.store.saving import with_module_facts
from beamcli.text.tokenizers import Tokenizer

_TRIED_SIZES = (1, 1, 1), (64, 4, 3), (2, 3, 4)  # rows, source tokens, target tokens


class ExportedModel(ForwardAdapter):
    def __init__(self, program: ExportedProgram, time_first: bool) -> None:
        super().__init__(program.module(), time_first)
        self._program = program
        floats = (weight.dtype for weight in self.parameters() if weight.is_floating_point())
        self._exported_dtype = next(floats, None)

    def train(self, mode: bool = True) -> Self:
        return self  # the mode was fixed by the export

    def to(self, device: torch.device | str, dtype: torch.dtype) -> Self:  # type: ignore[override]
        """The graph names the device and dtype of its export wherever it makes a tensor."""

        def cast(argument: Any) -> Any:
            is_dtype = isinstance(argument, torch.dtype)
            return dtype if is_dtype and argument == self._exported_dtype else argument

        module = move_to_device_pass(self._program, device).module()
        for node in module.graph.nodes:
            node.args, node.kwargs = map_aggregate((node.args, node.kwargs), cast)
        module.recompile()
        self.model = module
        return super().to(device, dtype)


def load_exported(source: Path | bytes, name: Path) -> ExportedProgram:
    try:
        data = source.read_bytes() if isinstance(source, Path) else source
        # For any other file, torch would print a traceback of its own.
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if not any(entry.endswith("/archive_format") for entry in archive.namelist()):
                raise ValueError("it is another kind of file")
        return torch.export.load(io.BytesIO(data))
    except Exception as error:  # the errors of torch's deserialisers share no base class
        raise ModelError(
            f"{name}: its program cannot be loaded ({last_line(error)}); it must be from "
            "torch.export.save, with a torch no newer than this one"
        ) from error


def save_exported(
    path: Path, program: ExportedProgram, metadata: Metadata, tokenizer: Tokenizer, time_first: bool
) -> None:
    """The layout is that of a TorchScript archive, so that older releases say "upgrade"."""
    check_format(path, metadata)
    data = io.BytesIO()
    torch.export.save(program, data)
    # Moving a program alters it, so a copy is tried.
    model = ExportedModel(load_exported(data.getvalue(), path), time_first)
    metadata = with_module_facts(metadata, model)
    metadata = replace(metadata, format_version=EXPORTED_VERSION, config={"time_first": time_first})
    _check_dynamic(model.to("cpu", torch.float32))
    files = {
        METADATA_FILE: metadata.to_json().encode(),
        tokenizer.file_name: tokenizer.data,
        EXPORTED_FILE: data.getvalue(),
    }
    with replacing(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(f"archive/extra/{name}"), content)


@torch.inference_mode()
def _check_dynamic(model: ExportedModel) -> None:
    for rows, *lengths in _TRIED_SIZES:
        try:
            model.all_logits(*(torch.zeros(rows, length, dtype=torch.long) for length in lengths))
        except Exception as error:  # a model is a program, and may raise anything
            raise ModelError(
                f"the program must take (source, target) of any batch size and length, but it "
                f"fails: {last_line(error)}. Export it with examples of at least 2 in each "
                "dimension, and dynamic_shapes=[{0: Dim.DYNAMIC, 1: Dim.DYNAMIC}] * 2; "
                "if time comes first, give --time-first"
            ) from error
