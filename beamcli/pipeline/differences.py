"""Keeping a near match from overriding the words in which its source differs from ours.

A *variation* is our source with one stretch of words as a match has it. An output's *evidence*
against a variation is how much likelier the output is for our source than for that one. An output
that translates our words has much evidence, and one that follows the match has none.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from beamcli.engine.interface import Outcome
from beamcli.errors import InputError
from beamcli.pipeline.rounds import Rounds
from beamcli.results import Hypothesis
from beamcli.text.sources import Source

_MOST_VARIATIONS, _SOFTER = 8, 0.7
_NOTICEABLE = 2.0  # nats of evidence
# An output has kept a difference if it has this share of the evidence that the output without the
# memory has, or so many nats. A match that differs in nothing else pulls hardest, and must do more.
_ENOUGH, _ENOUGH_FOR_A_TWIN = (0.5, 4.0), (0.7, 9.0)


class _Variation(NamedTuple):
    source: Source
    is_twin: bool


Evidence = list[float]  # by token


def keeping_differences(
    source: Source, encode: Callable[[str], Source], token_texts: Sequence[str]
) -> Rounds[Outcome]:
    """The first of these that keeps every difference: the search with the memory, one in which it
    pulls less, one that must write the words in question, and the search without the memory."""
    guided, alone = yield [source, replace(source, matches=(), rewards=(), neighbours=())]
    if not (guided.hypotheses and alone.hypotheses):
        return guided
    first, own = guided.hypotheses[0], alone.hypotheses[0]
    if first.ids == own.ids or not (variations := _variations(source, encode)):
        return guided
    found, wanted = yield from _evidence([first, own], variations)
    if not (lost := _lost(variations, found, wanted)):
        return guided

    words = (_weightiest_word(own.ids, wanted[index], token_texts) for index in lost)
    terms = [word for word in dict.fromkeys(words) if word and word not in source.terms]
    # These tokens translate the match's words.
    wrong = {t for index in lost for t, e in zip(first.ids, found[index], strict=True) if e < -1}
    places = zip(source.matches, source.rewards, strict=True)
    rewards = tuple(0.0 if token in wrong else reward for (token, _), reward in places)
    softer = replace(source, rewards=tuple(_SOFTER * reward for reward in rewards), is_spare=True)
    forced = replace(source, terms=(*source.terms, *terms), rewards=rewards, is_spare=True)
    trials = [
        trial
        for trial in (yield [softer, forced])
        if trial.hypotheses and trial.hypotheses[0].finished >= own.finished
    ]
    if trials:
        evidence = yield from _evidence([trial.hypotheses[0] for trial in trials], variations)
        for trial, found in zip(trials, evidence, strict=True):
            if not _lost(variations, found, wanted):
                return trial
    return alone


def _variations(source: Source, encode: Callable[[str], Source]) -> list[_Variation]:
    from beamcli.text.matching import single_changes  # numpy is too slow an import for `--help`

    is_twin: dict[str, bool] = {}
    for neighbour in source.neighbours:
        texts = list(single_changes(source.text, neighbour.text))
        is_twin |= {text: len(texts) == 1 or is_twin.get(text, False) for text in texts}
    variations = []
    for text in list(is_twin)[:_MOST_VARIATIONS]:
        with suppress(InputError):  # it is too long for the model
            variations.append(_Variation(encode(text), is_twin[text]))
    return variations


def _evidence(
    outputs: Sequence[Hypothesis], variations: list[_Variation]
) -> Rounds[list[list[Evidence]]]:
    """By output, then by variation."""
    targets = tuple(list(output.ids) for output in outputs)
    scored = yield [replace(source, targets=targets, is_spare=True) for source, _ in variations]

    def against(outcome: Outcome, place: int) -> Evidence:
        ours = outputs[place].token_logprobs
        theirs = outcome.hypotheses[place].token_logprobs if outcome.hypotheses else ours
        return [here - there for here, there in zip(ours, theirs, strict=True)]

    return [[against(outcome, place) for outcome in scored] for place in range(len(outputs))]


def _lost(variations: list[_Variation], found: list[Evidence], wanted: list[Evidence]) -> list[int]:
    def is_lost(variation: _Variation, evidence: float, usual: float) -> bool:
        share, nats = _ENOUGH_FOR_A_TWIN if variation.is_twin else _ENOUGH
        return evidence < min(usual - _NOTICEABLE, share * usual, nats)

    rows = zip(variations, map(sum, found), map(sum, wanted), strict=True)
    return [index for index, row in enumerate(rows) if is_lost(*row)]


def _weightiest_word(
    ids: tuple[int, ...], evidence: Evidence, token_texts: Sequence[str]
) -> tuple[int, ...]:
    """The tokens of the word that holds most of the evidence, if any holds much."""
    texts = [token_texts[token] if token < len(token_texts) else "" for token in ids]
    starts = [at for at, text in enumerate(texts) if not (at and text[:1].isalnum())]
    words = [
        (a, b)
        for a, b in pairwise([*starts, len(ids)])
        if any(map(str.isalnum, "".join(texts[a:b])))
    ]
    start, end = max(words, key=lambda word: sum(evidence[slice(*word)]), default=(0, 0))
    return ids[start:end] if sum(evidence[start:end]) > _NOTICEABLE else ()
