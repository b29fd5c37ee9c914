"""Running a sweep."""

import json
import os
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from beamcli.api import Decoder
from beamcli.evaluation.metrics.quality import DEFAULT_TOKENIZE, References, data_signature
from beamcli.evaluation.sweep.grid import Cell, Grid, check_shared
from beamcli.evaluation.sweep.rivals import Rivals
from beamcli.evaluation.sweep.rows import Row, Winner, summarise
from beamcli.evaluation.sweep.store import Origin, Store
from beamcli.evaluation.sweep.verdict import verdict
from beamcli.io.files import content_hash
from beamcli.io.lines import windows
from beamcli.io.parallel import check_parallel, tidied
from beamcli.options import DecodeOptions, given_files, given_options
from beamcli.progress import StageProgress, start_stage

FORMAT_VERSION = 1


@dataclass(frozen=True)
class SweepReport:
    signature: dict[str, Any]
    rows: list[Row]
    verdict: str

    def record(self) -> dict[str, Any]:
        """As `sweep-beam -f json` gives it."""
        return {
            "format_version": FORMAT_VERSION,
            "signature": self.signature,
            "rows": [row.record() for row in self.rows],
            "verdict": self.verdict,
            "outputs": [[output.text for output in row.outputs] for row in self.rows],
        }


def sweep_beam(
    decoder: Decoder,
    sources: Sequence[str],
    references: Sequence[Sequence[str]] = (),
    *,
    grid: Grid | None = None,
    options: DecodeOptions | None = None,
    tokenize: str = DEFAULT_TOKENIZE,
    save: str | os.PathLike[str] | None = None,
    progress: StageProgress = lambda stage, done, total: None,
) -> SweepReport:
    """Decode `sources` in each cell of `grid`. A cell takes what it can use of `options`."""
    check_parallel(sources, references)
    sources, references = tidied(sources), [tidied(lines) for lines in references]
    scorer = References(references, tokenize) if references else None
    shared, cells = options or DecodeOptions(), (grid or Grid()).cells()
    signature = decoder.signature(shared)
    signature |= data_signature(sources, references, scorer)

    # Whatever can be refused is refused before the first cell is decoded.
    check_shared(shared, cells)
    for cell in cells:
        decoder.decode([], cell.options(shared))
    origins = {cell: _origin(signature, cell.options(shared)) for cell in cells}
    store = None if save is None else Store(Path(save))
    saved = {cell: store.read(cell, origins[cell]) if store else None for cell in cells}

    rivals = Rivals(decoder, sources, references, shared)
    rows = []
    for number, cell in enumerate(cells, 1):
        done = saved[cell]
        if done is None:
            stage = f"{number}/{len(cells)} {cell.flags}"
            done = _decode(decoder, sources, cell, shared, stage, progress)
            if store:
                store.write(cell, origins[cell], *done)
        row = summarise(cell, *done, sources, scorer, tokenize)
        rows.append(replace(row, outranked=rivals.count(cell, row.outputs, progress)))
    return SweepReport(signature, rows, verdict(rows, shared))


def _decode(
    decoder: Decoder,
    sources: Sequence[str],
    cell: Cell,
    shared: DecodeOptions,
    stage: str,
    progress: StageProgress,
) -> tuple[list[Winner], float]:
    advance = start_stage(progress, stage, len(sources))
    started = time.perf_counter()
    answers = decoder.decode_windows(
        windows(sources, decoder.window_size), cell.options(shared), advance, read_ahead=True
    )
    with closing(answers):
        outputs = [Winner.of(result, cell.n_best) for results in answers for result in results]
    return outputs, time.perf_counter() - started


def _origin(signature: dict[str, Any], options: DecodeOptions) -> Origin:
    origin = {name: signature[name] for name in ("model", "dtype", "input")}
    origin |= given_options(options)
    origin |= {name: content_hash(path) for name, path in given_files(options).items()}
    return json.loads(json.dumps(origin))  # as it will be read back
