"""The rule of a translation memory, after Zhang et al. (2018).

A sentence's `matches` are the tokens of its near matches' translations, each with its rank among
the equal tokens of its translation, from 1. Before each translation stand CONTEXT times NO_TOKEN,
as before the start of a hypothesis. Each of these places has one of `rewards`.

Like rules.py, this module uses tensors only through their methods.

Shapes: N hypotheses, T tokens of a sentence's matches, V vocabulary.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from beamcli.search.rules import Compiled, RuleStep, SoftRule

if TYPE_CHECKING:
    from torch import Tensor

CONTEXT = 3  # tokens
_HARMLESS, _DECISIVE = 1.0, 4.0  # nats


def kept_shares(
    tokens: Sequence[int], here: Sequence[float], there: Sequence[float]
) -> dict[int, float]:
    """How much of its reward each token of a match's translation keeps, from 0 to 1.

    `here` are their log-probabilities given the source, and `there` given the match's own source.
    A token that was likely there and is unlikely here translates a word in which the two differ.
    `there` counts double, since a wording that the model never favoured varies more by chance.
    """
    shares = dict.fromkeys(tokens, 1.0)
    for token, ours, theirs in zip(tokens, here, there, strict=True):
        share = (_DECISIVE - (2 * theirs - ours)) / (_DECISIVE - _HARMLESS)
        shares[token] = min(shares[token], max(0.0, share))
    return shares


@dataclass(frozen=True)
class Matches(SoftRule):
    """Each place in a match votes for its token, the more as the hypothesis ends with the tokens
    before it. A token's logit rises by the root of its votes' summed squares."""

    reads_logits = False

    def _compiled(self) -> Compiled:
        return Compiled("matches")

    def adjust(self, scores: Tensor, step: RuleStep) -> Tensor:
        (tokens, ranks), last = step.sentences.matches.unbind(2), step.last(CONTEXT)
        if not tokens.size(1):
            return scores
        orders = follows = tokens.new_ones(())  # the n of the n-gram that each place completes
        for back in range(1, CONTEXT + 1):
            follows = follows * (tokens.roll(back, 1) == last[:, -back, None])
            orders = orders + follows
        # Or the output would loop: each place votes once, and for a repeat only in its context.
        uses = (tokens[:, :, None] == step.written[:, None]).sum(2)
        orders = orders * (uses < ranks) * ((uses == 0) | (orders > 2))
        squares, tokens = (
            (step.sentences.rewards * orders / (CONTEXT + 1)) ** 2,
            tokens.clamp(min=0),
        )
        sums = scores.new_zeros(scores.shape).scatter_add_(1, tokens, squares).gather(1, tokens)
        rewards, old = sums.sqrt(), scores.gather(1, tokens)
        # Only these tokens change the softmax's sum, so a line without matches keeps every bit.
        shares = (squares / sums).nan_to_num(0).double()  # of a token that is listed several times
        added = (old.double().exp() * rewards.double().expm1() * shares).sum(1, keepdim=True)
        return scores.scatter_(1, tokens, old + rewards).sub_(added.log1p().float())
