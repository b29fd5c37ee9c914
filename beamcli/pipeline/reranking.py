"""From a search's pool of hypotheses to the list that a user gets."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from beamcli.errors import RunError
from beamcli.options import DecodeOptions
from beamcli.plugins import PluginError, describe, instantiate, is_plugin, resolve, running_plugins
from beamcli.results import EMPTY_HYPOTHESIS, Hypothesis
from beamcli.text.copies import is_same

Pools = list[list[Hypothesis]]
Reranker = Callable[[list[str], Pools], Sequence[Sequence[float]]]  # sources, lists -> new scores


def pool_size(options: DecodeOptions) -> int:
    """How many hypotheses the search must give `select`."""
    is_filtered = (options.distinct or options.margin is not None) and options.n_best > 1
    return options.beam if options.select != "best" or is_filtered else options.n_best


def fills_list(options: DecodeOptions) -> bool:
    """Whether the search drops repeated texts and goes on. A reranker may count the repeats."""
    has_spare_beams = options.beam > options.group_count
    return options.distinct and options.n_best > 1 and options.select == "best" and has_spare_beams


def find_reranker(select: Any) -> Reranker | None:
    if not is_plugin(select):
        return by_consensus if select == "mbr" else None
    found = resolve(select, "--select", Callable)
    return _made_once(found) if isinstance(found, type) else found


_made_once = cache(instantiate)  # it may load a model, and a sweep asks for each cell


def select(
    sources: list[str], pools: Pools, reranker: Reranker | None, options: DecodeOptions
) -> list[list[Hypothesis] | RunError]:
    if options.exclude_source:  # the length cap or a prefix can overrule the search's own rule
        pools = [_without_copies(*pair) for pair in zip(sources, pools, strict=True)]
    ranked = pools if reranker is None else _reranked(sources, pools, reranker, options)
    return [pool if isinstance(pool, RunError) else shortlist(pool, options) for pool in ranked]


def _reranked(
    sources: list[str], pools: Pools, reranker: Reranker, options: DecodeOptions
) -> Sequence[list[Hypothesis] | RunError]:
    """If it fails, it is asked for each half, so that only the lines at fault are lost."""
    try:
        with running_plugins():
            answer = reranker(sources, list(map(list, pools)))
            answer = list(answer) if isinstance(answer, Iterator) else answer
        return [_rescored(*pair) for pair in zip(pools, answer, strict=True)]
    except PluginError as error:
        failure = error.message
    except (TypeError, ValueError) as error:
        problem = f"{describe(options.select)} must give a finite number for each hypothesis"
        failure = f"{problem}, in a list for each source ({error})"
    if not (half := len(sources) // 2):
        return [RunError(failure)]
    parts = slice(half), slice(half, None)
    return [pool for at in parts for pool in _reranked(sources[at], pools[at], reranker, options)]


def shortlist(pool: list[Hypothesis], options: DecodeOptions) -> list[Hypothesis]:
    return eligible(pool, options)[: options.n_best]


def eligible(pool: list[Hypothesis], options: DecodeOptions) -> list[Hypothesis]:
    if options.distinct:  # after reranking, where a repeated text rightly has more votes
        pool = _distinct(pool)
    if options.margin is not None:
        means = [found.logprob / max(found.length, 1) for found in pool]
        floor = means[0] - options.margin
        pool = [found for found, mean in zip(pool, means, strict=True) if mean >= floor]
    return pool


def by_consensus(sources: list[str], pools: Pools) -> list[list[float]]:
    from beamcli.pipeline.consensus import expected_chrf  # numpy is too slow an import for `--help`

    lists = ([hypothesis.text for hypothesis in pool] for pool in pools)
    # Rounded, so that a true tie goes to the method's choice.
    return [[round(score, 9) for score in expected_chrf(texts)] for texts in lists]


def _rescored(pool: list[Hypothesis], scores: Sequence[float]) -> list[Hypothesis]:
    if not all(map(math.isfinite, scores)):
        raise ValueError("one is NaN or infinite")
    rescored = (replace(found, score=float(new)) for found, new in zip(pool, scores, strict=True))
    return sorted(rescored, key=lambda hypothesis: -hypothesis.score)


def _without_copies(source: str, pool: list[Hypothesis]) -> list[Hypothesis]:
    others = [found for found in pool if not is_same(source, found.text)]
    return others or [EMPTY_HYPOTHESIS]


def _distinct(pool: list[Hypothesis]) -> list[Hypothesis]:
    first_of_each: dict[str, Hypothesis] = {}
    for hypothesis in pool:
        first_of_each.setdefault(hypothesis.text, hypothesis)
    return list(first_of_each.values())
