"""`beamcli sweep-beam`."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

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
from beamcli.options import DEFAULT_MODEL, DecodeOptions
from beamcli.sweep.grid import Grid
from beamcli.sweep.plot import check_plot, save_plot
from beamcli.sweep.run import SweepReport
from beamcli.text.tables import as_csv, as_markdown


def sweep_beam(
    file: flags.Input = None,
    ref: Annotated[list[Path] | None, flags.REFERENCES] = None,
    beams: Annotated[str, Option(metavar="LIST", help="Beam sizes.")] = "1,5,10,50",
    methods: Annotated[str, Option(metavar="LIST", help="Methods, as in decode.")] = "raw,bp-norm",
    stops: Annotated[
        str, Option("--stop", metavar="LIST", help="Stop rules; `default` is each method's own.")
    ] = "default",
    prunes: Annotated[
        str, Option("--prune", metavar="LIST", help="Thresholds, such as off,1.5.")
    ] = "off",
    strategies: Annotated[
        str | None,
        Option(
            "--strategy",
            "--strategies",
            metavar="LIST",
            help="Of beam, diverse and sample. Default: diverse if its flags are given, else beam.",
        ),
    ] = None,
    group_counts: Annotated[
        str | None,
        Option(
            "--groups", metavar="LIST", help="Numbers of groups; `beam` is as many as the beam."
        ),
    ] = None,
    diversities: Annotated[
        str | None,
        Option("--diversity", "--diversities", metavar="LIST", help="Functions, as in decode."),
    ] = None,
    strengths: Annotated[
        str | None,
        Option(
            "--diversity-strength",
            "--strengths",
            metavar="LIST",
            help="Strengths or schedules, such as 0.2,0.5,1:0.2.",
        ),
    ] = None,
    list_size: Annotated[
        int | None,
        Option(
            "--n-best",
            "-n",
            metavar="N",
            help="Measure lists of this size. Default: the beam, given any strategy but beam.",
        ),
    ] = None,
    model: flags.Model = DEFAULT_MODEL,
    prompt: flags.Prompt = None,
    alpha: flags.Alpha = None,
    beta: flags.Beta = None,
    reward: flags.Reward = None,
    length: flags.Length = None,
    length_ratio: flags.LengthRatio = None,
    length_scale: flags.LengthScale = None,
    max_length: flags.MaxLength = None,
    diversity_order: flags.DiversityOrder = None,
    embeddings: flags.Embeddings = None,
    sibling_penalty: flags.SiblingPenalty = None,
    temperature: flags.Temperature = None,
    top_k: flags.TopK = None,
    top_p: flags.TopP = None,
    epsilon: flags.Epsilon = None,
    seed: flags.Seed = None,
    select: flags.Select = DecodeOptions.select,
    distinct: flags.Distinct = False,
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
    """Compare quality, length, diversity and speed over beams, methods and strategies."""
    arguments = locals()
    with reporting(quiet, input_name(file)):
        grid = Grid(
            beams=_items("--beams", beams, int),
            methods=_items("--methods", methods, str),
            stops=_items("--stop", stops, str, "default"),
            prunes=_items("--prune", prunes, float, "off"),
            strategies=_items("--strategy", strategies, str),
            groups=_items("--groups", group_counts, int, "beam"),
            diversities=_items("--diversity", diversities, str),
            strengths=_items("--diversity-strength", strengths, flags.schedule),
            n_best=list_size,
        )
        options = flags.decode_options(arguments)
        sources, references, in_use = read_parallel(file, ref or [], encoding)
        if save:
            make_folder(save)  # first, since the plot and the report may go there too
        if plot:
            check_plot(plot)
            if output and output.resolve() == plot.resolve():
                raise UsageError(f"--plot and --output are both {plot}")
        decoder = beamcli.load(model, device=device, dtype=dtype, threads=threads)
        in_use[decoder.archive] = "model"
        if embeddings:
            in_use[embeddings] = "file of vectors"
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
    flag: str, text: str | None, convert: Callable[[str], object], none: str | None = None
) -> list[Any]:
    """`none` is the word for None. The grid checks the values."""
    if text is None:
        return [None]
    try:
        return [None if item == none else convert(item) for item in map(str.strip, text.split(","))]
    except ValueError:
        kind = f"numbers or `{none}`" if none else "numbers"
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
