"""`beamcli score`."""

import os
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

import beamcli
from beamcli.cli import flags, gating
from beamcli.cli.arguments import files_read, load_decoder, score_options
from beamcli.cli.config import Config, pinned, refuse_flags
from beamcli.cli.progress import ProgressBar
from beamcli.cli.reporting import on_terminal, reporting
from beamcli.errors import UsageError
from beamcli.evaluation.gates.score import ScoreGates
from beamcli.io.inputs import InputFile
from beamcli.io.lines import check_encoding
from beamcli.io.pairs import Request
from beamcli.io.score_formats import LINE_FORMATS, SUMMARY_FORMATS, ScoreWriter, render_summary
from beamcli.io.score_input import (
    ScoreFormat,
    Windows,
    read_records,
    read_two_files,
    without_ids,
)
from beamcli.io.streams import (
    InUse,
    check_output,
    files_in_use,
    input_name,
    is_standard,
    open_input,
    open_output,
    path_or_stdin,
)
from beamcli.options import ScoreOptions, check_choice, check_count
from beamcli.pipeline.diagnosis import ScoreNotices
from beamcli.pipeline.long_job import LongJob, Resume, Shard, check_long_job, identity
from beamcli.pipeline.relevance import check_scorable, unused_by_method, without
from beamcli.results import Result

_INPUTS = ("file", "target", "n_best_file")


def score(
    context: Context,
    file: Annotated[
        Path | None,
        Argument(metavar="FILE", help="source<TAB>target lines, or JSON Lines. Default: stdin."),
    ] = None,
    source: Annotated[Path | None, Option(metavar="FILE", help="One source per line.")] = None,
    target: Annotated[Path | None, Option(metavar="FILE", help="A target for each source.")] = None,
    n_best_file: Annotated[
        Path | None, Option(metavar="FILE", help="A Moses list for the sources.")
    ] = None,
    input_format: Annotated[
        ScoreFormat | None, Option(help="Default: told from the first record.")
    ] = None,
    by_text: Annotated[
        bool,
        Option(
            "--by-text/--no-by-text", help="Ignore the ids in JSON Lines, as from another model."
        ),
    ] = False,
    model: flags.Models = None,
    prompt: flags.Prompt = None,
    source_lang: flags.SourceLang = None,
    target_lang: flags.TargetLang = None,
    method: Annotated[
        str,
        Option(
            metavar="NAME", help="As in decode: raw is the total, length-norm the mean per token."
        ),
    ] = ScoreOptions.method,
    alpha: flags.Alpha = None,
    beta: flags.Beta = None,
    reward: flags.Reward = None,
    length: flags.Length = None,
    length_ratio: flags.LengthRatio = None,
    length_scale: flags.LengthScale = None,
    per_token: Annotated[
        bool,
        Option(
            "--per-token/--no-per-token", help="Add each token's log-probability to text and CSV."
        ),
    ] = False,
    rerank: Annotated[
        bool, Option("--rerank/--no-rerank", help="Print each list in order of score.")
    ] = False,
    n_best: Annotated[
        int | None,
        Option("--n-best", "-n", metavar="N", help="Entries to keep. Default: all; 1 as text."),
    ] = None,
    summary: Annotated[
        bool, Option("--summary/--no-summary", help="Print the corpus's perplexity, and no lines.")
    ] = False,
    max_perplexity: Annotated[
        float | None, Option(metavar="X", help="Gate: exit 1 above this perplexity.")
    ] = None,
    baseline: gating.Baseline = None,
    max_drop: gating.MaxDrop = None,
    junit: gating.JUnit = None,
    format_name: Annotated[
        str | None,
        Option(
            "--format",
            "-f",
            metavar="NAME",
            help=f"{', '.join(LINE_FORMATS)}; with --summary {', '.join(SUMMARY_FORMATS)}. "
            "Default: the first, but with --rerank that of the lists.",
        ),
    ] = None,
    output: flags.Output = None,
    resume: Resume = False,
    shard: Shard = None,
    input_as: flags.InputAs = "text",
    output_as: flags.OutputAs = "text",
    encoding: flags.Encoding = "utf-8",
    truncate: flags.Truncate = False,
    on_error: flags.ErrorPolicy = ScoreOptions.on_error,
    fast: flags.Fast = False,
    device: flags.Device = "auto",
    dtype: flags.NumberType = "auto",
    threads: flags.Threads = None,
    ray: flags.Ray = None,
    batch_size: flags.BatchSize = None,
    config: Config = None,
    quiet: flags.Quiet = False,
) -> None:
    """Print the model's log-probability of given outputs, in the same order."""
    from_config = pinned(context)
    if {name for name in _INPUTS if context.params[name]} - from_config:  # a flag's input wins
        file, target, n_best_file = (
            None if name in from_config else path
            for name, path in zip(_INPUTS, (file, target, n_best_file), strict=True)
        )
        if file and "source" in from_config:
            source = None
    arguments = locals()
    main = target or n_best_file or file or Path("-")
    name = f"{input_name(source)} and {input_name(target)}" if target else input_name(main)
    with reporting(quiet, name):
        options = score_options(arguments)
        options = without(options, from_config & unused_by_method(method, None).keys())
        check_scorable(options)
        _check_flags(arguments, from_config)
        check_encoding(encoding)
        in_use = files_in_use({"input": [main], "source": [source] if source else []})
        for path in filter(None, (main, source)):
            if not path.exists():  # not opened yet: that would use up a named pipe
                open_input(path).close()
        inputs = [main, *filter(None, [source])]
        arguments["resume"] &= not summary  # a config file's
        check_long_job(arguments, inputs)
        summarise = _summariser(arguments, from_config, name, in_use) if summary else None

        decoder = load_decoder(arguments)
        in_use |= files_read(decoder, arguments)
        check_output(output, in_use)
        read = partial(_read, main, arguments, decoder.window_size)
        read_as, windows = read()
        job = LongJob(arguments, windows, lambda: sum(map(len, read()[1])), _essence)
        notices = ScoreNotices(name, decoder.unknown_id)
        bar = ProgressBar(on_terminal() and not quiet and not _typed(main), None)
        with closing(_scored(decoder, job.windows(), options, bar, notices)) as scored:
            if summarise:
                return summarise(decoder, options, (result for own in scored for _, result in own))
            if rerank and read_as == "text":
                raise UsageError("--rerank needs lists: JSON Lines, or --source with --n-best-file")
            format_name = format_name or (read_as if rerank else "text")
            with job.opened(in_use, partial(identity, context, decoder, options, inputs)):
                writer = ScoreWriter(
                    format_name, per_token, rerank, n_best, needs_header=job.first == 0
                )
                for window in scored:
                    job.write(len(window), "".join(writer.render(*pair) for pair in window))


def _read(main: Path, given: Mapping[str, Any], size: int) -> tuple[ScoreFormat, Windows]:
    source, encoding = given["source"], given["encoding"]
    sources = None if source is None else InputFile(path_or_stdin(source), encoding)
    records = InputFile(path_or_stdin(main), encoding)
    if given["target"] and sources:
        return "text", read_two_files(sources, records, size)
    read_as, windows = read_records(records, sources, given["input_format"], size)
    if given["by_text"]:
        windows = (list(map(without_ids, window)) for window in windows)
    return read_as, windows


def _essence(request: Request) -> object:
    return request.id, request.source, [(one.text, one.ids) for one in request.targets]


def _summariser(
    given: Mapping[str, Any], from_config: set[str], name: str, in_use: InUse
) -> Callable[[beamcli.Decoder, ScoreOptions, Iterable[Result]], None]:
    """The gates and their files are checked at once."""
    gates, format_name = gating.gates_of(given, from_config), given["format_name"] or "table"
    judge = ScoreGates(gates, given["baseline"])
    gating.check_files(given, in_use)

    def summarise(
        decoder: beamcli.Decoder, options: ScoreOptions, results: Iterable[Result]
    ) -> None:
        sums = beamcli.ScoreSummary(decoder, options, format_name == "json" or bool(gates))
        for result in results:
            sums.add(result)
        record = sums.record()
        checks = judge.judge(name, record)
        with open_output(given["output"], in_use) as sink:
            sink.write(render_summary(record, sums.figures(), format_name))
        gating.conclude("score", checks, record, given["junit"])

    return summarise


def _check_flags(given: Mapping[str, Any], from_config: Collection[str]) -> None:
    refuse = partial(refuse_flags, given, from_config)
    if sum(given[name] is not None for name in _INPUTS) > 1:
        raise UsageError("give only one of FILE, --target and --n-best-file")
    if given["target"]:
        if not given["source"]:
            raise UsageError("--target needs --source")
        refuse("does not go with --target, which is plain text", "input_format")
    check_count("--n-best", given["n_best"])
    if not given["rerank"]:
        refuse("needs --rerank", "n_best")
    if given["summary"]:
        refuse("does not go with --summary", "rerank", "per_token", "resume")
        check_choice("--format with --summary", given["format_name"], SUMMARY_FORMATS)
    else:
        gating.skip_gates(given, from_config, "needs --summary")
        check_choice("--format without --summary", given["format_name"], LINE_FORMATS)


def _typed(path: Path) -> bool:
    return is_standard(path) and os.isatty(0)


def _scored(
    decoder: beamcli.Decoder,
    windows: Windows,
    options: ScoreOptions,
    bar: ProgressBar,
    notices: ScoreNotices,
) -> Generator[list[tuple[Request, Result]]]:
    """Each window's results with their requests. The options are checked at once."""
    unanswered: deque[Request] = deque()

    def remembered(window: list[Request]) -> list[Request]:
        unanswered.extend(window)
        return window

    def paired(answers: Generator[list[Result]]) -> Generator[list[tuple[Request, Result]]]:
        with bar, closing(answers):
            for results in answers:
                bar.hide()
                window = [(unanswered.popleft(), result) for result in results]
                yield window
                notices.note(window)
        notices.summarise()

    return paired(decoder.score_windows(map(remembered, windows), options, bar.advance))
