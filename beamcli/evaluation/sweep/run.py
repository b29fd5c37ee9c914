"""Running a sweep."""

import os
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from beamcli.api import Decoder
from beamcli.errors import UsageError
from beamcli.evaluation.gate import Gate
from beamcli.evaluation.metrics.quality import DEFAULT_TOKENIZE, References, data_signature
from beamcli.evaluation.sweep.grid import Cell, Grid, check_shared
from beamcli.evaluation.sweep.report import SweepReport
from beamcli.evaluation.sweep.rivals import Rivals
from beamcli.evaluation.sweep.rows import Winner, summarise
from beamcli.evaluation.sweep.store import Store
from beamcli.evaluation.sweep.verdict import verdict
from beamcli.io.aligned import check_parallel, tidied
from beamcli.io.lines import windows
from beamcli.options import DecodeOptions
from beamcli.progress import StageProgress, start_stage

_REPEATED_LINES = 32  # enough to tell one model from another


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
        decoder.prepare(cell.options(shared))
    store = None if save is None else Store(Path(save), decoder, shared, str(signature["input"]))

    def first_outputs(cell: Cell) -> list[Winner]:
        return _decode(decoder, sources[:_REPEATED_LINES], cell, shared, "Checking", progress)[0]

    saved = {cell: store.read(cell, first_outputs) if store else None for cell in cells}

    rivals = Rivals(decoder, sources, references, shared)
    rows = []
    for number, cell in enumerate(cells, 1):
        done = saved[cell]
        if done is None:
            stage = f"{number}/{len(cells)} {cell.flags}"
            done = _decode(decoder, sources, cell, shared, stage, progress)
            if store:
                store.write(cell, *done)
        row = summarise(cell, *done, sources, scorer, tokenize)
        rows.append(replace(row, outranked=rivals.count(cell, row.outputs, progress)))
    return SweepReport(signature, rows, verdict(rows, shared), sources, references, tokenize)


def check_gate(
    gate: Gate, grid: Grid, sources: list[str], references: list[list[str]], tokenize: str
) -> None:
    """Refuse, before any decoding, a gate that could not judge this sweep."""
    if gate.gates and not references:
        raise UsageError("gates need references; add --ref")
    if gate.gates.baseline:
        signature = data_signature(sources, references, References(references, tokenize))
        rows = [cell.record() for cell in grid.cells()]
        gate.match(SweepReport.subjects_of({"signature": signature, "rows": rows}))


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
