"""`beamcli sweep-beam`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import beamcli
from beamcli.cli import flags, gating
from beamcli.cli.command import Call
from beamcli.cli.config import Config
from beamcli.cli.flags import Flags
from beamcli.cli.reporting import log
from beamcli.declaration import option
from beamcli.errors import UsageError, lines_of
from beamcli.evaluation.gate import Gates
from beamcli.evaluation.metrics.measures import find_measures
from beamcli.evaluation.report import ReportFormat
from beamcli.evaluation.sweep.comparison import labels_of
from beamcli.evaluation.sweep.defaults import settled
from beamcli.evaluation.sweep.grid import SET_BY_THE_GRID, Grid
from beamcli.evaluation.sweep.plot import check_plot, save_comparison, save_plot
from beamcli.evaluation.sweep.run import check_gate
from beamcli.io.aligned import read_parallel
from beamcli.io.files import make_folder
from beamcli.io.inputs import input_name
from beamcli.io.output import check_output, files_in_use, open_whole
from beamcli.jobs.diagnosis import line_warnings
from beamcli.jobs.long_job import files_read
from beamcli.options import DecodeOptions, ModelOptions

_LIMITS = (
    *("min_bleu", "min_chrf", "min_length_ratio", "max_length_ratio"),
    *("min_rouge_1", "min_rouge_2", "min_rouge_l", "min_metric", "max_metric"),
)


def sweep_beam(
    call: Call,
    where: ModelOptions,
    lists: Annotated[dict[str, Any], Flags(Grid)],
    options: Annotated[DecodeOptions, Flags(DecodeOptions, but=SET_BY_THE_GRID)],
    gates: Annotated[Gates, Flags(Gates, only=[*_LIMITS, *gating.OF_ANY_REPORT])],
    file: Path | None = flags.INPUT,
    ref: list[Path] | None = option(None, flags.REFERENCES),
    compare: list[str] | None = option(
        None,
        "Show this model beside that of -m, with its difference and p-value. Repeat the flag.",
        metavar="MODEL",
    ),
    metric: list[str] | None = option(
        None,
        "Also measure rouge, or your own metric as pkg.module:Name. Repeat the flag for more.",
        metavar="NAME",
    ),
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
    grid, decoder = Grid.of(lists, call.pinned), None  # so that bad lists are refused at once
    options, metrics = call.with_files(options), list(metric or ())
    if "rouge" not in metrics and any(limit.startswith("min_rouge") for limit in gates.limits):
        metrics.append("rouge")
    settle = partial(settled, given=call.given, pinned=call.pinned, is_gated=bool(gates))
    if where.fast or options.recommended or compare:  # early, since only the model knows the cells
        decoder = call.load(where)
        if where.fast and "prunes" not in lists and set(grid.strategies) != {"sample"}:
            lists = lists | {"prunes": [decoder.fast_prune]}
        grid, options = settle(decoder, lists, options, compares=bool(compare))
    in_use = files_in_use({"reference": ref or [], "input": [file], "model": compare or []})
    sources, references = read_parallel(file, ref or [], encoding, not options.refuses_long_lines)
    if save:
        make_folder(save)  # first, since the plot and the reports may go there too
    gate = gating.start(call, gates, beamcli.SweepReport, in_use, output)
    measures = find_measures(metrics, bool(references))
    models = ["+".join(decoder.where.model or ()), *compare] if decoder and compare else []
    check_gate(gate, grid, sources, references, tokenize, measures, models)
    if plot:
        check_plot(plot)
        if output and output.resolve() == plot.resolve():
            raise UsageError(f"--plot and --output are both {plot}")
    if decoder is None:
        decoder = call.load(where)
        grid, options = settle(decoder, lists, options)
    if len(decoder.members) > 1:
        log.info("these models run as one ensemble; to see them side by side, use --compare")
    in_use |= files_read(decoder, options)
    for path in (output, plot, gates.junit):
        check_output(path, in_use)

    with call.progress() as bar, lines_of(input_name(file)):
        settings: Any = {"grid": grid, "options": options, "tokenize": tokenize, "save": save}
        settings |= {"metrics": measures, "compare": compare or ()}
        report = beamcli.sweep_beam(decoder, sources, references, **settings, progress=bar.update)
    for number, outputs in enumerate(zip(*(row.outputs for row in report.rows), strict=True), 1):
        error = next((winner.error for winner in outputs if winner.error), None)
        for warning in line_warnings(
            f"{input_name(file)}, line {number}", error, outputs[0].truncated
        ):
            log.warning("%s", warning)
    with open_whole(output, in_use) as sink:
        sink.write(report.render(format, sink.is_terminal))
    if plot and compare:
        save_comparison(plot, report.rows, labels_of(measures))
    elif plot:
        save_plot(plot, report.rows, references, tokenize)
    gating.conclude(gate.judge(report))
