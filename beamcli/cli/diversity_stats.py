"""`beamcli diversity-stats`."""

from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import beamcli
from beamcli.cli import flags, gating
from beamcli.cli.command import Call
from beamcli.cli.config import Config
from beamcli.cli.diversity_compare import compare_blind
from beamcli.cli.flags import Flags
from beamcli.cli.reporting import log
from beamcli.declaration import FILES, option
from beamcli.errors import UsageError
from beamcli.evaluation.diversity.answers import Answers, default_path
from beamcli.evaluation.diversity.comparison import pair_lists
from beamcli.evaluation.diversity.report import SentenceStats
from beamcli.evaluation.diversity.sentence_rows import SentenceWriter
from beamcli.evaluation.diversity.stats import doubts, oracles_for
from beamcli.evaluation.gate import Gates
from beamcli.evaluation.report import ReportFormat
from beamcli.io.inputs import STDIN, input_name, path_or_stdin
from beamcli.io.nbest.read import ListFormat
from beamcli.io.output import Output, check_output, files_in_use, open_whole

_OF_OTHER_REPORTS = (
    *("max_perplexity", "min_metric", "max_metric"),
    *("min_rouge_1", "min_rouge_2", "min_rouge_l"),
)


def diversity_stats(
    call: Call,
    gates: Annotated[Gates, Flags(Gates, but=_OF_OTHER_REPORTS)],
    files: list[Path] | None = option(
        None, "n-best lists as JSON Lines, Moses, fairseq or plain text. Default: stdin.",
        names=("files",), metavar="[FILE]..."),
    ref: list[Path] | None = option(None, flags.REFERENCES),
    n_best: int | None = option(
        None, "The lines per source in plain text. In other formats, keep each list's first N.",
        names=("--n-best", "-n")),
    oracle: str | None = option(
        None, "The values of k for oracle@k. Default: 1,5,10,20,50... up to the longest list.",
        metavar="LIST"),
    tokenize: str = flags.TOKENIZE,
    per_sentence: bool = option(False, "Print a row for each list."),
    compare: bool = option(
        False, "Show two files' lists unnamed, and ask you which is better.", names=("--compare",)),
    answers: Path | None = option(
        None, "Where --compare keeps your answers. Default: answers-HASH-HASH.jsonl."),
    source: Path | None = option(None, "The sources, for --compare to show."),
    seed: int | None = option(None, "A seed that fixes the random order of --compare."),
    input_format: ListFormat | None = option(
        None, "The format of the lists. Default: detected from each file's first record.", FILES),
    format: ReportFormat = flags.REPORT_FORMAT,
    output: Path | None = flags.OUTPUT,
    encoding: str = flags.ENCODING,
    config: Config = None,
) -> None:  # fmt: skip
    """Measure how varied n-best lists are, and how good."""
    paths, references = files or [Path("-")], ref or []
    in_use = files_in_use(
        {"input": paths, "reference": references, "source": [source] * bool(source)}
    )
    check_output(output, in_use)
    reading: dict[str, Any] = {"n_best": n_best, "input_format": input_format, "encoding": encoding}
    if compare:
        call.refuse("does not go with --compare", ["oracle", "per_sentence"])
        gating.skip(call, gates, "does not go with --compare")
        if len(paths) != 2 or STDIN in in_use:
            raise UsageError("--compare needs two named files, and stdin for the answers")
        comparison = pair_lists(*paths, source=source, references=references, **reading)
        saved = Answers(answers or default_path(comparison), comparison)
        if output and output.resolve() == saved.path.resolve():
            raise UsageError(f"--answers and --output are both {output}")
        check_output(output, {saved.path: "file of answers"})
        preference = compare_blind(comparison, saved, seed)
        with open_whole(output, in_use) as opened_output:
            opened_output.write(preference.render(format))
        return

    call.refuse("needs --compare", ["answers", "source", "seed"])
    gate = gating.start(call, gates, beamcli.DiversityReport, in_use, output)
    check_output(output, in_use)
    ks = oracles_for(gate, list(map(input_name, paths)), bool(references))
    ks = ks if oracle is None else _ks(oracle)
    with ExitStack() as opened, call.progress(not per_sentence) as bar:

        @cache  # opened late, so that input which is refused makes no file
        def sink() -> Output:
            return opened.enter_context(open_whole(output, in_use))

        def each_sentence(sentence: SentenceStats) -> None:
            rows.write(sentence) if per_sentence else bar.advance(1)

        rows = SentenceWriter(sink, format, paths, ks if references else [])
        reading |= {"references": list(map(path_or_stdin, references)), "tokenize": tokenize}
        report = beamcli.diversity_stats(
            *map(path_or_stdin, paths),
            ks=ks,
            each_sentence=each_sentence,
            by_line=bool(gates),
            **reading,
        )
        bar.hide()
        for doubt in doubts(report):
            log.warning("%s", doubt)
        if per_sentence:
            rows.finish(report)
        else:
            sink().write(report.render(format, sink().is_terminal))
    gating.conclude(gate.judge(report))


def _ks(text: str) -> list[int]:
    try:
        return sorted({int(item) for item in text.split(",")})
    except ValueError:
        raise UsageError(f"--oracle must be numbers with commas between, not {text!r}") from None
