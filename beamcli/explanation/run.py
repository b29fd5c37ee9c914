"""Running a search with a tracer, and looking for a setting that finds the reference."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from threading import Event
from typing import Any

from beamcli.api import Decoder
from beamcli.engine.interface import Outcome
from beamcli.errors import InputError, UsageError
from beamcli.explanation.report import Explanation, Searched, Verdict
from beamcli.options import DecodeInput, DecodeOptions
from beamcli.pipeline.front_end import FrontEnd, Line
from beamcli.pipeline.relevance import only_relevant, with_recommended
from beamcli.results import Result
from beamcli.search.methods import METHODS
from beamcli.search.trace import Exit
from beamcli.text.sources import Source
from beamcli.text.tidying import tidy

_WIDEST_TRIAL = 64  # beam


class _Traced(FrontEnd):
    """Another front end, whose searches are recorded."""

    def __init__(self, inner: FrontEnd, reference: tuple[int, ...]) -> None:
        options = replace(inner.plan.options, batch_size=1, on_error="stop")
        self._inner, self.plan = inner, replace(inner.plan, options=options, traced=reference)
        self.searched: list[Searched] = []

    def read(self, item: Any, line_id: int) -> Line:
        return self._inner.read(item, line_id)

    def rank(self, sources: Sequence[Source], outcomes: Sequence[Outcome]) -> Sequence[Outcome]:
        return self._inner.rank(sources, outcomes)

    def complete(self, line: Line, outcomes: list[Outcome]) -> None:
        self.searched += map(Searched, line.searched, outcomes)
        self._inner.complete(line, outcomes)


def explain(
    decoder: Decoder,
    source: str | DecodeInput,
    options: DecodeOptions | None = None,
    reference: str | None = None,
    *,
    abandoned: Event | None = None,
) -> Explanation:
    """Record the search that `decode` makes. With a reference, tell why it is not the output.

    Setting `abandoned` from another thread ends the work within a step.
    """
    options, pipeline = options or DecodeOptions(), decoder.pipeline
    if options.recommended:
        options = with_recommended(options, pipeline.model.metadata)

    def run(front_end: FrontEnd) -> Result:
        try:
            ((result,),) = pipeline.run(front_end, [[source]], abandoned=abandoned)
        except InputError as error:
            raise InputError(f"the source: {error.message}") from None
        return result

    ids = () if reference is None else _reference_ids(decoder, options, tidy(reference))
    traced = _Traced(pipeline.prepare(options), ids)
    result = run(traced)
    if not traced.searched:
        raise InputError("the source has nothing for the model to read, so there is no search")
    explanation = Explanation(decoder, options, traced.plan, result, traced.searched)
    if reference is None:
        return explanation

    # As the vocabulary spells it, since no search could write anything else
    texts = {tidy(reference).strip(), pipeline.model.target_decoder(options).text(ids)}
    trace, setting = traced.searched[0].trace, None
    verdict: Verdict = "found" if result.text in texts else "model-error"
    score = trace.reference_score
    if verdict != "found" and score is not None and score > traced.searched[0].best_score + 1e-6:
        verdict = "search-error"
    for changes in _remedies(verdict, trace.exit, options, len(ids)):
        with suppress(UsageError, InputError):  # such as a length beyond the model's limit
            trial = replace(options, n_best=1, **changes)
            unasked = vars(options).keys() - changes.keys()
            trial = only_relevant(trial, trial.method_or(decoder.default_method), unasked)
            if run(pipeline.prepare(trial)).text in texts:
                setting = changes, trial
                break
    return replace(explanation, reference=(tidy(reference), ids), verdict=verdict, setting=setting)


def _reference_ids(decoder: Decoder, options: DecodeOptions, text: str) -> tuple[int, ...]:
    if options.protects or options.split_sentences or options.split_long:
        raise UsageError(
            "--ref follows one sentence as the model writes it; leave out --protect, "
            "--split-sentences and --split-long"
        )
    model = decoder.pipeline.model
    try:
        ids, _ = model.target_encoder(replace(options, truncate=False)).encode(text)
    except InputError as error:
        raise InputError(error.message.replace("its target", "the reference")) from None
    ids += [] if model.has_end(options) else [model.metadata.end_id]
    if model.metadata.end_id in ids[:-1] or max(ids) >= model.tokenizer.size:
        raise InputError("the reference holds the end token, or a token that the model lacks")
    return tuple(ids)


def _remedies(
    verdict: Verdict, left: Exit | None, options: DecodeOptions, length: int
) -> Iterator[dict[str, Any]]:
    """The smallest changes first. A method cannot help a text that has left the beam."""
    reason = left and left.reason
    if verdict == "model-error" and reason in ("ended", "stopped"):
        yield from ({"method": name} for name in METHODS)
    if verdict != "search-error":
        return
    changes: dict[str, Any] = {"max_length": length} if reason == "capped" else {}
    changes |= {name: None for name in ("prune", "margin") if getattr(options, name) is not None}
    changes |= {"strategy": "beam"} if options.strategy != "beam" else {}
    wider = [size for size in (2, 5, 10, 20, 40, _WIDEST_TRIAL) if size > options.beam]
    for beam in ({}, *({"beam": size} for size in wider)):
        yield from filter(None, [changes | beam])
        yield changes | beam | {"stop": "exact"}
