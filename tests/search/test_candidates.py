import torch
from hypothesis import given
from hypothesis import strategies as st

from beamcli.search.candidates import best_extensions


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

    row_of = torch.arange(3 * beams).view(3, beams)
    sums, parents, tokens = best_extensions(totals, logprobs.flatten(0, 1), row_of, count)
    assert torch.equal(sums, values[:, :count])
    assert torch.equal(parents * vocabulary + tokens, places[:, :count])
