"""The files of a checkpoint. Each error names its own."""

import json
import pickle
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from beamcli.errors import ModelError, last_line
from beamcli.store.weight_files import weight_files

SMALL_FILES = [
    *("generation_config.json", "tokenizer_config.json", "tokenizer.json"),
    *("spiece.model", "sentencepiece.bpe.model", "source.spm", "target.spm"),
    *("vocab.json", "target_vocab.json", "merges.txt", "added_tokens.json"),
    *("tokenizer.model", "special_tokens_map.json", "chat_template.jinja", "chat_template.json"),
]


class MissingFile(ModelError):
    pass


class Folder:
    def __init__(self, path: Path, elsewhere: Mapping[str, Path | None] = {}) -> None:
        """`elsewhere` gives files that stand for the folder's own. None hides one."""
        self.path, self._elsewhere = path, elsewhere
        self.files_read: set[Path] = set()

    def has(self, name: str) -> bool:
        return (file := self._elsewhere.get(name, self.path / name)) is not None and file.exists()

    def read(self, name: str) -> bytes:
        if not self.has(name):
            raise MissingFile(f"it has no {name}")
        file = self._elsewhere.get(name) or self.path / name
        self.files_read.add(file)
        with naming(name):
            return file.read_bytes()

    def settings(self, name: str, optional: bool = False) -> dict[str, Any]:
        """A JSON object, less its nulls."""
        if optional and not self.has(name):
            return {}
        with naming(name):
            stored = json.loads(self.read(name))
            if not isinstance(stored, dict):
                raise ValueError("it is not a JSON object")
        return {key: value for key, value in stored.items() if value is not None}

    def weight_files(self) -> list[Path]:
        if not (files := weight_files(self.path)):
            raise MissingFile("it has no model.safetensors or pytorch_model.bin")
        return files

    def weights(self) -> dict[str, Tensor]:
        files = self.weight_files()
        weights: dict[str, Tensor] = {}
        for file in files:
            with naming(file.name):
                weights |= load_file(file) if file.suffix == ".safetensors" else _unpickle(file)
        return weights


def _unpickle(file: Path) -> dict[str, Tensor]:
    try:
        return torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:  # torch's message advises turning the guard off
        raise ValueError("it holds something other than tensors, which is never run") from None


@contextmanager
def naming(file_name: str) -> Iterator[None]:
    try:
        yield
    except ModelError:
        raise
    except (EOFError, OSError, RuntimeError, SafetensorError, TypeError, ValueError) as error:
        raise ModelError(f"{file_name} is unreadable or damaged: {last_line(error)}") from error
