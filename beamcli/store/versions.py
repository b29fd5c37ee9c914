"""Telling, without reading its weights, whether a checkpoint has changed."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from beamcli.errors import ModelError
from beamcli.store.weight_files import weight_files

_CHECKPOINT_FILES = (
    *("*.json", "*.model", "*.safetensors", "*.spm", "*.jinja"),
    *("merges.txt", "pytorch_model*", "adapter_model.bin"),
)


def version(source: str) -> list[object]:
    """It changes with the files of a folder, so that the folder is converted again."""
    if not os.path.exists(source):
        return [source]
    path = Path(source).resolve()
    inside = sorted(path.iterdir()) if path.is_dir() else []
    files = [f for f in inside if f.is_file() and any(map(f.match, _CHECKPOINT_FILES))] or [path]
    with suppress(ModelError):  # which its conversion reports
        files += [file for file in weight_files(path) if file not in files]
    return [str(path), [(f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in files]]


def short_hash(identity: list[object]) -> str:
    return hashlib.sha256(ascii(identity).encode()).hexdigest()[:12]
