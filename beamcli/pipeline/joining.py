"""The figures of an output that was decoded or scored in parts."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from statistics import fmean

from beamcli.results import Hypothesis
from beamcli.search.methods import Method, Raw


def joined(parts: Sequence[Hypothesis], method: Method) -> Hypothesis:
    """It has no text yet. Its score is their mean, but that of `raw` stays the log-probability."""
    scores = [part.score for part in parts]
    whole = Hypothesis.of_tokens(
        score=sum(scores) if type(method) is Raw else fmean(scores),
        logprob=sum(part.logprob for part in parts),
        ids=tuple(chain.from_iterable(part.ids for part in parts)),
        token_logprobs=tuple(chain.from_iterable(part.token_logprobs for part in parts)),
        finished=all(part.finished for part in parts),
        group=parts[0].group,
    )
    return replace(whole, token_times=tuple(chain(*(part.token_times for part in parts))))
