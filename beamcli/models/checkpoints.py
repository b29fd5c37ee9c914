"""Turning a Hugging Face name or folder into an archive."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from beamcli.errors import ModelError, last_line
from beamcli.models.archive import save_archive
from beamcli.models.t5 import convert_t5
from beamcli.options import DEFAULT_MODEL
from beamcli.text.tokenizers import HuggingFaceTokenizer, SentencePieceTokenizer, Tokenizer

log = logging.getLogger(__name__)

CONVERTERS = {"t5": convert_t5}
_TOKENIZER_FILES: dict[str, type[Tokenizer]] = {
    "tokenizer.json": HuggingFaceTokenizer,  # first: it alone holds the added tokens
    "spiece.model": SentencePieceTokenizer,
}
_WEIGHT_FILES = ["model.safetensors", "model-*-of-*.safetensors"]


def convert_checkpoint(source: str, archive: Path) -> None:
    local = Path(source).is_dir()
    # The config alone comes first, so that an unsupported model costs no long download.
    folder = Path(source) if local else _download(source, ["config.json"])
    settings = _read_settings(source, folder)
    log.info("converting %s to %s", source, archive)
    if not local:
        folder = _download(source, [*_TOKENIZER_FILES, *_WEIGHT_FILES])
    try:
        tokenizer = _read_tokenizer(folder)
        convert = CONVERTERS[settings["model_type"]]
        model, metadata = convert(settings, _read_weights(folder), tokenizer)
    except KeyError as error:
        raise ModelError(f"cannot convert {source}: the checkpoint lacks {error}") from error
    except (ModelError, RuntimeError, TypeError, ValueError) as error:
        raise ModelError(f"cannot convert {source}: {last_line(error)}") from error
    name = folder.resolve().name if local else source
    save_archive(archive, model, replace(metadata, name=name), tokenizer)


def _download(name: str, patterns: list[str]) -> Path:
    import huggingface_hub

    try:
        return Path(huggingface_hub.snapshot_download(name, allow_patterns=patterns))
    except Exception as error:  # the hub's, its HTTP client's and the disk's share no base class
        reason = str(error).strip().partition("\n")[0]
        raise ModelError(
            f"{name} is not a file or folder, and fetching it from Hugging Face failed; "
            f"check the name (the bundled model is {DEFAULT_MODEL}) and the network. {reason}"
        ) from error


def _read_settings(source: str, folder: Path) -> dict[str, Any]:
    try:
        settings = json.loads((folder / "config.json").read_bytes())
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise ModelError(f"{source}: cannot read the checkpoint's config.json: {reason}") from error
    model_type = settings.get("model_type") if isinstance(settings, dict) else None
    if str(model_type) not in CONVERTERS:
        raise ModelError(
            f"{source} has the model type {model_type!r}; supported: {', '.join(CONVERTERS)}"
        )
    return settings


def _read_tokenizer(folder: Path) -> Tokenizer:
    for name, kind in _TOKENIZER_FILES.items():
        if (folder / name).exists():
            with _naming(name):
                return kind((folder / name).read_bytes())
    raise ModelError(f"it has no {' or '.join(_TOKENIZER_FILES)}; save its tokenizer there too")


def _read_weights(folder: Path) -> dict[str, Tensor]:
    weights: dict[str, Tensor] = {}
    for file in (file for pattern in _WEIGHT_FILES for file in sorted(folder.glob(pattern))):
        with _naming(file.name):
            weights = load_file(file) | weights
    if not weights:
        raise ModelError("it has no model.safetensors; save it again with a current transformers")
    return weights


@contextmanager
def _naming(file_name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, SafetensorError, ValueError) as error:
        raise ModelError(f"{file_name} is unreadable or damaged: {last_line(error)}") from error
