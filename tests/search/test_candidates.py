import torch
from hypothesis import given
from hypothesis import strategies as st

from beamcli.search.candidates import best_candidates


@given(
    st.integers(1, 5), st.integers(1, 3000), st.integers(1, 40), st.booleans(), st.integers(0, 99)
)
def test_two_stages_equal_a_stable_sort(beams, vocabulary, count, ties, seed):
    generator = torch.Generator().manual_seed(seed)
    totals = -torch.rand(3, beams, generator=generator) * 3
    logprobs = -torch.rand(3, beams, vocabulary, generator=generator) * 50
    if ties:
        totals, logprobs = totals.round(), logprobs.round()
    values, places = (totals[:, :, None] + logprobs).flatten(1).sort(descending=True, stable=True)

    found = best_candidates(totals, logprobs.flatten(0, 1), torch.arange(3 * beams), count)
    assert torch.equal(found.totals, values[:, :count])
    assert torch.equal(found.parents * vocabulary + found.tokens, places[:, :count])
    assert torch.equal(found.token_logprobs, logprobs.flatten(1).gather(1, places[:, :count]))
