"""The folder of `--save`: per cell, the outputs as text, and a record that lets a sweep go on."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from beamcli.api import Decoder
from beamcli.errors import InputError, UsageError
from beamcli.evaluation.sweep.grid import Cell
from beamcli.evaluation.sweep.rows import Winner
from beamcli.io.files import ListedFiles, check_writable, make_folder, replacing
from beamcli.io.versioned import reading_versioned
from beamcli.jobs.identity import changes, identity
from beamcli.options import DecodeOptions, as_schedule
from beamcli.store.upgrades import HASH_MARK, LISTED, had_hash

FORMAT_VERSION = 1


class Store:
    def __init__(
        self,
        folder: Path,
        decoder: Decoder,
        shared: DecodeOptions,
        input_hash: str,
        sources: Sequence[str],
    ) -> None:
        make_folder(folder)
        self._folder, self._decoder, self._shared, self._input = folder, decoder, shared, input_hash
        self._listed = ListedFiles()
        for source in sources if decoder.pipeline.model.metadata.modality != "text" else ():
            self._listed.add(source.strip())

    def read(
        self, cell: Cell, first_outputs: Callable[[Cell], list[Winner]]
    ) -> tuple[list[Winner], float] | None:
        """The outputs and the seconds that they took, if the cell is done."""
        path = self._path(cell, "json")
        check_writable(path)
        if not path.exists():
            return None
        with reading_versioned(
            path,
            FORMAT_VERSION,
            "a saved cell",
            lambda problem: InputError(f"{path} {problem}; delete it to decode it again"),
        ) as record:
            outputs = [Winner(**output) for output in record["outputs"]]
            seconds, saved = float(record["seconds"]), dict(record["origin"])

        def repeats() -> bool:
            return all(
                new.text == old.text and math.isclose(new.logprob, old.logprob, abs_tol=1e-3)
                for new, old in zip(first_outputs(cell), outputs, strict=False)
            )

        def is_same_model() -> bool:
            return had_hash(self._decoder.members, record, saved["model"], repeats)

        # The file's name has the groups. The last two mend a sweep that broke, so they count only
        # where a line needed them.
        ignored = ["batch_size", "groups"]
        if not any(output.error for output in outputs):
            is_cut = any(output.truncated for output in outputs)
            ignored += ["on_error"] if is_cut else ["on_error", "truncate"]
        if changed := changes(saved, self._origin(cell), ignored, is_same_model):
            raise UsageError(f"{path} was made with another {changed[0]}; --save to another folder")
        if not self._path(cell, "txt").exists():
            self._write_text(cell, outputs)
        return outputs, seconds

    def write(self, cell: Cell, outputs: list[Winner], seconds: float) -> None:
        record = {
            "format_version": FORMAT_VERSION,
            "origin": self._origin(cell),
            "seconds": seconds,
            "outputs": [asdict(output) for output in outputs],
            **HASH_MARK,
        }
        self._write_text(cell, outputs)
        with replacing(self._path(cell, "json")) as partial:  # last, since it marks the cell done
            partial.write_bytes(json.dumps(record).encode())

    def _origin(self, cell: Cell) -> dict[str, Any]:
        skipping = {"on_error": "skip"} if self._shared.on_error == "skip" else {}
        found = identity(self._decoder, cell.options(self._shared), input=self._input, **skipping)
        found |= {LISTED: self._listed.hash} if self._listed.hash else {}
        return {name: v for name, v in found.items() if (name, v) != ("plain", True)}  # as usual

    def _write_text(self, cell: Cell, outputs: list[Winner]) -> None:
        with replacing(self._path(cell, "txt")) as partial:
            partial.write_bytes("".join(f"{output.text}\n" for output in outputs).encode())

    def _path(self, cell: Cell, suffix: str) -> Path:
        method = cell.method.replace(":", ".")  # of pkg.module:Name
        parts = [method, f"b{cell.beam}", "sample" if cell.strategy == "sample" else cell.stop]
        if cell.prune is not None:
            parts.append(f"prune{cell.prune}")
        if cell.diversity is not None:
            strengths = "+".join(map(str, as_schedule(cell.diversity_strength or 0)))
            parts += [f"{cell.diversity}{strengths}", f"g{cell.groups or cell.beam}"]
        if cell.n_best is not None:
            parts.append(f"n{cell.n_best}")
        return self._folder / f"{'_'.join(parts)}.{suffix}"
