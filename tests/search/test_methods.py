import pytest
import torch

from beamcli.search.methods import BrevityPenaltyNorm, LengthNorm, Raw


@pytest.mark.parametrize(
    ("method", "expected_length", "score"),
    [
        (Raw(), 6, -8),
        (LengthNorm(), 6, -2),
        (LengthNorm(alpha=0.5), 6, -4),
        (BrevityPenaltyNorm(), 6, -2.5),
        (BrevityPenaltyNorm(), 3, -2),
    ],
)
def test_score_of_four_tokens_with_logprob_minus_eight(method, expected_length, score):
    assert method.score(*torch.tensor([-8.0, 4.0, expected_length])) == score
