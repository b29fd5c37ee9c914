"""`beamcli score`."""

import os
from contextlib import closing
from typing import Annotated, cast, get_args

from beamcli.cli import gating
from beamcli.cli.command import Call
from beamcli.cli.config import Config
from beamcli.cli.flags import Flags
from beamcli.declaration import check_choice, option, without
from beamcli.evaluation.gate import Gates
from beamcli.evaluation.perplexity import ScoreSummary
from beamcli.evaluation.report import ReportFormat
from beamcli.io.inputs import is_standard
from beamcli.io.output import check_output, open_whole
from beamcli.jobs.long_job import files_read
from beamcli.jobs.options import ScoreJob
from beamcli.jobs.score import name_of_input, score_file, scored_lines
from beamcli.options import ModelOptions, ScoreOptions
from beamcli.pipeline.relevance import check_scorable, only_relevant

_INPUTS = {"file", "target", "n_best_file"}


def score(
    call: Call,
    job: ScoreJob,
    where: ModelOptions,
    options: ScoreOptions,
    gates: Annotated[Gates, Flags(Gates, only=["max_perplexity", *gating.OF_ANY_REPORT])],
    summary: bool = option(False, "Print the perplexity of the whole input, and no lines."),
    config: Config = None,
) -> None:
    """Print the model's log-probability of given outputs, in the same order."""
    if typed := _INPUTS & call.given - call.pinned:  # a flag's input replaces the config file's
        job = without(job, call.pinned & (_INPUTS | {"source"} if "file" in typed else _INPUTS))
    check_scorable(options.method)
    options = only_relevant(options, options.method, call.pinned)
    if job.target:
        call.refuse("does not go with --target, which is plain text", ["input_format"])
    if not job.rerank:
        call.refuse("needs --rerank", ["n_best"])
    bar = call.progress(not (is_standard(job.inputs[0]) and os.isatty(0)))  # not over typing
    if not summary:
        gating.skip(call, gates, "needs --summary")
        job.check()
        with bar:
            return score_file(call.load(where), job, options, bar)

    call.refuse("does not go with --summary", ["rerank", "per_token", "resume", "align"])
    check_choice("--format with --summary", job.format, get_args(ReportFormat))
    format, job = cast(ReportFormat, job.format or "table"), without(job, ["format", "resume"])
    in_use = job.check()
    call.guard(["output"])
    gate = gating.start(call, gates, ScoreSummary, in_use, job.output)
    decoder = call.load(where)
    check_output(job.output, in_use := in_use | files_read(decoder, options))
    report = ScoreSummary(decoder, options, by_line=format == "json" or bool(gates))
    report.name = name_of_input(job)
    with bar, closing(scored_lines(decoder, job, options, bar)) as results:
        for result in results:
            report.add(result)
    checks = gate.judge(report)
    with open_whole(job.output, in_use) as sink:
        sink.write(report.render(format))
    gating.conclude(checks)
