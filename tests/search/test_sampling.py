import math
from collections import Counter
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from beamcli.search.sampling import Sampling
from tests import oracle
from tests.search.cases import Case, cases


def sampled(case, count, **filters):
    strategy = Sampling(**filters)
    return replace(case, strategy=strategy, beam=count, groups=count, n_best=count, prune=None)


@given(
    st.integers(0, 99),
    st.sampled_from([5, 300, 3000]),
    st.sampled_from([0.5, 1.0, 2.0]),
    st.none() | st.sampled_from([1, 3, 200]),
    st.none() | st.sampled_from([0.1, 0.6, 0.95]),
    st.none() | st.sampled_from([0.001, 0.02, 0.9]),
)
def test_the_filters_equal_those_of_transformers(seed, size, temperature, top_k, top_p, epsilon):
    import transformers

    logits = torch.randn(4, size, generator=torch.Generator().manual_seed(seed)).double() * 2
    weights = Sampling(temperature, top_k, top_p, epsilon).weights(logits.log_softmax(1))
    for warper, value in (
        (transformers.TemperatureLogitsWarper, temperature),
        (transformers.TopKLogitsWarper, top_k),
        (transformers.TopPLogitsWarper, top_p),
        (transformers.EpsilonLogitsWarper, epsilon),
    ):
        if value is not None:
            logits = warper(value)(None, logits)
    torch.testing.assert_close(weights / weights.sum(1, keepdim=True), logits.softmax(1))


def test_whole_outputs_come_as_often_as_the_model_says():
    table = torch.randn(97, 7, generator=torch.Generator().manual_seed(0))
    case = sampled(Case(table, [(3, 3, 0.0)]), 1000)
    counts = Counter(
        tuple(sample.ids) for seed in range(20) for sample in case.search(seed=seed)[0]
    )
    after = case.after(3)
    outputs = oracle.exhaustive_search(
        after, oracle.Rule("raw"), vocabulary=7, cap=3, end_id=1, forbidden=()
    )
    assert sum(counts[entry.ids] for entry in outputs) == 20_000
    for entry in outputs:
        forced = after(entry.ids[:2])[0][1] if len(entry.ids) == 3 else 0
        expected = 20_000 * math.exp(entry.logprob - forced)
        assert abs(counts[entry.ids] - expected) < 4 * math.sqrt(expected) + 1


@pytest.mark.slow
@given(cases(ties=False))
def test_top_1_is_greedy(case):
    greedy = case.search(beam=1, n_best=1, prune=None)
    for (best,), found in zip(greedy, sampled(case, 3, top_k=1).search(), strict=True):
        assert [(sample.ids, sample.logprob) for sample in found] == [(best.ids, best.logprob)] * 3


@pytest.mark.slow
@given(cases())
def test_a_sample_depends_on_neither_its_neighbours_nor_the_number_drawn(case):
    def in_order(found):
        return [list(sample.ids) for sample in sorted(found, key=lambda sample: sample.group)]

    alone = [sampled(case, 2).search(sentences=[sentence])[0] for sentence in case.sentences]
    together = sampled(case, 5).search()
    assert [in_order(found)[:2] for found in together] == list(map(in_order, alone))
    assert not {token for samples in together for sample in samples for token in sample.ids} & set(
        case.forbidden
    )


def test_rounding_seldom_changes_a_sample():
    generator = torch.Generator().manual_seed(0)
    table = torch.randn(1, 30_000, generator=generator)
    rounded = table + 1e-4 * torch.arange(30_000) / 30_000
    first, second = (
        {
            sample.group: sample.ids
            for sample in sampled(Case(logits, [(0, 3, 0.0)]), 200).search()[0]
        }
        for logits in (table, rounded)
    )
    assert sum(first[group] != second[group] for group in first) <= 1


@pytest.mark.parametrize("filters", [{}, {"top_p": 0.5, "top_k": 2, "epsilon": 0.1}])
def test_a_broken_row_fails_only_its_sentence(filters):
    table = torch.tensor([[0.0, 1.0, 0.0], [0.0, 1.0, math.nan]])
    good, bad = sampled(Case(table, [(0, 1, 0.0), (1, 1, 0.0)]), 2, **filters).search()
    assert ([list(sample.ids) for sample in good], bad) == ([[1], [1]], [])
