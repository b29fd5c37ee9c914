"""The folder of `--save`: per cell, the outputs as text, and a record that lets a sweep go on."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from beamcli.errors import InputError, UsageError, last_line
from beamcli.evaluation.sweep.grid import Cell
from beamcli.evaluation.sweep.rows import Winner
from beamcli.io.files import check_writable, make_folder, replacing
from beamcli.options import as_schedule, flag_name

FORMAT_VERSION = 1
Origin = dict[str, Any]  # all that a cell's outputs depend on


class Store:
    def __init__(self, folder: Path) -> None:
        make_folder(folder)
        self._folder = folder

    def read(self, cell: Cell, origin: Origin) -> tuple[list[Winner], float] | None:
        """The outputs and the seconds that they took, if the cell is done."""
        path = self._path(cell, "json")
        check_writable(path)
        if not path.exists():
            return None
        try:
            record = json.loads(path.read_bytes())
            if record["format_version"] > FORMAT_VERSION:
                raise InputError(f"{path} was saved by a later beamcli; upgrade to read it")
            outputs = [Winner(**output) for output in record["outputs"]]
            seconds = float(record["seconds"])
            _check_origin(path, record["origin"], origin, outputs)
        except (AttributeError, KeyError, OSError, TypeError, ValueError) as error:
            raise InputError(
                f"{path} is not a saved cell ({last_line(error)}); delete it to decode it again"
            ) from error
        if not self._path(cell, "txt").exists():
            self._write_text(cell, outputs)
        return outputs, seconds

    def write(self, cell: Cell, origin: Origin, outputs: list[Winner], seconds: float) -> None:
        record = {
            "format_version": FORMAT_VERSION,
            "origin": origin,
            "seconds": seconds,
            "outputs": [asdict(output) for output in outputs],
        }
        self._write_text(cell, outputs)
        with replacing(self._path(cell, "json")) as partial:  # last, since it marks the cell done
            partial.write_bytes(json.dumps(record).encode())

    def _write_text(self, cell: Cell, outputs: list[Winner]) -> None:
        with replacing(self._path(cell, "txt")) as partial:
            partial.write_bytes("".join(f"{output.text}\n" for output in outputs).encode())

    def _path(self, cell: Cell, suffix: str) -> Path:
        parts = [cell.method, f"b{cell.beam}", "sample" if cell.strategy == "sample" else cell.stop]
        if cell.prune is not None:
            parts.append(f"prune{cell.prune}")
        if cell.diversity is not None:
            strengths = "+".join(map(str, as_schedule(cell.diversity_strength or 0)))
            parts += [f"{cell.diversity}{strengths}", f"g{cell.groups or cell.beam}"]
        if cell.n_best is not None:
            parts.append(f"n{cell.n_best}")
        return self._folder / f"{'_'.join(parts)}.{suffix}"


def _check_origin(path: Path, saved: Origin, origin: Origin, outputs: list[Winner]) -> None:
    # These flags are what mends a sweep that broke, so they count only where a line needed them.
    skipped = any(output.error for output in outputs)
    matters = {
        "batch_size": False,
        "groups": False,  # the file's name has it, spelt out
        "on_error": skipped,
        "truncate": skipped or any(output.truncated for output in outputs),
    }
    for name in saved | origin:
        if matters.get(name, True) and saved.get(name) != origin.get(name):
            what = name if name in ("model", "input") else flag_name(name)
            raise UsageError(f"{path} was made with another {what}; --save to another folder")
