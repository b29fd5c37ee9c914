"""Running a search with a tracer."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from random import randrange
from threading import Event
from typing import Any

from beamcli.api import Decoder
from beamcli.engine.interface import Outcome, Plan
from beamcli.errors import InputError
from beamcli.explanation.reference import judged, read_reference
from beamcli.explanation.report import Explanation, Searched
from beamcli.options import DecodeInput, DecodeOptions
from beamcli.pipeline.front_end import FrontEnd, Line, Ranked
from beamcli.pipeline.relevance import with_recommended
from beamcli.results import Result
from beamcli.text.sources import Source

WIDEST_TRIAL = 64  # the widest beam that looks for a reference


class _Traced(FrontEnd):
    """Another front end, whose searches are recorded."""

    def __init__(self, inner: FrontEnd, reference: tuple[int, ...]) -> None:
        def traced(plan: Plan) -> Plan:
            options = replace(plan.options, batch_size=1, on_error="stop")
            return replace(plan, options=options, traced=reference)

        self._inner, self._traced, self.plan = inner, cache(traced), traced(inner.plan)
        self.searched: list[Searched] = []

    def plan_of(self, source: Source) -> Plan:
        return self._traced(self._inner.plan_of(source))

    def read(self, item: Any, line_id: int) -> Line:
        return self._inner.read(item, line_id)

    def rank(self, sources: Sequence[Source], outcomes: Sequence[Outcome]) -> Ranked:
        return self._inner.rank(sources, outcomes)

    def complete(self, line: Line, outcomes: list[Outcome] | None) -> None:
        pairs = zip(line.searched, outcomes or (), strict=True)
        self.searched += (Searched(source, found) for source, found in pairs if found.trace)
        self._inner.complete(line, outcomes)


def explain(
    decoder: Decoder,
    source: str | DecodeInput,
    options: DecodeOptions | None = None,
    reference: str | None = None,
    *,
    widest_beam: int = WIDEST_TRIAL,
    abandoned: Event | None = None,
) -> Explanation:
    """Record the search that `decode` makes. With a reference, tell why it is not the output.

    `widest_beam` bounds the searches that look for the reference. Setting `abandoned` from another
    thread ends the work within a step.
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

    wanted = None if reference is None else read_reference(decoder, options, reference)
    traced = _Traced(pipeline.prepare(options), wanted.ids if wanted else ())
    result = run(traced)
    if not traced.searched:
        raise InputError("the source has nothing for the model to read, so there is no search")
    first, winner = traced.searched[0], result.hypotheses[0]
    is_reworked = winner.parts or winner.ids != first.outcome.hypotheses[0].ids
    if wanted and is_reworked and wanted.text != result.text and not options.plain:
        # A reference is followed through one search of the whole line.
        options = replace(options, plain=True, repair=None)
        plain = explain(
            decoder, source, options, reference, widest_beam=widest_beam, abandoned=abandoned
        )
        return replace(plain, _is_made_plain=True)
    if wanted:
        wanted = judged(
            wanted,
            decoder,
            options,
            result,
            first.trace,
            first.best_score(options),
            lambda trial: run(pipeline.prepare(trial)),
            widest_beam,
        )
    line = DecodeInput(source) if isinstance(source, str) else source
    return Explanation(result, decoder, line, options, traced.plan, traced.searched, wanted)
