"""`beamcli sweep-beam`."""

from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

import beamcli
from beamcli.cli import flags, gating
from beamcli.cli.arguments import decode_options, files_read, load_decoder, schedule
from beamcli.cli.config import Config, pinned
from beamcli.cli.progress import ProgressBar
from beamcli.cli.reporting import on_terminal, reporting
from beamcli.cli.reports import ReportFormat, render_record
from beamcli.errors import UsageError
from beamcli.evaluation.gates.sweep import SweepGates
from beamcli.evaluation.metrics.quality import DEFAULT_TOKENIZE
from beamcli.evaluation.sweep.grid import Grid
from beamcli.evaluation.sweep.plot import check_plot, save_plot
from beamcli.evaluation.sweep.run import SweepReport
from beamcli.io.files import make_folder
from beamcli.io.streams import check_output, input_name, open_output, read_parallel
from beamcli.options import DecodeOptions, flag_name
from beamcli.pipeline.diagnosis import warn_of_line
from beamcli.pipeline.relevance import unused_by_strategy, without


def sweep_beam(
    context: Context,
    file: flags.Input = None,
    ref: Annotated[list[Path] | None, flags.REFERENCES] = None,
    beams: Annotated[str, Option(metavar="LIST", help="Beam sizes.")] = "1,5,10,50",
    methods: Annotated[str, Option(metavar="LIST", help="Methods, as in decode.")] = "raw,bp-norm",
    stops: Annotated[
        str, Option("--stop", metavar="LIST", help="Stop rules; `default` is each method's own.")
    ] = "default",
    prunes: Annotated[
        str | None,
        Option("--prune", metavar="LIST", help="Thresholds, such as off,1.5. Default: off."),
    ] = None,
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
    model: flags.Models = None,
    prompt: flags.Prompt = None,
    source_lang: flags.SourceLang = None,
    target_lang: flags.TargetLang = None,
    alpha: flags.Alpha = None,
    beta: flags.Beta = None,
    reward: flags.Reward = None,
    length: flags.Length = None,
    length_ratio: flags.LengthRatio = None,
    length_scale: flags.LengthScale = None,
    max_length: flags.MaxLength = None,
    min_length: flags.MinLength = None,
    no_repeat_ngram: flags.NoRepeatNgram = None,
    prefix: flags.Prefix = None,
    term: flags.Term = None,
    glossary: flags.Glossary = None,
    ban: flags.Ban = None,
    ban_file: flags.BanFile = None,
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
    format_name: Annotated[ReportFormat, Option("--format", "-f", help="How to print.")] = "table",
    output: flags.Output = None,
    save: Annotated[
        Path | None,
        Option(metavar="DIR", help="Keep each cell's outputs here, and reuse those that it has."),
    ] = None,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw the figures as .png, .svg or .pdf.")
    ] = None,
    min_bleu: gating.MinBleu = None,
    min_chrf: gating.MinChrf = None,
    min_length_ratio: gating.MinLengthRatio = None,
    max_length_ratio: gating.MaxLengthRatio = None,
    baseline: gating.Baseline = None,
    max_drop: gating.MaxDrop = None,
    junit: gating.JUnit = None,
    input_as: flags.InputAs = "text",
    output_as: flags.OutputAs = "text",
    encoding: flags.Encoding = "utf-8",
    truncate: flags.Truncate = False,
    split_long: flags.SplitLong = False,
    on_error: flags.ErrorPolicy = DecodeOptions.on_error,
    fast: flags.Fast = False,
    device: flags.Device = "auto",
    dtype: flags.NumberType = "auto",
    threads: flags.Threads = None,
    ray: flags.Ray = None,
    batch_size: flags.BatchSize = None,
    config: Config = None,
    quiet: flags.Quiet = False,
) -> None:
    """Compare quality, length, diversity and speed over beams, methods and strategies."""
    arguments, from_config = locals(), pinned(context)
    with reporting(quiet, input_name(file)):
        load = cache(lambda: load_decoder(arguments))  # late, unless --fast needs it
        grid, options = _grid(arguments, from_config, load), decode_options(arguments)
        unused = from_config.intersection(*(cell.unused() for cell in grid.cells()))
        options = without(options, unused)
        sources, references, in_use = read_parallel(
            file, ref or [], encoding, long_sources=not options.refuses_long_lines
        )
        gates = gating.gates_of(arguments, from_config)
        judge = SweepGates(gates, baseline, grid.cells(), sources, references, tokenize)
        if save:
            make_folder(save)  # first, since the plot and the report may go there too
        if plot:
            check_plot(plot)
            if output and output.resolve() == plot.resolve():
                raise UsageError(f"--plot and --output are both {plot}")
        decoder = load()
        in_use |= files_read(decoder, arguments)
        gating.check_files(arguments, in_use)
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
        gating.conclude("sweep-beam", judge.judge(report.rows), report.record(), junit)


def _grid(
    given: Mapping[str, Any], from_config: set[str], load: Callable[[], beamcli.Decoder]
) -> Grid:
    strategies = _items("--strategy", given["strategies"], str)

    def items(parameter: str, option: str, convert: Callable[[str], object], none: str = "") -> Any:
        unused = all(one and option in unused_by_strategy(one, None) for one in strategies)
        text = None if unused and parameter in from_config else given[parameter]
        return _items(flag_name(option), text, convert, none or None)

    prunes = items("prunes", "prune", float, "off")
    if given["fast"] and given["prunes"] is None and set(strategies) != {"sample"}:
        prunes = [load().fast_prune]
    return Grid(
        beams=_items("--beams", given["beams"], int),
        methods=_items("--methods", given["methods"], str),
        stops=items("stops", "stop", str, "default"),
        prunes=prunes,
        strategies=strategies,
        groups=items("group_counts", "groups", int, "beam"),
        diversities=items("diversities", "diversity", str),
        strengths=items("strengths", "diversity_strength", schedule),
        n_best=given["list_size"],
    )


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
    if format_name != "table":
        record = report.record()
        verdict = f"\n{report.verdict}\n" if format_name == "markdown" else ""
        return render_record(record, record["rows"], format_name) + verdict
    from beamcli.cli.sweep_table import render_sweep

    return render_sweep(report, is_terminal)
