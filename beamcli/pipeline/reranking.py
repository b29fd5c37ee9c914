"""From a search's pool of hypotheses to the list that a user gets."""

from collections.abc import Sequence
from dataclasses import replace

from beamcli.options import DecodeOptions
from beamcli.results import Hypothesis


def pool_size(options: DecodeOptions) -> int:
    """How many hypotheses the search must give `select`."""
    whole_pool = options.select == "mbr" or (options.distinct and options.n_best > 1)
    return options.beam if whole_pool else options.n_best


def select(pool: Sequence[Hypothesis], options: DecodeOptions) -> tuple[Hypothesis, ...]:
    if options.select == "mbr":
        pool = _by_consensus(pool)
    if options.distinct:  # afterwards, since a repeated text rightly has more votes
        first_of_each: dict[str, Hypothesis] = {}
        for hypothesis in pool:
            first_of_each.setdefault(hypothesis.text, hypothesis)
        pool = list(first_of_each.values())
    return tuple(pool[: options.n_best])


def _by_consensus(pool: Sequence[Hypothesis]) -> list[Hypothesis]:
    from beamcli.pipeline.consensus import expected_chrf  # numpy is too slow an import for `--help`

    scores = expected_chrf([hypothesis.text for hypothesis in pool])
    # Rounded, so that a true tie goes to the method's choice.
    rescored = (replace(one, score=round(s, 9)) for one, s in zip(pool, scores, strict=True))
    return sorted(rescored, key=lambda hypothesis: -hypothesis.score)
