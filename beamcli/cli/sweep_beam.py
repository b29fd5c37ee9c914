"""`beamcli sweep-beam`."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal, TypeVar, cast

from typer import Option

import beamcli
from beamcli.cli import flags
from beamcli.cli.notices import warn_of_line
from beamcli.cli.progress import ProgressBar
from beamcli.cli.reporting import on_terminal, reporting
from beamcli.cli.streams import check_output, input_name, open_output, read_parallel
from beamcli.errors import UsageError
from beamcli.files import make_folder
from beamcli.metrics.quality import DEFAULT_TOKENIZE
from beamcli.options import DEFAULT_MODEL, DecodeOptions, StopRule
from beamcli.sweep.grid import Grid
from beamcli.sweep.plot import check_plot, save_plot
from beamcli.sweep.run import SweepReport
from beamcli.text.tables import as_csv, as_markdown

Item = TypeVar("Item")


def sweep_beam(
    file: flags.Input = None,
    ref: Annotated[list[Path] | None, flags.REFERENCES] = None,
    beams: Annotated[str, Option(metavar="LIST", help="Beam sizes.")] = "1,5,10,50",
    methods: Annotated[str, Option(metavar="LIST", help="Methods, as in decode.")] = "raw,bp-norm",
    stop: Annotated[
        str, Option(metavar="LIST", help="Stop rules; `default` is each method's own.")
    ] = "default",
    prune: Annotated[str, Option(metavar="LIST", help="Thresholds, such as off,1.5.")] = "off",
    model: flags.Model = DEFAULT_MODEL,
    prompt: flags.Prompt = None,
    alpha: flags.Alpha = None,
    beta: flags.Beta = None,
    reward: flags.Reward = None,
    length: flags.Length = None,
    length_ratio: flags.LengthRatio = None,
    length_scale: flags.LengthScale = None,
    max_length: flags.MaxLength = None,
    tokenize: flags.Tokenize = DEFAULT_TOKENIZE,
    format_name: Annotated[
        Literal["table", "json", "csv", "markdown"], Option("--format", "-f", help="How to print.")
    ] = "table",
    output: flags.Output = None,
    save: Annotated[
        Path | None,
        Option(metavar="DIR", help="Keep each cell's outputs here, and reuse those that it has."),
    ] = None,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw the figures as .png, .svg or .pdf.")
    ] = None,
    encoding: flags.Encoding = "utf-8",
    truncate: flags.Truncate = False,
    on_error: flags.ErrorPolicy = DecodeOptions.on_error,
    device: flags.Device = "auto",
    dtype: flags.NumberType = "auto",
    threads: flags.Threads = None,
    batch_size: flags.BatchSize = None,
    quiet: flags.Quiet = False,
) -> None:
    """Compare quality, length and speed over beams and methods."""
    with reporting(quiet, input_name(file)):
        grid = Grid(
            beams=_items("--beams", beams, int),
            methods=_items("--methods", methods, str),
            stops=_items("--stop", stop, lambda s: None if s == "default" else cast(StopRule, s)),
            prunes=_items(
                "--prune", prune, lambda s: None if s == "off" else float(s), "numbers or `off`"
            ),
        )
        options = DecodeOptions(
            alpha=alpha,
            beta=beta,
            reward=reward,
            length=length,
            length_ratio=length_ratio,
            length_scale=length_scale,
            max_length=max_length,
            prompt=prompt,
            truncate=truncate,
            on_error=on_error,
            batch_size=batch_size,
        )
        sources, references, in_use = read_parallel(file, ref or [], encoding)
        if save:
            make_folder(save)  # first, since the plot and the report may go there too
        if plot:
            check_plot(plot)
            if output and output.resolve() == plot.resolve():
                raise UsageError(f"--plot and --output are both {plot}")
        decoder = beamcli.load(model, device=device, dtype=dtype, threads=threads)
        in_use[decoder.archive] = "model"
        for path in (output, plot):
            check_output(path, in_use)

        with ProgressBar(on_terminal() and not quiet, len(sources)) as bar:
            report = beamcli.sweep_beam(
                decoder,
                sources,
                references,
                grid=grid,
                options=options,
                tokenize=tokenize,
                save=save,
                progress=bar.update,
            )
        for number, outputs in enumerate(
            zip(*(row.outputs for row in report.rows), strict=True), 1
        ):
            error = next((one.error for one in outputs if one.error), None)
            warn_of_line(f"{input_name(file)}, line {number}", error, outputs[0].truncated)
        with open_output(output, in_use) as sink:
            sink.write(_render(report, format_name, sink.is_terminal))
        if plot:
            save_plot(plot, report.rows, references, tokenize)


def _items(
    flag: str, text: str, convert: Callable[[str], Item], kind: str = "numbers"
) -> list[Item]:
    try:
        return [convert(item.strip()) for item in text.split(",")]
    except ValueError:
        raise UsageError(f"{flag} must be {kind} with commas between, not {text!r}") from None


def _render(report: SweepReport, format_name: str, is_terminal: bool) -> str:
    record = report.record()
    if format_name == "json":
        return json.dumps(record, allow_nan=False) + "\n"
    if format_name == "csv":
        return as_csv(record["rows"])
    if format_name == "markdown":
        return f"{as_markdown(record['rows'])}\n{report.verdict}\n"
    from beamcli.cli.sweep_table import render_sweep

    return render_sweep(report, is_terminal)
