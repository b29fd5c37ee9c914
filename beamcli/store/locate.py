"""From what a user types after `-m` to an archive on disk. Imports torch only to convert."""

import logging
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

from beamcli.errors import ModelError, RunError, UsageError
from beamcli.store import hub, upgrades
from beamcli.store.archive import Archive, read_archive, readable_archive
from beamcli.store.foreign import foreign_format
from beamcli.store.metadata import CONVERSION, FORMAT_VERSION
from beamcli.store.versions import short_hash, version

log = logging.getLogger(__name__)

SAMPLE_PREFIX = "sample:"
_FILE_SUFFIXES = (
    *(".pt", ".pt2", ".pth", ".ts", ".bin", ".zip", ".safetensors", ".ckpt"),
    *(".json", ".model", ".spm", ".txt"),
)


def open_archive(model: str, tokenizer: str | None = None) -> Archive:
    """A checkpoint is converted on first use, and then found in the cache."""
    if tokenizer is not None and (os.path.isfile(model) or model.startswith(SAMPLE_PREFIX)):
        raise UsageError(f"{model} has its own tokenizer; --tokenizer is for a checkpoint")
    check_tokenizer(tokenizer)
    if model.startswith(SAMPLE_PREFIX):
        return read_archive(_sample(model))
    if os.path.isfile(model):
        if model.endswith((".json", "pytorch_model.bin")):
            raise ModelError(f"{model} is one part of a checkpoint; give its folder")
        return read_archive(Path(model))
    if not is_checkpoint(model):
        if told := foreign_format(model):
            raise ModelError(f"{model} {told}")
        raise ModelError(
            f"there is no model at {model!r}; give an archive, a Hugging Face name or folder, "
            f"or {', '.join(_samples())}"
        )
    path = cache_folder() / _cache_name(model, tokenizer)
    archive = readable_archive(path) or upgrades.torchscript_conversion(path)
    if not archive or _has_moved_on(model, archive) or not _is_whole(archive):
        archive = _convert(model, path, tokenizer)
    elif archive.metadata.conversion < CONVERSION:
        try:
            archive = _convert_again(model, path, tokenizer)
        except (ModelError, RunError) as error:
            log.warning("using an older conversion of %s, since a new one failed: %s", model, error)
    archive.convert_again = partial(_convert, model, path, tokenizer)
    return archive


def _has_moved_on(model: str, archive: Archive) -> bool:
    """Whether the checkpoint, or an adapter's base, is no longer what was converted."""
    names = {} if os.path.isdir(model) else {model: upgrades.commit_of(model, archive)}
    base = archive.metadata.base
    if "commit" in base:
        names[base["name"]] = base["commit"]
    elif os.path.isdir(name := base.get("name", "")) and short_hash(version(name)) != base["files"]:
        return True
    if not names:
        return False
    with ThreadPoolExecutor(len(names)) as pool:
        answers = pool.map(hub.has_moved_on, names, names.values())
        with suppress(ModelError):  # the tokenizer is loaded while the hub answers
            archive.tokenizer  # noqa: B018
        return any(answers)


def _is_whole(archive: Archive) -> bool:
    """As far as every run can afford to tell."""
    try:
        archive.tokenizer  # noqa: B018
    except ModelError:
        log.warning("%s is damaged, so it is made again", archive.path)
        return False
    # The merged weights of an adapter may have been deleted from the cache.
    checkpoint = Path(archive.metadata.config.get("checkpoint", ""))
    return not checkpoint.is_absolute() or checkpoint.is_dir()


def check_tokenizer(tokenizer: str | None) -> None:
    if tokenizer is not None and not os.path.isfile(tokenizer) and not is_checkpoint(tokenizer):
        raise UsageError(f"--tokenizer {tokenizer} is not a file, a folder or a Hugging Face name")


def _convert_again(model: str, path: Path, tokenizer: str | None) -> Archive:
    """It gives up early if it can, since every run will try."""
    if not os.access(path.parent, os.W_OK):
        raise RunError(f"the cache {path.parent} is read-only")
    # Offline, the hub's client serves an old download, which may lack a file that is now read.
    if not os.path.isdir(model) and hub.current_commit(model) is None:
        raise ModelError("Hugging Face does not answer")
    return _convert(model, path, tokenizer)


def _convert(model: str, path: Path, tokenizer: str | None) -> Archive:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RunError(
            f"cannot make the cache {path.parent}: {error.strerror}; set BEAMCLI_CACHE"
        ) from error
    from beamcli.store.convert.checkpoints import convert_checkpoint

    convert_checkpoint(model, path, tokenizer)
    archive = read_archive(path)
    for packed in path.parent.glob(f"{archive.hash}-*.packed"):  # perhaps of a damaged archive
        with suppress(OSError):
            packed.unlink()
    return archive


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


def cache_folder() -> Path:
    if chosen := os.environ.get("BEAMCLI_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "beamcli")


def _cache_name(model: str, tokenizer: str | None) -> str:
    identity = [FORMAT_VERSION, *version(model), *(version(tokenizer) if tokenizer else ())]
    label = Path(model).resolve().name if os.path.isdir(model) else model.replace("/", "--")
    return f"{label[:60]}-{short_hash(identity)}.safetensors"
