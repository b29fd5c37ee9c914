"""A model with its metadata and tokenizer. Only loading or saving the model imports torch."""

from __future__ import annotations

import hashlib
import json
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from safetensors import SafetensorError

from beamcli.errors import ModelError, last_line
from beamcli.io.files import check_writable, replacing
from beamcli.models.config import LanguageConfig, TransformerConfig
from beamcli.store import library
from beamcli.store.metadata import (
    BUILT_IN,
    EXPORTED_FILE,
    EXPORTED_VERSION,
    METADATA_FILE,
    PREDICTOR_FILE,
    SAFETENSORS_SUFFIX,
    Metadata,
    check_format,
    parse_metadata,
)
from beamcli.store.torchscript import load_program
from beamcli.text.tokenizers import TOKENIZERS, Tokenizer

if TYPE_CHECKING:
    from torch import Tensor, nn

    from beamcli.models.predictor import LengthPredictor

_MAX_EXTRA_BYTES = 64 << 20
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, SafetensorError, ValueError)
_DAMAGE_OF_JSON = (AttributeError, LookupError, TypeError)


class Archive:
    """Each subclass is one way to store the model."""

    path: Path | None
    metadata: Metadata
    hash: str  # changes with the weights, code, vocabulary or settings
    former_path: Path | None = None  # where releases that cached TorchScript put this checkpoint

    @property
    def is_converted(self) -> bool:
        return self.former_path is not None

    @cached_property
    def former_hash(self) -> str | None:
        """What resume state and saved cells from those releases know this checkpoint by."""
        former = readable_archive(self.former_path) if self.former_path else None
        if not former or former.metadata.revision != self.metadata.revision:
            return None
        # A mended converter may have made another model of the same files.
        is_alike = (
            former.metadata.config.items() <= self.metadata.config.items()
            and former.tokenizer.size == self.tokenizer.size
        )
        return former.hash if is_alike else None

    @cached_property
    def tokenizer(self) -> Tokenizer:
        with self._blaming("its tokenizer is damaged"):
            tokenizer = TOKENIZERS[self.metadata.tokenizer](self._read(self.metadata.tokenizer))
        if self.metadata.end_id >= tokenizer.size:
            raise ModelError(
                f"{self.path}: its end_id is beyond its tokenizer's {tokenizer.size} tokens"
            )
        return tokenizer

    def load_module(self) -> nn.Module:
        """A new module in eval mode, which the caller may move, cast and alter."""
        raise NotImplementedError

    def load_predictor(self) -> LengthPredictor | None:
        from beamcli.models.predictor import LengthPredictor

        if not self.metadata.length_predictor:
            return None
        with self._blaming("its length predictor is damaged"):
            return LengthPredictor.from_bytes(self._read(PREDICTOR_FILE))

    def check_can_save_as(self, path: Path) -> None:
        check_writable(path)
        check_format(path, self.metadata)

    def save_as(self, path: Path, metadata: Metadata, predictor: LengthPredictor | None) -> None:
        """Write the same model and tokenizer with this metadata and length predictor."""
        from beamcli.store.saving import save_archive

        self.check_can_save_as(path)
        save_archive(path, self.load_module(), metadata, self.tokenizer, predictor)

    def _read(self, name: str) -> bytes:
        raise NotImplementedError

    def _rebuild(self, weights: dict[str, Tensor]) -> nn.Module:
        """A built-in architecture runs as the current, fastest code."""
        from beamcli.models.language_model import build_language_model
        from beamcli.models.transformer import build_transformer

        with self._blaming("its weights and config disagree"):
            if self.metadata.is_language_model:
                return build_language_model(LanguageConfig(**self.metadata.config), weights)
            return build_transformer(TransformerConfig(**self.metadata.config), weights)

    @contextmanager
    def _blaming(self, problem: str) -> Iterator[None]:
        try:
            yield
        except (KeyError, RuntimeError, SafetensorError, TypeError, ValueError) as error:
            raise ModelError(f"{self.path}: {problem}: {last_line(error)}") from error


class _ZipArchive(Archive):
    """A program, with the other files beside it."""

    path: Path

    def __init__(self, path: Path) -> None:
        self.path = path
        self.metadata = parse_metadata(self._read(METADATA_FILE), path)
        with _reading(path), zipfile.ZipFile(path) as archive:
            checksums = [
                (entry.filename.partition("/")[2], entry.file_size, entry.CRC)
                for entry in archive.infolist()
                # These records differ with every save.
                if not entry.filename.endswith((".debug_pkl", "/serialization_id"))
            ]
        self.hash = hashlib.sha256(json.dumps(sorted(checksums)).encode()).hexdigest()[:12]

    def load_module(self) -> nn.Module:
        if self.metadata.format_version == EXPORTED_VERSION:
            from beamcli.store.exported import ExportedModel, load_exported

            exported = load_exported(self._read(EXPORTED_FILE), self.path)
            return ExportedModel(exported, self.metadata.config.get("time_first", False))
        program = load_program(self.path)
        for name in ("encode", "step"):
            if not hasattr(program, name):
                raise ModelError(
                    f"{self.path}: its model has no `{name}`; mark it with @torch.jit.export"
                )
        is_built_in = self.metadata.architecture == BUILT_IN
        return self._rebuild(program.state_dict()) if is_built_in else program.eval()

    def save_as(self, path: Path, metadata: Metadata, predictor: LengthPredictor | None) -> None:
        if path.suffix == SAFETENSORS_SUFFIX:
            return super().save_as(path, metadata, predictor)
        with (
            replacing(path) as partial,
            zipfile.ZipFile(self.path) as old,
            zipfile.ZipFile(partial, "w") as new,
        ):
            extra = old.namelist()[0].partition("/")[0] + "/extra/"
            for entry in old.infolist():
                if entry.filename not in (extra + METADATA_FILE, extra + PREDICTOR_FILE):
                    twin = zipfile.ZipInfo(entry.filename)
                    twin.compress_type, twin.file_size = entry.compress_type, entry.file_size
                    with old.open(entry) as reader, new.open(twin, "w") as writer:
                        shutil.copyfileobj(reader, writer)
            new.writestr(zipfile.ZipInfo(extra + METADATA_FILE), metadata.to_json())
            if predictor:
                new.writestr(zipfile.ZipInfo(extra + PREDICTOR_FILE), predictor.to_bytes())

    def _read(self, name: str) -> bytes:
        with _reading(self.path), zipfile.ZipFile(self.path) as archive:
            for entry in archive.infolist():
                if entry.filename.partition("/")[2] == f"extra/{name}":
                    if entry.file_size > _MAX_EXTRA_BYTES and name != EXPORTED_FILE:
                        raise ModelError(f"{self.path}: its {name} is over the limit of 64 MiB")
                    return archive.read(entry)
        raise ModelError(
            f"{self.path} is not a beamcli archive: it holds no {name}. To make an archive "
            "of a custom model, run `beamcli export` and give --tokenizer"
        )


class _SafetensorsArchive(Archive):
    """The built-in Transformer's weights, with the other files as tensors of bytes."""

    path: Path

    def __init__(self, path: Path) -> None:
        self.path = path
        # The library would import numpy for this, which takes as long as a short translation.
        with _reading(path), path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            self._entries, self._start = (
                json.loads(file.read(min(length, _MAX_EXTRA_BYTES))),
                8 + length,
            )
            header = self._entries.pop("__metadata__", None) or {}
            ends = (entry["data_offsets"][1] for entry in self._entries.values())
            if self._start + max(ends, default=0) != path.stat().st_size:
                raise EOFError
        if not header.keys() >= {METADATA_FILE, "checksum"}:
            raise ModelError(f"{path} is one part of a checkpoint; give its folder")
        self.metadata = parse_metadata(header[METADATA_FILE].encode(), path)
        # Not where it came from: a new commit on the hub may change only the README.
        settings = json.loads(header[METADATA_FILE])
        settings = {
            k: v for k, v in settings.items() if k not in ("name", "revision", "conversion")
        }
        identity = header["checksum"] + json.dumps(settings, sort_keys=True)
        self.hash = hashlib.sha256(identity.encode()).hexdigest()[:12]

    def load_module(self) -> nn.Module:
        """Its weights map the file, and outlive the file's removal."""
        from safetensors.torch import load_file

        if self.metadata.is_bridged:
            from beamcli.models.bridge import Bridge

            return Bridge(self.metadata.config, self._load_bridged)
        with _reading(self.path):
            tensors = load_file(self.path)
        return self._rebuild({name: tensors[name] for name in tensors if "/" not in name})

    def _load_bridged(self, dtype: object) -> tuple[object, object]:
        config = self.metadata.config
        source, kind = config["checkpoint"], config["kind"]
        if Path(source).is_absolute() and not Path(source).is_dir():
            raise ModelError(f"{self.path} needs the checkpoint {source}, which is not there")
        folder = library.with_weights(source, self.metadata.revision or None)
        # The cache converts a changed folder again, but an exported archive stays as it is.
        if (
            not (self.is_converted or self.metadata.revision)
            and library.digest(folder) != config["files"]
        ):
            raise ModelError(
                f"the checkpoint {source} has changed since {self.path} was made; make it again"
            )
        try:
            processor = library.load_processor(folder, kind, config["decoder_only"])
            return library.load_model(folder, kind, dtype), processor
        except ModelError as error:
            raise ModelError(f"cannot load {source}: {error}") from error

    def _read(self, name: str) -> bytes:
        with _reading(self.path), self.path.open("rb") as file:
            first, end = self._entries[f"extra/{name}"]["data_offsets"]
            file.seek(self._start + first)
            return file.read(end - first)


def read_archive(path: Path) -> Archive:
    """The content tells the format, since a copy may have any name."""
    with _reading(path), open(path, "rb") as file:
        has_json_header = file.read(9)[8:] == b"{"
    return _SafetensorsArchive(path) if has_json_header else _ZipArchive(path)


def readable_archive(path: Path) -> Archive | None:
    """None if the file is missing or damaged."""
    try:
        return read_archive(path)
    except ModelError:
        return None


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror or error}") from error
    except (*_DAMAGE, *_DAMAGE_OF_JSON) as error:
        raise ModelError(
            f"{path} is not a beamcli archive, or is cut short or damaged; "
            "copy it again, or make one with `beamcli export`"
        ) from error
