"""Writing a module and its tokenizer as an archive."""

import zlib
from dataclasses import asdict, replace
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import nn

from beamcli.errors import RunError, UsageError, last_line
from beamcli.io.files import replacing
from beamcli.models.contract import OPTIONAL_METHODS, REQUIRED_METHODS
from beamcli.models.language_model import LanguageModel
from beamcli.models.predictor import LengthPredictor
from beamcli.models.transformer import SpeechTransformer, Transformer
from beamcli.store.checksum import checksum
from beamcli.store.metadata import (
    BUILT_IN,
    LANGUAGE_MODEL,
    METADATA_FILE,
    PREDICTOR_FILE,
    SAFETENSORS_SUFFIX,
    SPEECH,
    Metadata,
    check_format,
)
from beamcli.store.torchscript import save_program
from beamcli.text.tokenizers import Tokenizer


def save_archive(
    path: Path,
    module: nn.Module,
    metadata: Metadata,
    tokenizer: Tokenizer,
    predictor: LengthPredictor | None = None,
) -> None:
    """The suffix chooses the format. `path` is replaced in one step, or not at all."""
    metadata = with_module_facts(metadata, module)
    check_format(path, metadata)
    files = {tokenizer.file_name: tokenizer.data}
    if predictor:
        files[PREDICTOR_FILE] = predictor.to_bytes()
    if path.suffix == SAFETENSORS_SUFFIX:
        return _save_weights(path, module, metadata, files)
    files[METADATA_FILE] = metadata.to_json().encode()
    modes = {part: part.training for part in module.modules()}
    try:
        save_program(path, module.eval(), metadata.methods, files)
    finally:
        for part, training in modes.items():
            part.training = training


def _save_weights(
    path: Path, module: nn.Module, metadata: Metadata, files: dict[str, bytes]
) -> None:
    # Tied weights are listed once, and `build_transformer` ties them again.
    tensors = {
        name: weight.detach().cpu().contiguous() for name, weight in module.named_parameters()
    }
    for name, data in files.items():
        tensors[f"extra/{name}"] = torch.frombuffer(bytearray(data), dtype=torch.uint8)
    header = {METADATA_FILE: metadata.to_json(), "checksum": checksum(tensors)}
    # Every run reads these files, and can afford to check them, unlike the weights.
    header |= {f"crc32/{name}": str(zlib.crc32(data)) for name, data in files.items()}
    with replacing(path) as partial:
        partial.touch()
        usual_mode = partial.stat().st_mode  # safetensors would let only the owner read
        try:
            save_file(tensors, partial, header)
        except SafetensorError as error:
            raise RunError(f"cannot write {path}: {last_line(error)}") from error
        partial.chmod(usual_mode)


def check_compilable(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise UsageError(f"a {type(model).__name__} cannot be saved; make the model an nn.Module")


def with_module_facts(metadata: Metadata, module: nn.Module) -> Metadata:
    if metadata.is_bridged:
        return metadata
    if isinstance(module, Transformer):
        kind = SPEECH if isinstance(module, SpeechTransformer) else BUILT_IN
        metadata = replace(metadata, architecture=kind, config=asdict(module.config))
    elif isinstance(module, LanguageModel):
        metadata = replace(metadata, architecture=LANGUAGE_MODEL, config=asdict(module.config))
    weights = list(module.parameters())
    return replace(
        metadata,
        methods=[name for name in REQUIRED_METHODS + OPTIONAL_METHODS if hasattr(module, name)],
        parameters=sum(weight.numel() for weight in weights),
        weights_dtype=str(weights[0].dtype).removeprefix("torch.") if weights else None,
    )
