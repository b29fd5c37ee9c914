"""From a search's pool of hypotheses to the list that a user gets."""

from collections.abc import Sequence
from dataclasses import replace

from beamcli.options import DecodeOptions
from beamcli.results import Hypothesis


def pool_size(options: DecodeOptions) -> int:
    """How many hypotheses the search must give `select`."""
    whole_pool = options.select != "best" or (options.distinct and options.n_best > 1)
    return options.beam if whole_pool else options.n_best


def select(pools: list[list[Hypothesis]], options: DecodeOptions) -> list[list[Hypothesis]]:
    if options.select == "mbr":
        pools = list(map(_rescored, pools, by_consensus(pools)))
    if options.distinct:  # afterwards, since a repeated text rightly has more votes
        pools = list(map(_distinct, pools))
    return [pool[: options.n_best] for pool in pools]


def by_consensus(pools: Sequence[Sequence[Hypothesis]]) -> list[list[float]]:
    from beamcli.pipeline.consensus import expected_chrf  # numpy is too slow an import for `--help`

    lists = ([hypothesis.text for hypothesis in pool] for pool in pools)
    # Rounded, so that a true tie goes to the method's choice.
    return [[round(score, 9) for score in expected_chrf(texts)] for texts in lists]


def _rescored(pool: list[Hypothesis], scores: Sequence[float]) -> list[Hypothesis]:
    rescored = (replace(found, score=score) for found, score in zip(pool, scores, strict=True))
    return sorted(rescored, key=lambda hypothesis: -hypothesis.score)


def _distinct(pool: list[Hypothesis]) -> list[Hypothesis]:
    first_of_each: dict[str, Hypothesis] = {}
    for hypothesis in pool:
        first_of_each.setdefault(hypothesis.text, hypothesis)
    return list(first_of_each.values())
