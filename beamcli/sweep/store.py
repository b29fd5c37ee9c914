"""The folder of `--save`: per cell, the outputs as text, and a record that lets a sweep go on."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from beamcli.errors import InputError, UsageError, last_line
from beamcli.files import check_writable, replacing
from beamcli.options import flag_name
from beamcli.sweep.grid import Cell
from beamcli.sweep.rows import Output

FORMAT_VERSION = 1
Origin = dict[str, Any]  # all that a cell's outputs depend on


class Store:
    def __init__(self, folder: Path) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"cannot make the folder {folder}: {error.strerror}") from error
        self._folder = folder

    def read(self, cell: Cell, origin: Origin) -> tuple[list[Output], float] | None:
        """The outputs and the seconds that they took, if the cell is done."""
        path = self._path(cell, "json")
        check_writable(path)
        if not path.exists():
            return None
        try:
            record = json.loads(path.read_bytes())
            if record["format_version"] > FORMAT_VERSION:
                raise InputError(f"{path} was saved by a later beamcli; upgrade to read it")
            _check_origin(path, record["origin"], origin)
            return [Output(**output) for output in record["outputs"]], float(record["seconds"])
        except (AttributeError, KeyError, OSError, TypeError, ValueError) as error:
            raise InputError(
                f"{path} is not a saved cell ({last_line(error)}); delete it to decode it again"
            ) from error

    def write(self, cell: Cell, origin: Origin, outputs: list[Output], seconds: float) -> None:
        record = {
            "format_version": FORMAT_VERSION,
            "origin": origin,
            "seconds": seconds,
            "outputs": [asdict(output) for output in outputs],
        }
        text = "".join(f"{output.text}\n" for output in outputs)
        for suffix, content in (("txt", text), ("json", json.dumps(record))):  # the record last
            with replacing(self._path(cell, suffix)) as partial:
                partial.write_bytes(content.encode())

    def _path(self, cell: Cell, suffix: str) -> Path:
        pruning = "" if cell.prune is None else f"_prune{cell.prune}"
        return self._folder / f"{cell.method}_b{cell.beam}_{cell.stop}{pruning}.{suffix}"


def _check_origin(path: Path, saved: Origin, origin: Origin) -> None:
    for name in saved | origin:
        if saved.get(name) != origin.get(name):
            what = name if name in ("model", "input") else flag_name(name)
            raise UsageError(f"{path} was made with another {what}; --save to another folder")
