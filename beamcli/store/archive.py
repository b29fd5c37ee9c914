"""A model with its metadata and tokenizer. Only loading or saving the model imports torch."""

from __future__ import annotations

import hashlib
import json
import logging
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from safetensors import SafetensorError

from beamcli.errors import ModelError, last_line
from beamcli.io.files import check_writable, replacing
from beamcli.store import library
from beamcli.store.foreign import foreign_format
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

log = logging.getLogger(__name__)

_MAX_EXTRA_BYTES = 64 << 20
_ALWAYS_VERIFIED_BYTES = 1 << 30  # whose checksum takes less time than the import of torch
_ORIGIN = ("name", "revision", "conversion", "base")
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, SafetensorError, ValueError)
_DAMAGE_OF_JSON = (AttributeError, LookupError, TypeError)


class Archive:
    """Each subclass is one way to store the model."""

    path: Path | None
    metadata: Metadata
    hash: str  # changes with the weights, code, vocabulary or settings
    convert_again: Callable[[], Archive] | None = None  # if it is in the cache
    _is_verified = False

    @property
    def is_converted(self) -> bool:
        return self.convert_again is not None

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

    def verify(self) -> None:
        """Reads the whole file. A damaged one is made again if it is in the cache."""
        if not (self._is_verified or self._matches_checksum()):
            problem = f"{self.path} is damaged: it does not match its checksum"
            if not self.convert_again:
                raise ModelError(
                    f"{problem}; copy or export it again, or delete it if it is in the cache"
                )
            log.warning("%s, so it is made again", problem)
            new = self.convert_again()
            if (new.path, new.hash) != (self.path, self.hash):  # the caller holds the old settings
                raise ModelError(f"{self.path} has been made again; run the command again")
            vars(self).update(vars(new))
        self._is_verified = True

    def _matches_checksum(self) -> bool:
        return True

    def _verify_if_small(self) -> None:
        with suppress(OSError):  # which the read that follows reports
            if self.path and self.path.stat().st_size <= _ALWAYS_VERIFIED_BYTES:
                self.verify()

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
        self.verify()  # or the damage would get a new checksum
        save_archive(path, self.load_module(), metadata, self.tokenizer, predictor)

    def _read(self, name: str) -> bytes:
        raise NotImplementedError

    def _rebuild(self, weights: dict[str, Tensor]) -> nn.Module:
        """A built-in architecture runs as the current, fastest code."""
        from beamcli.models.language_model import build_language_model
        from beamcli.models.transformer import build_transformer

        with self._blaming("its weights and config disagree"):
            build = build_language_model if self.metadata.is_language_model else build_transformer
            return build(self.metadata.shape, weights)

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

    def _matches_checksum(self) -> bool:
        with _reading(self.path), zipfile.ZipFile(self.path) as archive:
            return archive.testzip() is None

    def load_module(self) -> nn.Module:
        self._verify_if_small()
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
        self.verify()
        with (
            replacing(path) as unfinished,
            zipfile.ZipFile(self.path) as old,
            zipfile.ZipFile(unfinished, "w") as new,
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
            self._entries = json.loads(file.read(min(length, _MAX_EXTRA_BYTES)))
            self._start = 8 + length
            header = self._entries.pop("__metadata__", None) or {}
            ends = (entry["data_offsets"][1] for entry in self._entries.values())
            if self._start + max(ends, default=0) != path.stat().st_size:
                raise EOFError
        if not header.keys() >= {METADATA_FILE, "checksum"}:
            raise ModelError(f"{path} is one part of a checkpoint; give its folder")
        self._header = header
        self.metadata = parse_metadata(header[METADATA_FILE].encode(), path)
        # Not where it came from: a new commit on the hub may change only the README.
        settings = json.loads(header[METADATA_FILE])
        settings = {k: v for k, v in settings.items() if k not in _ORIGIN}
        identity = header["checksum"] + json.dumps(settings, sort_keys=True)
        self.hash = hashlib.sha256(identity.encode()).hexdigest()[:12]

    def _matches_checksum(self) -> bool:
        from safetensors.torch import load_file

        from beamcli.store.checksum import checksum

        with _reading(self.path):
            return checksum(load_file(self.path)) == self._header["checksum"]

    def load_module(self) -> nn.Module:
        """Its weights map the file, and outlive the file's removal."""
        from safetensors.torch import load_file

        self._verify_if_small()
        if self.metadata.is_bridged:
            from beamcli.models.bridge import Bridge

            return Bridge(self.metadata.config, self._load_bridged)
        with _reading(self.path):
            tensors = load_file(self.path)
        return self._rebuild({name: tensors[name] for name in tensors if "/" not in name})

    def _load_bridged(self, dtype: object) -> tuple[object, Callable[[], object]]:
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

        def loaded(load: Callable[..., object], *arguments: object) -> object:
            try:
                return load(folder, kind, *arguments)
            except ModelError as error:
                raise ModelError(f"cannot load {source}: {error}") from error

        processor = cache(partial(loaded, library.load_processor, config["decoder_only"]))
        if not self.metadata.chats_about_images:  # text needs none of the libraries for images
            processor()
        return loaded(library.load_model, dtype), processor

    def _read(self, name: str) -> bytes:
        with _reading(self.path), self.path.open("rb") as file:
            first, end = self._entries[f"extra/{name}"]["data_offsets"]
            file.seek(self._start + first)
            data = file.read(end - first)
            if (crc := self._header.get(f"crc32/{name}")) and int(crc) != zlib.crc32(data):
                raise ValueError(name)
            return data


def read_archive(path: Path) -> Archive:
    """The content tells the format, since a copy may have any name."""
    with _reading(path), open(path, "rb") as file:
        start = file.read(9)
        has_json_header = start[8:] == b"{" and not start.startswith(b"GGUF")
        if not (has_json_header or zipfile.is_zipfile(file)) and (told := foreign_format(path)):
            raise ModelError(f"{path} {told}")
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
