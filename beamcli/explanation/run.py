"""Running a search with a tracer."""

from dataclasses import replace
from random import randrange
from threading import Event

from beamcli.api import Decoder
from beamcli.engine.interface import Outcome, Priority
from beamcli.errors import InputError
from beamcli.explanation.reference import Question
from beamcli.explanation.report import Explanation
from beamcli.explanation.searched import Traced
from beamcli.explanation.settings import with_setting
from beamcli.options import DecodeInput, DecodeOptions
from beamcli.pipeline.front_end import FrontEnd
from beamcli.pipeline.relevance import with_recommended
from beamcli.results import Result
from beamcli.search.trace import Spellings, Trace
from beamcli.text.sources import Source

WIDEST_TRIAL = 64  # the widest beam that looks for a reference


def explain(
    decoder: Decoder,
    source: str | DecodeInput,
    options: DecodeOptions | None = None,
    reference: str | None = None,
    *,
    widest_beam: int | None = WIDEST_TRIAL,
    abandoned: Event | None = None,
) -> Explanation:
    """Record the search that `decode` makes. With a reference, tell why it is not the output.

    `widest_beam` bounds the searches that look for the reference, and None leaves them out.
    Setting `abandoned` from another thread ends the work within a step.
    """
    options, pipeline = options or DecodeOptions(), decoder.pipeline
    if options.recommended:
        options = with_recommended(options, pipeline.model.metadata)
    if options.strategy == "sample" and options.seed is None:  # so that it can be repeated
        options = replace(options, seed=randrange(1_000_000))

    def run(front_end: FrontEnd) -> Result:
        try:
            ((result,),) = pipeline.run(front_end, [[source]], abandoned=abandoned)
        except InputError as error:
            raise InputError(f"the source: {error.message}") from None
        return result

    def at_once(read: Source) -> Spellings | None:
        """Most lines are one search, which can follow the reference as it goes."""
        is_whole = read.media or read.text == line.source.strip()
        return question.spellings if question and is_whole and not traced.searched else None

    def follow(read: Source, spellings: Spellings) -> Trace:
        plan = traced.plan_following(read, spellings)
        (promised,) = pipeline.scheduler.submit(plan, [read], abandoned or Event(), Priority.URGENT)
        if not isinstance(outcome := promised.result(), Outcome):
            raise outcome
        assert outcome.trace is not None
        return outcome.trace

    line = DecodeInput(source) if isinstance(source, str) else source
    traced = Traced(pipeline.prepare(options), at_once)
    question = None if reference is None else Question(decoder, options, reference)
    result = run(traced)
    if not traced.searched:
        raise InputError("the source has nothing for the model to read, so there is no search")
    wanted = question.answer(result, traced.searched, follow) if question else None
    if question and wanted and wanted.verdict != "found" and widest_beam is not None:
        wanted = with_setting(
            wanted,
            result,
            options,
            decoder.default_method,
            lambda trial: question.is_answered_by(run(pipeline.prepare(trial)).hypotheses[0]),
            widest_beam,
        )
    return Explanation(result, decoder, line, options, traced.plan, traced.searched, wanted)
