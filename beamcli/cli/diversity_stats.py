"""`beamcli diversity-stats`."""

from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

import beamcli
from beamcli.cli import flags, gating
from beamcli.cli.config import Config, pinned, refuse_flags
from beamcli.cli.diversity_compare import compare_blind, render_preference
from beamcli.cli.diversity_formats import SentenceWriter, render_report
from beamcli.cli.progress import ProgressBar
from beamcli.cli.reporting import log, on_terminal, reporting
from beamcli.cli.reports import ReportFormat
from beamcli.errors import UsageError
from beamcli.evaluation.diversity.answers import Answers, default_path
from beamcli.evaluation.diversity.comparison import pair_lists
from beamcli.evaluation.diversity.report import DiversityReport, SentenceStats
from beamcli.evaluation.gates.lists import ListGates
from beamcli.evaluation.metrics.quality import DEFAULT_TOKENIZE, UNRELATED_BLEU
from beamcli.io.nbest.read import ListFormat
from beamcli.io.streams import Output, check_output, files_in_use, open_output, path_or_stdin

_STDIN = Path("-")


def diversity_stats(
    context: Context,
    files: Annotated[
        list[Path] | None,
        Argument(
            metavar="[FILE]...",
            help="JSON Lines, Moses lists, fairseq's output, or plain text. Default: stdin.",
        ),
    ] = None,
    ref: Annotated[list[Path] | None, flags.REFERENCES] = None,
    n_best: Annotated[
        int | None,
        Option(
            "--n-best",
            "-n",
            metavar="N",
            help="Lines per source in plain text. In other formats, keep each list's first N.",
        ),
    ] = None,
    input_format: Annotated[
        ListFormat | None, Option(help="Default: told from each file's first record.")
    ] = None,
    oracle: Annotated[
        str | None,
        Option(metavar="LIST", help="The k of oracle@k. Default: 1,5,10,20,50... and the longest."),
    ] = None,
    tokenize: flags.Tokenize = DEFAULT_TOKENIZE,
    per_sentence: Annotated[
        bool, Option("--per-sentence/--no-per-sentence", help="Print a row for each list.")
    ] = False,
    compare: Annotated[
        bool, Option("--compare", help="Show two files' lists blind, and ask which is better.")
    ] = False,
    answers: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Where --compare saves and resumes. Default: answers-HASH-HASH.jsonl.",
        ),
    ] = None,
    source: Annotated[
        Path | None, Option(metavar="FILE", help="The sources, for --compare to show.")
    ] = None,
    seed: Annotated[
        int | None, Option(metavar="N", help="Fix the random order of --compare.")
    ] = None,
    min_distinct_1: gating.MinShare = None,
    min_distinct_2: gating.MinShare = None,
    min_distinct_3: gating.MinShare = None,
    min_distinct_4: gating.MinShare = None,
    min_unique: gating.MinShare = None,
    max_self_bleu: Annotated[
        float | None, Option(metavar="X", help="Gate: exit 1 above this self-BLEU.")
    ] = None,
    min_bleu: Annotated[
        float | None, Option(metavar="X", help="Gate: the least oracle BLEU.")
    ] = None,
    min_chrf: Annotated[
        float | None, Option(metavar="X", help="Gate: the least oracle chrF.")
    ] = None,
    min_length_ratio: gating.MinLengthRatio = None,
    max_length_ratio: gating.MaxLengthRatio = None,
    baseline: gating.Baseline = None,
    max_drop: gating.MaxDrop = None,
    junit: gating.JUnit = None,
    format_name: Annotated[ReportFormat, Option("--format", "-f", help="How to print.")] = "table",
    output: flags.Output = None,
    encoding: flags.Encoding = "utf-8",
    config: Config = None,
    quiet: flags.Quiet = False,
) -> None:
    """Measure how varied n-best lists are, and how good."""
    arguments, from_config = locals(), pinned(context)

    def refuse(reason: str, *names: str) -> None:
        refuse_flags(arguments, from_config, reason, *names)

    with reporting(quiet), ExitStack() as opened:
        paths, references = files or [_STDIN], ref or []
        in_use = files_in_use(
            {"input": paths, "reference": references, "source": [source] if source else []}
        )
        check_output(output, in_use)

        @cache  # opened late, so that input which is refused leaves an old report alone
        def sink() -> Output:
            return opened.enter_context(open_output(output, in_use))

        if compare:
            refuse("does not go with --compare", "oracle", "per_sentence")
            gating.skip_gates(arguments, from_config, "does not go with --compare")
            if len(paths) != 2 or _STDIN in (*paths, *references, source):
                raise UsageError("--compare needs two named files, and stdin for the answers")
            comparison = pair_lists(
                *paths,
                source=source,
                references=references,
                n_best=n_best,
                input_format=input_format,
                encoding=encoding,
            )
            saved = Answers(answers or default_path(comparison), comparison)
            if output and output.resolve() == saved.path.resolve():
                raise UsageError(f"--answers and --output are both {output}")
            in_use[saved.path] = "file of answers"
            check_output(output, in_use)
            preference = compare_blind(comparison, saved, seed)
            sink().write(render_preference(preference, format_name))
            return

        refuse("needs --compare", "answers", "source", "seed")
        gates = gating.gates_of(arguments, from_config)
        judge = ListGates(gates, baseline, len(paths), bool(references))
        gating.check_files(arguments, in_use)
        check_output(output, in_use)
        ks = judge.ks if oracle is None else _ks(oracle)
        rows = SentenceWriter(sink, format_name, paths, ks if references else [])
        with ProgressBar(on_terminal() and not quiet and not per_sentence, None) as bar:

            def each_sentence(sentence: SentenceStats) -> None:
                if per_sentence:
                    rows.write(sentence)
                judge.note(sentence)
                bar.advance(1)

            report = beamcli.diversity_stats(
                *map(path_or_stdin, paths),
                references=[path_or_stdin(path) for path in references],
                n_best=n_best,
                input_format=input_format,
                encoding=encoding,
                ks=ks,
                tokenize=tokenize,
                each_sentence=each_sentence,
            )
        _warn(report)
        if per_sentence:
            rows.finish(report)
        else:
            sink().write(render_report(report, format_name, sink().is_terminal))
        gating.conclude("diversity-stats", judge.judge(report), report.record(), junit)


def _ks(text: str) -> list[int]:
    try:
        return sorted({int(item) for item in text.split(",")})
    except ValueError:
        raise UsageError(f"--oracle must be numbers with commas between, not {text!r}") from None


def _warn(report: DiversityReport) -> None:
    for stats in report.files:
        if stats.missing_ids:
            log.warning(
                "%s has no list for %d of the ids from 0 to its highest",
                stats.file,
                stats.missing_ids,
            )
        if max(stats.diversity.oracle_bleu.values(), default=100) < UNRELATED_BLEU:
            log.warning(
                "%s has next to nothing in common with the references; "
                "check that they match line for line, and check --tokenize",
                stats.file,
            )
    if len({stats.diversity.lists for stats in report.files}) > 1:
        counts = ", ".join(f"{stats.file} {stats.diversity.lists}" for stats in report.files)
        log.warning("the files have different numbers of lists: %s", counts)
