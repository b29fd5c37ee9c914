"""What a batch of sounds needs besides its search: its languages before, and its times after."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise
from typing import Any

from beamcli.engine.backend import Backend
from beamcli.engine.batch import Batch, Steps
from beamcli.engine.interface import Outcome, Plan
from beamcli.errors import RunError
from beamcli.options import DecodeOptions
from beamcli.results import Hypothesis
from beamcli.search.settings import RAW, SearchSettings
from beamcli.text.sources import Source

Work = Callable[[Batch], Steps[Sequence[Any]]]  # -> an answer or a RunError for each source


def listened(
    backend: Backend, plan: Plan, sources: list[Source], encoded: list[Any], work: Work
) -> Steps[Sequence[Any]]:
    tokens, answers = backend.archives[0].metadata.languages, dict[int, Any]()
    languages: Sequence[str | None] = [None] * len(sources)
    if tokens.get("auto") in plan.search.lead_ids[1:]:
        languages = yield from _detected(backend, plan, sources, encoded)
    for language in dict.fromkeys(languages):
        places = [place for place, own in enumerate(languages) if own == language]
        chosen = [encoding.select(places) for encoding in encoded]
        own = _in_language(plan, tokens[language]) if language else plan
        found = yield from work(Batch(backend, own, [sources[place] for place in places], chosen))
        for place, answer in zip(places, found, strict=True):
            if isinstance(answer, Outcome) and not sources[place].targets:
                arguments = backend, own, sources[place], encoded[0].select([place])
                timed = [_timed(*arguments, output) for output in answer.hypotheses]
                answer = answer._replace(hypotheses=timed, language=language)
            answers[place] = answer
    return [answers[place] for place in range(len(sources))]


@lru_cache(32)
def _in_language(plan: Plan, token: int) -> Plan:
    return replace(plan, search=plan.search.in_language(token))


def _detected(
    backend: Backend, plan: Plan, sources: list[Source], encoded: list[Any]
) -> Steps[list[str]]:
    """Whisper's first token names the language."""
    metadata, start = backend.archives[0].metadata, plan.search.lead_ids[0]
    names = {token: name for name, token in metadata.languages.items() if token != start}
    others = {*range(backend.archives[0].tokenizer.size), *metadata.forbidden_ids} - names.keys()
    search = SearchSettings(
        beam=1, start_id=start, end_id=metadata.end_id, forbidden_ids=tuple(others), cut_at_cap=True
    )
    options = DecodeOptions(max_length=1)
    guess = replace(plan, options=options, search=search, ranking=RAW, traced=None)
    bare = [Source(source.ids, source.length) for source in sources]
    languages = []
    for found in (
        yield from Batch(backend, guess, bare, encoded).search(guess, [(RAW, [0.0] * len(bare))])
    ):
        if isinstance(found, RunError):
            raise found
        languages.append(names[found.lists[0][0].ids[0]])
    return languages


def _timed(
    backend: Backend, plan: Plan, source: Source, encoded: Any, output: Hypothesis
) -> Hypothesis:
    """By its attention. The tokens of a model that shows none share the time evenly."""
    from beamcli.models.timing import first_frames  # it imports numpy

    assert source.media
    config, count = backend.archives[0].metadata.config, len(output.ids)
    seconds = len(source.media.samples) / config["sampling_rate"]
    starts = [seconds * place / count for place in range(count)]
    if heads := config.get("timing_heads"):
        lead, frame = plan.search.lead_ids, config["seconds"] / config["frames"]
        (weights,) = encoded.attention([[*lead, plan.search.start_id, *output.ids[:-1]]], heads)
        heard = weights[:, len(lead) :, : max(round(seconds / frame), 1)]
        starts = [first * frame for first in first_frames(heard)]
    return replace(output, token_times=tuple(pairwise([*starts, seconds])))
