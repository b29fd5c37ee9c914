"""Writing a module and its tokenizer as an archive."""

from dataclasses import asdict, replace
from pathlib import Path

from torch import nn

from beamcli.models.contract import OPTIONAL_METHODS, REQUIRED_METHODS
from beamcli.models.transformer import Transformer
from beamcli.store.metadata import BUILT_IN, METADATA_FILE, Metadata
from beamcli.store.torchscript import save_program
from beamcli.text.tokenizers import Tokenizer


def save_archive(path: Path, module: nn.Module, metadata: Metadata, tokenizer: Tokenizer) -> None:
    """`path` is replaced in one step, or not at all."""
    metadata = with_module_facts(metadata, module)
    files = {METADATA_FILE: metadata.to_json().encode(), tokenizer.file_name: tokenizer.data}
    modes = {part: part.training for part in module.modules()}
    try:
        save_program(path, module.eval(), metadata.methods, files)
    finally:
        for part, training in modes.items():
            part.training = training


def with_module_facts(metadata: Metadata, module: nn.Module) -> Metadata:
    if isinstance(module, Transformer):
        metadata = replace(metadata, architecture=BUILT_IN, config=asdict(module.config))
    weights = list(module.parameters())
    return replace(
        metadata,
        methods=[name for name in REQUIRED_METHODS + OPTIONAL_METHODS if hasattr(module, name)],
        parameters=sum(weight.numel() for weight in weights),
        weights_dtype=str(weights[0].dtype).removeprefix("torch.") if weights else None,
    )
