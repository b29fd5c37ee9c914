"""Making a diverse search's list of distinct outputs full, and free of entries that stray."""

from dataclasses import replace
from statistics import fmean

from beamcli.pipeline.attempts import Attempt, Reader
from beamcli.pipeline.reranking import eligible
from beamcli.pipeline.rounds import Rounds
from beamcli.results import Hypothesis

# An entry is kept if it owes this share of what the first owes to the source, per token.
_FAITHFUL_SHARE = 0.8


def filled(reader: Reader, attempt: Attempt) -> Rounds[Attempt]:
    """Groups often agree. A beam search's outputs vary less, but can take the places left."""
    options, task = reader.setting.options, attempt.task
    if not (task and attempt.hypotheses) or attempt.searches[0][0].stored_output:
        return attempt
    pool = yield from _faithful(reader, list(attempt.hypotheses))
    if len(pool) < options.n_best:
        variant = task.variant._replace(is_beam_search=True)
        more = yield from reader.attempt(task._replace(variant=variant, is_spare=True))
        pool = yield from _faithful(reader, eligible([*pool, *more.hypotheses], options))
        first, *others = pool[: options.n_best]
        pool = [first, *sorted(others, key=lambda found: -found.score)]
    return attempt._replace(hypotheses=tuple(pool))


def _faithful(reader: Reader, pool: list[Hypothesis]) -> Rounds[list[Hypothesis]]:
    """An output owes its source how much less likely it would be without that."""
    if not reader.setting.treatment.translates_text or not all(found.ids for found in pool):
        return pool
    targets = tuple(list(found.ids) for found in pool)
    (scored,) = yield [replace(reader.encode("."), targets=targets, is_spare=True)]
    if not scored.hypotheses:
        return pool
    pairs = zip(pool, scored.hypotheses, strict=True)
    owed = [fmean(found.token_logprobs) - fmean(bare.token_logprobs) for found, bare in pairs]
    least = min(_FAITHFUL_SHARE * owed[0], owed[0])
    return [found for found, own in zip(pool, owed, strict=True) if own >= least]
