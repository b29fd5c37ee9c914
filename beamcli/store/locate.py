"""From what a user types after `-m` to an archive on disk. Imports torch only to convert."""

import hashlib
import os
from pathlib import Path

from beamcli.errors import ModelError, RunError
from beamcli.store import hub
from beamcli.store.archive import Archive, read_archive, readable_archive
from beamcli.store.metadata import FORMAT_VERSION

SAMPLE_PREFIX = "sample:"
_FILE_SUFFIXES = (".pt", ".pth", ".ts", ".bin", ".zip", ".safetensors", ".ckpt")
_CHECKPOINT_FILES = ("*.json", "*.model", "*.safetensors", "*.spm", "merges.txt", "pytorch_model*")


def open_archive(model: str) -> Archive:
    """A checkpoint is converted on first use, and then found in the cache."""
    if model.startswith(SAMPLE_PREFIX):
        return read_archive(_sample(model))
    if os.path.isfile(model):
        if model.endswith((".json", "pytorch_model.bin")):
            raise ModelError(f"{model} is one part of a checkpoint; give its folder")
        return read_archive(Path(model))
    if not is_checkpoint(model):
        raise ModelError(
            f"there is no model at {model!r}; give an archive, a Hugging Face name or folder, "
            f"or {', '.join(_samples())}"
        )
    path = _cache_folder() / _cache_name(model)
    former_path = path.with_suffix(".pt")
    archive = read_archive(path) if path.exists() else readable_archive(former_path)
    is_folder = os.path.isdir(model)
    if not archive or (not is_folder and hub.has_moved_on(model, archive.metadata.revision)):
        archive = _convert(model, path)
    elif archive.path == former_path and os.access(path.parent, os.W_OK):
        if is_folder:
            archive = _convert(model, path)
        else:  # the checkpoint itself may be gone, and the hub out of reach
            archive.save_as(path, archive.metadata, None)
            archive = read_archive(path)
    archive.former_path = former_path
    return archive


def _convert(model: str, path: Path) -> Archive:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RunError(
            f"cannot make the cache {path.parent}: {error.strerror}; set BEAMCLI_CACHE"
        ) from error
    from beamcli.store.convert.checkpoints import convert_checkpoint

    convert_checkpoint(model, path)
    return read_archive(path)


def is_checkpoint(model: str) -> bool:
    if os.path.exists(model):
        return os.path.isdir(model)
    # A mistyped file name should not become a request to the hub.
    return bool(hub.NAME.fullmatch(model)) and not model.endswith(_FILE_SUFFIXES)


def _samples() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    # Inside the package once installed, and beside it in a checkout.
    folder = package if (package / "sample_models").is_dir() else package.parent
    return {SAMPLE_PREFIX + path.stem: path for path in sorted(folder.glob("sample_models/*.pt"))}


def _sample(name: str) -> Path:
    samples = _samples()
    if name not in samples:
        raise ModelError(f"there is no {name}; the sample models are: {', '.join(samples)}")
    return samples[name]


def _cache_folder() -> Path:
    if chosen := os.environ.get("BEAMCLI_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "beamcli")


def _cache_name(model: str) -> str:
    """A folder is converted again when it changes."""
    identity: list[object] = [FORMAT_VERSION, model]
    label = model.replace("/", "--")
    if os.path.isdir(model):
        folder = Path(model).resolve()
        files = [
            (file.name, file.stat().st_size, file.stat().st_mtime_ns)
            for file in sorted(folder.iterdir())
            if file.is_file() and any(map(file.match, _CHECKPOINT_FILES))
        ]
        identity, label = [FORMAT_VERSION, str(folder), files], folder.name
    return f"{label[:60]}-{hashlib.sha256(ascii(identity).encode()).hexdigest()[:12]}.safetensors"
