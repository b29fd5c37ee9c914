"""`beamcli sweep-beam`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import beamcli
from beamcli.cli import flags, gating
from beamcli.cli.command import Call
from beamcli.cli.config import Config
from beamcli.cli.flags import Flags
from beamcli.cli.reporting import log
from beamcli.declaration import option, without
from beamcli.errors import UsageError, lines_of
from beamcli.evaluation.gate import Gates
from beamcli.evaluation.report import ReportFormat
from beamcli.evaluation.sweep.grid import SET_BY_THE_GRID, Grid
from beamcli.evaluation.sweep.plot import check_plot, save_plot
from beamcli.evaluation.sweep.run import check_gate
from beamcli.io.aligned import read_parallel
from beamcli.io.files import make_folder
from beamcli.io.inputs import input_name
from beamcli.io.output import check_output, files_in_use, open_output
from beamcli.jobs.diagnosis import line_warnings
from beamcli.jobs.long_job import files_read
from beamcli.options import DecodeOptions, ModelOptions

_LIMITS = ("min_bleu", "min_chrf", "min_length_ratio", "max_length_ratio")


def sweep_beam(
    call: Call,
    where: ModelOptions,
    lists: Annotated[dict[str, Any], Flags(Grid)],
    options: Annotated[DecodeOptions, Flags(DecodeOptions, but=SET_BY_THE_GRID)],
    gates: Annotated[Gates, Flags(Gates, only=[*_LIMITS, *gating.OF_ANY_REPORT])],
    file: Path | None = flags.INPUT,
    ref: list[Path] | None = option(None, flags.REFERENCES),
    tokenize: str = flags.TOKENIZE,
    save: Path | None = option(
        None, "Keep each cell's outputs in this folder, and reuse those in it.", metavar="DIR"
    ),
    plot: Path | None = option(None, "Draw the figures in this .png, .svg or .pdf file."),
    format: ReportFormat = flags.REPORT_FORMAT,
    output: Path | None = flags.OUTPUT,
    encoding: str = flags.ENCODING,
    config: Config = None,
) -> None:
    """Compare quality, length, diversity and speed over beams, methods and strategies."""
    grid, decoder = Grid.of(lists, call.pinned), None
    if where.fast and "prunes" not in lists and set(grid.strategies) != {"sample"}:
        decoder = call.load(where)  # early, since only the model knows its threshold
        grid = replace(grid, prunes=[decoder.fast_prune])
    unused = call.pinned.intersection(*(cell.unused() for cell in grid.cells()))
    options = without(call.with_files(options, encoding), unused)
    in_use = files_in_use({"reference": ref or [], "input": [file]})
    sources, references = read_parallel(file, ref or [], encoding, not options.refuses_long_lines)
    if save:
        make_folder(save)  # first, since the plot and the reports may go there too
    gate = gating.start(call, gates, beamcli.SweepReport, in_use, output)
    check_gate(gate, grid, sources, references, tokenize)
    if plot:
        check_plot(plot)
        if output and output.resolve() == plot.resolve():
            raise UsageError(f"--plot and --output are both {plot}")
    decoder = decoder or call.load(where)
    in_use |= files_read(decoder, options)
    for path in (output, plot, gates.junit):
        check_output(path, in_use)

    with call.progress() as bar, lines_of(input_name(file)):
        settings: Any = {"grid": grid, "options": options, "tokenize": tokenize, "save": save}
        report = beamcli.sweep_beam(decoder, sources, references, **settings, progress=bar.update)
    for number, outputs in enumerate(zip(*(row.outputs for row in report.rows), strict=True), 1):
        error = next((winner.error for winner in outputs if winner.error), None)
        for warning in line_warnings(
            f"{input_name(file)}, line {number}", error, outputs[0].truncated
        ):
            log.warning("%s", warning)
    with open_output(output, in_use) as sink:
        sink.write(report.render(format, sink.is_terminal))
    if plot:
        save_plot(plot, report.rows, references, tokenize)
    gating.conclude(gate.judge(report))
