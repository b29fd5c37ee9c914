"""Each method's score, worked out by hand from its formula."""

from math import log

import pytest
import torch
from torch import Tensor, nn

from beamcli.models.contract import start_stepper
from beamcli.search import methods
from beamcli.search.settings import Ranking, SearchSettings
from beamcli.search.step import beam_search
from beamcli.search.strategies import Beam
from tests.search.cases import sentences_of

END, A, B = range(3)


class ByPosition(nn.Module):
    """Its probabilities and attention depend on the step alone."""

    probabilities = torch.tensor([[0.1, 0.6, 0.3], [0.2, 0.7, 0.1], [0.5, 0.3, 0.2]])
    weights = torch.tensor([[0.1, 0.8, 0.1], [0.1, 0.6, 0.3], [0.1, 0.7, 0.2]])

    def step(self, tokens: Tensor, position: Tensor, memory, state):
        return self.probabilities[position].log(), [position]

    def attention(self, memory, state):
        return self.weights[state[0]]


S = log(0.6 * 0.7 * 0.5)  # of A A END, so n = 3
# The top two extensions are A and B at step one, then A A and B A; at the cap only END is left.
STEP_REWARDS = [-(log(0.6) + log(0.3)) / 2, -log(0.7), -log(0.5)]
# The first source token is the prompt's. The second gets 2.1, which counts as 1; the third 0.6.
COVERAGE = log(1) + log(0.6)


@pytest.mark.parametrize(
    ("method", "expected_length", "score"),
    [
        (methods.Raw(), 5, S),
        (methods.LengthNorm(), 5, S / 3),
        (methods.LengthNorm(alpha=0.5), 5, S / 3**0.5),
        (methods.Gnmt(), 5, S / (8 / 6) ** 0.3 + 0.3 * COVERAGE),
        (methods.Gnmt(alpha=1, beta=0), 5, S * 6 / 8),
        (methods.WordReward(), 2, S + 3),
        (methods.WordReward(reward=-0.5), 2, S - 1.5),
        (methods.BoundedReward(), 5, S + 3),
        (methods.BoundedReward(reward=1.4), 2.5, S + 1.4 * 2.5),
        (methods.AdaptiveReward(), 5, S + sum(STEP_REWARDS)),
        (methods.AdaptiveReward(), 2.9, S + sum(STEP_REWARDS[:2])),
        (methods.AdaptiveReward(), 0.9, S),
        (methods.BrevityPenaltyNorm(), 4.5, S / 3 + (1 - 4.5 / 3)),
        (methods.BrevityPenaltyNorm(), 2, S / 3),
    ],
)
def test_the_score_of_one_hypothesis(method, expected_length, score):
    (searched,) = beam_search(
        start_stepper(ByPosition(), [], []),
        SearchSettings(beam=2, start_id=A, end_id=END),
        Beam(),
        sentences_of(torch.tensor([3]), torch.tensor([[False, True, True]]), torch.tensor([0])),
        [(Ranking(method=method, stop="never"), torch.tensor([expected_length]))],
    )
    ((winner,),) = searched.lists
    assert winner.ids == (A, A, END)
    assert (winner.logprob, winner.score) == pytest.approx((S, score), abs=1e-6)
