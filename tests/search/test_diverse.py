from dataclasses import replace
from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from beamcli.search.diverse import Diverse
from beamcli.search.similarity import Hamming, SimilarityStarter, Vectors
from beamcli.search.strategies import Siblings
from tests import diverse_oracle, oracle
from tests.search.cases import Case, assert_same, cases
from tests.toy_models import TableModel

FUNCTIONS = [
    ("hamming", None),
    ("cumulative", None),
    *(("ngram", order) for order in (1, 2, 3)),
    *(("embedding", order) for order in (1, 2, 3)),
]
schedules = st.lists(st.sampled_from([0.0, 0.25, 0.5, 1.0, 3.0]), min_size=1, max_size=3).map(tuple)


def vectors_for(case):
    table = torch.randn(case.table.size(1), 3, generator=torch.Generator().manual_seed(1))
    table[0] = 0  # a token without a vector
    return table


def diverse(case, groups, size, strengths, name="hamming", order=None):
    starter = SimilarityStarter(name, order, Vectors(vectors_for(case)))
    beam = groups * size
    return replace(
        case, strategy=Diverse(starter, strengths), groups=groups, beam=beam, n_best=beam
    )


@st.composite
def diverse_cases(draw, functions=FUNCTIONS, **limits):
    shape = draw(st.integers(2, 4)), draw(st.integers(1, 3))
    case = draw(cases(**{"ties": False, **limits}))
    return diverse(case, *shape, draw(schedules), *draw(st.sampled_from(functions)))


def by_group(found, groups):
    return [
        [list(hypothesis.ids) for hypothesis in found if hypothesis.group == group]
        for group in range(groups)
    ]


@pytest.mark.slow_except("hamming-None")
@pytest.mark.parametrize(("name", "order"), FUNCTIONS)
@settings(max_examples=80)
@given(data=st.data())
def test_equals_the_plain_diverse_search(name, order, data):
    # Counts are exact in floats, so those functions must also break ties as the oracle does.
    case = data.draw(diverse_cases([(name, order)], ties=name in ("hamming", "ngram")))
    similarity = {
        "hamming": diverse_oracle.hamming,
        "cumulative": diverse_oracle.cumulative,
        "ngram": partial(diverse_oracle.ngram, order),
        "embedding": partial(diverse_oracle.embedding, vectors_for(case).numpy(), order),
    }[name]
    for (source, cap, expected), found in zip(case.sentences, case.search(), strict=True):
        pairs = diverse_oracle.diverse_search(
            case.after(source),
            case.rule(expected),
            similarity,
            case.strategy.strengths,
            groups=case.groups,
            size=case.beam // case.groups,
            stop=case.stop,
            prune=case.prune,
            cap=cap,
            end_id=case.end_id,
            forbidden=case.forbidden,
        )
        assert [hypothesis.score for hypothesis in found] == sorted(
            (hypothesis.score for hypothesis in found), reverse=True
        )
        assert_same(
            sorted(found, key=lambda hypothesis: (hypothesis.group, hypothesis.ids)),
            [entry for entry, _ in sorted(pairs, key=lambda pair: (pair[1], pair[0].ids))],
        )


@pytest.mark.slow
@given(cases(), schedules, st.sampled_from(FUNCTIONS))
def test_one_group_is_beam_search(case, strengths, function):
    one_group = diverse(case, 1, case.beam, strengths, *function)
    assert one_group.search(n_best=case.n_best) == case.search()


@pytest.mark.slow
@given(diverse_cases(ties=True))
def test_strength_zero_gives_equal_groups(case):
    for found in case.search(strategy=replace(case.strategy, strengths=(0.0,))):
        first, *others = by_group(found, case.groups)
        assert first
        assert all(other == first for other in others)


@pytest.mark.slow
@given(st.integers(0, 99), st.integers(2, 12))
def test_a_huge_strength_gives_different_first_tokens(seed, groups):
    table = torch.randn(99, 12, generator=torch.Generator().manual_seed(seed)) * 5
    (found,) = diverse(Case(table, [(0, 5, 0.0)]), groups, 1, (1e9,)).search()
    assert len({hypothesis.ids[0] for hypothesis in found}) == groups


@pytest.mark.parametrize("name", ["hamming", "cumulative", "embedding"])
def test_a_finished_beam_penalises_nobody(name):
    # Group 0 ends at once, so group 1 starts with 2. Then nothing may keep it from ending.
    table = torch.tensor([[0.1, 0.5, 0.4]]).log()
    case = diverse(Case(table, [(0, 9, 0.0)], forbidden=(0,)), 2, 1, (100.0,), name)
    assert by_group(case.search()[0], 2) == [[[1]], [[2, 1]]]


@pytest.mark.slow
@given(diverse_cases())
def test_logprob_carries_no_penalty(case):
    for (source, _, _), found in zip(case.sentences, case.search(method="raw"), strict=True):
        after = case.after(source)
        for hypothesis in found:
            logprobs = [
                after(tuple(hypothesis.ids[:i]))[0][token] for i, token in enumerate(hypothesis.ids)
            ]
            assert hypothesis.token_logprobs == pytest.approx(logprobs)
            assert hypothesis.score == hypothesis.logprob == pytest.approx(sum(logprobs), abs=1e-5)


@pytest.mark.slow
@given(diverse_cases(most_steps=12))
def test_exact_equals_never(case):
    assert case.search(stop="exact") == case.search(stop="never")


@pytest.mark.slow
@given(diverse_cases(), st.integers(1, 2))
def test_a_list_depends_on_neither_n_nor_its_neighbours(case, n_best):
    alone = [case.search(sentences=[sentence], n_best=n_best)[0] for sentence in case.sentences]
    assert [found[:n_best] for found in case.search()] == alone


def test_one_model_call_serves_all_groups_and_equal_beams_share_a_row():
    def rows_per_step(strength):
        case = Case(torch.tensor([[0.0, -9.0, -1.0, -2.0]]), [(0, 3, 0.0)] * 2)
        case = replace(case, strategy=Diverse(Hamming, (strength,)), groups=3)
        model, sizes = TableModel(case.table), []
        step = model.step
        model.step = lambda tokens, *rest: sizes.append(len(tokens)) or step(tokens, *rest)
        case.run([case.ranking()], model)
        return sizes

    assert (rows_per_step(5.0), rows_per_step(0.0)) == ([2, 6, 6], [2, 2, 2])


@pytest.mark.slow
@settings(max_examples=200)
@given(cases(), st.sampled_from([0.0, 0.25, 1.0, 4.0]))
def test_the_sibling_penalty_equals_the_plain_search(case, penalty):
    lists = case.search(strategy=Siblings(penalty))
    for (source, cap, expected), found in zip(case.sentences, lists, strict=True):
        entries, _ = oracle.plain_search(
            case.after(source),
            case.rule(expected),
            beam=case.beam,
            n_best=case.n_best,
            stop=case.stop,
            prune=case.prune,
            sibling=penalty,
            cap=cap,
            end_id=case.end_id,
            forbidden=case.forbidden,
        )
        assert_same(found, entries)
