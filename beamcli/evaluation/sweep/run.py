"""Running a sweep."""

import os
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from beamcli.api import Decoder
from beamcli.declaration import Name
from beamcli.errors import UsageError
from beamcli.evaluation.gate import Gate
from beamcli.evaluation.metrics.measures import Measure, find_measures
from beamcli.evaluation.metrics.quality import DEFAULT_TOKENIZE, References, data_signature
from beamcli.evaluation.sweep.comparison import against, comparison_verdict
from beamcli.evaluation.sweep.defaults import settled
from beamcli.evaluation.sweep.grid import Cell, Grid, check_shared
from beamcli.evaluation.sweep.report import SweepReport
from beamcli.evaluation.sweep.rivals import Rivals
from beamcli.evaluation.sweep.rows import RESERVED_COLUMNS, Row, Winner, summarise
from beamcli.evaluation.sweep.store import Store
from beamcli.evaluation.sweep.verdict import verdict
from beamcli.io.aligned import checked_parallel
from beamcli.io.lines import windows
from beamcli.options import DecodeOptions
from beamcli.progress import StageProgress, start_stage
from beamcli.store.locate import is_checkpoint, open_archive

_REPEATED_LINES = 32  # enough to tell one model from another


def sweep_beam(
    decoder: Decoder,
    sources: Sequence[str],
    references: Sequence[Sequence[str]] = (),
    *,
    grid: Grid | None = None,
    options: DecodeOptions | None = None,
    tokenize: str = DEFAULT_TOKENIZE,
    save: Name | None = None,
    progress: StageProgress = lambda stage, done, total: None,
    metrics: Sequence[Any] = (),
    compare: Sequence[Name] = (),
) -> SweepReport:
    """Decode `sources` in each cell of `grid`. A cell takes what it can use of `options`.

    The models to `compare` are loaded one at a time, in the way that `decoder` was.
    """
    sources, references = checked_parallel(sources, references)
    measures, shared = find_measures(metrics, bool(references)), options or DecodeOptions()
    if grid is None or shared.recommended:
        usual = vars(Grid())
        lists = {name: v for name, v in (vars(grid) if grid else {}).items() if v != usual[name]}
        grid, shared = settled(decoder, lists, shared, compares=bool(compare))
    sweep = _Sweep(sources, references, grid.cells(), shared, measures, tokenize, progress)
    signature = decoder.signature(shared) | data_signature(sources, references, sweep.scorer)
    signature |= {"metrics": [measure.name for measure in measures]} if measures else {}

    # Whatever can be refused is refused before the first cell is decoded.
    check_shared(shared, sweep.cells)
    names = {measure.name for measure in measures}
    derived = {f"{name}_{end}" for name in ("bleu", "chrf", *names) for end in ("difference", "p")}
    if taken := names & (RESERVED_COLUMNS | derived):
        raise UsageError(f"the report already has a column {min(taken)}; set the metric's `name`")
    others = _check_others(decoder, compare, bool(references or measures))
    own_name = "+".join(decoder.where.model or ()) if others else None
    rows = sweep.rows(decoder, Path(save) if save else None, own_name)
    firsts, hashes = list(rows), []
    for name in others:
        with decoder.load_alike(name) as other:
            folder = Path(save, f"model-{other.model_hash}") if save else None
            try:
                found = sweep.rows(other, folder, name)
            except UsageError as error:
                raise UsageError(f"{name}: {error.message}") from None
            hashes.append(other.model_hash)
        rows += [against(*pair, references, tokenize) for pair in zip(firsts, found, strict=True)]
    signature |= {"compared": hashes} if others else {}
    summary = comparison_verdict(rows, measures) if others else verdict(rows, shared, measures)
    return SweepReport(signature, rows, summary, sources, references, tokenize, measures)


def _check_others(decoder: Decoder, compare: Sequence[Name], has_figures: bool) -> list[str]:
    if not isinstance(compare, list | tuple):
        raise UsageError("compare must be a list of models")
    names = list(map(os.fspath, compare))
    if names and not has_figures:
        raise UsageError("--compare needs something to compare by; add --ref or --metric")
    if names and decoder.where.ray is not None:
        raise UsageError("--compare does not go with --ray; sweep each model, and use --baseline")
    if len({"+".join(decoder.where.model or ()), *names}) <= len(names):
        raise UsageError("--compare names a model twice")
    for name in names:
        open_archive(name, decoder.where.tokenizer if is_checkpoint(name) else None)
    return names


@dataclass
class _Sweep:
    """What is the same for every model."""

    sources: list[str]
    references: list[list[str]]
    cells: list[Cell]
    shared: DecodeOptions
    measures: list[Measure]
    tokenize: str
    progress: StageProgress

    def __post_init__(self) -> None:
        self.scorer = References(self.references, self.tokenize) if self.references else None

    def rows(self, decoder: Decoder, folder: Path | None, model: str | None) -> list[Row]:
        sources, shared, progress = self.sources, self.shared, self.progress
        for cell in self.cells:
            decoder.prepare(cell.options(shared))
        input_hash = data_signature(sources, (), None)["input"]
        store = Store(folder, decoder, shared, input_hash, sources) if folder else None

        def first_outputs(cell: Cell) -> list[Winner]:
            first = sources[:_REPEATED_LINES]
            return _decode(decoder, first, cell, shared, "Checking", progress)[0]

        saved = {cell: store.read(cell, first_outputs) if store else None for cell in self.cells}
        rivals, rows = Rivals(decoder, sources, self.references, shared), []
        for number, cell in enumerate(self.cells, 1):
            if (done := saved[cell]) is None:
                stage = f"{model or ''} {number}/{len(self.cells)} {cell.flags}".lstrip()
                done = _decode(decoder, sources, cell, shared, stage, progress)
                if store:
                    store.write(cell, *done)
            row = summarise(cell, *done, sources, self.scorer, self.tokenize)
            scores = {m.name: m.score(sources, row.texts, self.references) for m in self.measures}
            outranked = rivals.count(cell, row.outputs, progress)
            rows.append(replace(row, outranked=outranked, scores=scores, model=model))
        return rows


def check_gate(
    gate: Gate,
    grid: Grid,
    sources: list[str],
    references: list[list[str]],
    tokenize: str,
    measures: Sequence[Measure] = (),
    models: Sequence[str] = (),
) -> None:
    """Refuse, before any decoding, a gate that could not judge this sweep."""
    known = {*(measure.name for measure in measures), *SweepReport.labels}
    limited = {limit[4:] for limit in gate.gates.limits}
    if unknown := limited - known:
        raise UsageError(
            f"a gate names the metric {min(unknown)}, but no --metric has that name; the figures "
            f"are {', '.join(sorted(known))}"
        )
    if absent := {name for saved in gate.baseline for name in saved.figures} - known:
        raise UsageError(f"the baseline has the metric {min(absent)}; add its --metric")
    if gate.gates and not references and (not measures or limited & SweepReport.labels.keys()):
        raise UsageError("gates need references; add --ref")
    if gate.gates.baseline:
        scorer = References(references, tokenize) if references else None
        names: Sequence[str | None] = models or (None,)
        rows = [cell.record() | {"model": name} for name in names for cell in grid.cells()]
        signature = data_signature(sources, references, scorer)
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
