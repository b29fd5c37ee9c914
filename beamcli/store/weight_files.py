"""Which files hold a checkpoint's weights, and fetching only those."""

import glob
import json
from pathlib import Path

from beamcli.errors import ModelError
from beamcli.store import hub

_WHOLE = ("model.safetensors", "pytorch_model.bin")  # in the order of preference


def weight_files(folder: Path) -> list[Path]:
    """Empty if it has none."""
    files = next(filter(None, (_of_format(folder, whole) for whole in _WHOLE)), [])
    if missing := [file for file in files if not file.is_file()]:
        raise ModelError(f"it lacks {missing[0].relative_to(folder)}, which its index names")
    return files


def fetch_weights(name: str, commit: str) -> None:
    for whole in _WHOLE:
        folder = hub.download(name, [whole, f"{whole}.index.json"], commit)
        if (folder / whole).is_file():
            return
        shards = [glob.escape(shard) for shard in _indexed(folder, whole)]
        hub.download(name, shards or [_usual_shards(whole)], commit)
        if _of_format(folder, whole):
            return


def _of_format(folder: Path, whole: str) -> list[Path]:
    if (folder / whole).is_file():
        return [folder / whole]
    shards = [folder / shard for shard in _indexed(folder, whole)]
    # A folder may keep the index of a format whose files were never downloaded.
    return shards if any(map(Path.is_file, shards)) else sorted(folder.glob(_usual_shards(whole)))


def _usual_shards(whole: str) -> str:
    return whole.replace(".", "-*-of-*.")


def _indexed(folder: Path, whole: str) -> list[str]:
    if not (index := folder / f"{whole}.index.json").is_file():
        return []
    try:
        shards = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
        if any(Path(shard).is_absolute() or ".." in Path(shard).parts for shard in shards):
            raise ValueError("it names a file outside its folder")
    except (AttributeError, KeyError, OSError, TypeError, ValueError) as error:
        raise ModelError(f"{index.name} is unreadable or damaged: {error}") from error
    return shards
