"""`beamcli decode`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from io import BufferedIOBase
from typing import Annotated, Any, Literal

from typer import Context, Option

import beamcli
from beamcli.cli import flags
from beamcli.cli.arguments import decode_options, files_read, load_decoder
from beamcli.cli.config import Config, pinned
from beamcli.cli.progress import ProgressBar
from beamcli.cli.reporting import on_terminal, reporting
from beamcli.io.formats import FORMATS
from beamcli.io.jsonl_input import read_input
from beamcli.io.lines import check_encoding, count_lines, is_regular_file, read_windows
from beamcli.io.nbest.records import MAX_RECORD_CHARACTERS
from beamcli.io.output import Output
from beamcli.io.streams import InUse, input_name, open_input
from beamcli.options import DecodeOptions, check_choice
from beamcli.pipeline.decoding import Window
from beamcli.pipeline.diagnosis import Notices
from beamcli.pipeline.long_job import LongJob, Resume, Shard, check_long_job, identity
from beamcli.pipeline.relevance import (
    check_method,
    check_strategy,
    unused_by_method,
    unused_by_strategy,
    without,
)
from beamcli.results import Result
from beamcli.text.tidying import MAX_LINE_CHARACTERS

_FORMAT_NAMES = (*FORMATS, "pretty")


def decode(
    context: Context,
    file: flags.Input = None,
    model: flags.Models = None,
    prompt: flags.Prompt = None,
    source_lang: flags.SourceLang = None,
    target_lang: flags.TargetLang = None,
    beam: flags.Beam = DecodeOptions.beam,
    n_best: flags.NBest = DecodeOptions.n_best,
    method: flags.Method = None,
    alpha: flags.Alpha = None,
    beta: flags.Beta = None,
    reward: flags.Reward = None,
    stop: flags.Stop = None,
    prune: flags.Prune = None,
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
    strategy: flags.Strategy = DecodeOptions.strategy,
    groups: flags.Groups = None,
    diversity: flags.Diversity = None,
    diversity_strength: flags.Strength = None,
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
    input_format: Annotated[
        Literal["text", "jsonl"],
        Option(help="jsonl has a source, prefix, terms and expected_length for each line."),
    ] = "text",
    format_name: Annotated[
        str,
        Option("--format", "-f", metavar=f"<{'|'.join(_FORMAT_NAMES)}>", help="How to print."),
    ] = "text",
    output: flags.Output = None,
    resume: Resume = False,
    shard: Shard = None,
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
    """Decode sentences, one per line, and print their outputs in the same order."""
    arguments, name = locals(), input_name(file)
    with reporting(quiet, name):
        # All that needs no model is checked before the wait for one.
        options, from_config = decode_options(arguments), pinned(context)
        options = without(options, from_config & unused_by_strategy(strategy, diversity).keys())
        check_strategy(options)
        if method is not None:
            options = _for_method(options, method, from_config)
        check_choice("--format", format_name, _FORMAT_NAMES)
        check_encoding(encoding)
        check_long_job(arguments, [file])

        with open_input(file) as stream:
            decoder = load_decoder(arguments)
            options = _for_method(options, method or decoder.default_method, from_config)
            if fast and prune is None and "prune" not in unused_by_strategy(strategy, diversity):
                options = replace(options, prune=decoder.fast_prune)
            _decode(decoder, options, stream, arguments)


def _decode(
    decoder: beamcli.Decoder,
    options: DecodeOptions,
    stream: BufferedIOBase,
    given: Mapping[str, Any],
) -> None:
    encoding, is_json = given["encoding"], given["input_format"] == "jsonl"
    limit = MAX_RECORD_CHARACTERS if is_json else MAX_LINE_CHARACTERS
    windows = read_windows(stream, encoding, decoder.window_size, limit)
    count = cache(lambda: count_lines(stream, encoding))
    job = LongJob(given, windows, count, essence=str)
    # Not over what someone types. The lines are counted before any is read.
    visible = on_terminal() and not given["quiet"] and not stream.isatty()
    total = count() if visible and is_regular_file(stream) else None
    identify = partial(identity, given["context"], decoder, options, [given["file"]])

    def lines() -> Iterator[Window]:
        for window in job.windows():
            yield [read_input(line) if is_json else line for line in window]
            if len(window[-1]) > 2 * limit and options.refuses_long_lines:
                return  # reading ahead would first have to find that line's end

    decoder.decode([], options)  # refuses bad options before the output is touched
    in_use: InUse = {stream.fileno(): "input", **files_read(decoder, given)}
    notices = Notices(input_name(given["file"]), decoder, options)
    with job.opened(in_use, identify) as sink:
        render = _renderer(given["format_name"], decoder, sink)
        with ProgressBar(visible, total and (job.end or total) - job.first) as bar:
            ahead = is_regular_file(stream)
            answers = decoder.decode_windows(
                lines(), options, bar.advance, read_ahead=ahead, first_id=job.first
            )
            with closing(answers):
                for results in answers:
                    bar.hide()
                    job.write(len(results), "".join(render(one, options.n_best) for one in results))
                    notices.note(results)
    notices.summarise()


def _for_method(options: DecodeOptions, method: str, from_config: set[str]) -> DecodeOptions:
    options = without(options, from_config & unused_by_method(method, options.stop).keys())
    check_method(options, method)
    return options


def _renderer(name: str, decoder: beamcli.Decoder, sink: Output) -> Callable[[Result, int], str]:
    if name in FORMATS:
        return FORMATS[name]
    from beamcli.pipeline.pretty import PrettyFormat

    return PrettyFormat(decoder, sink.is_terminal)
