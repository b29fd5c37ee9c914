import math
from dataclasses import replace
from typing import get_args

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from beamcli.options import StopRule
from beamcli.search.methods import METHODS
from tests import oracle
from tests.search.cases import Case, assert_same, cases
from tests.toy_models import TableModel


def check_against_the_plain_search(case):
    answers = case.run([case.ranking()])
    for (source, cap, expected), searched in zip(case.sentences, answers, strict=True):
        entries, end_steps = oracle.plain_search(
            case.after(source),
            case.rule(expected),
            beam=case.beam,
            n_best=case.n_best,
            stop=case.stop,
            prune=case.prune,
            cap=cap,
            end_id=case.end_id,
            forbidden=case.forbidden,
        )
        assert_same(searched.lists[0], entries)
        assert searched.end_steps == end_steps[:3]


@settings(max_examples=150)
@given(cases())
def test_equals_the_plain_search(case):
    check_against_the_plain_search(case)


@pytest.mark.slow
@settings(max_examples=700)
@given(cases())
def test_equals_the_plain_search_in_many_more_cases(case):
    check_against_the_plain_search(case)


# The adaptive reward comes from a beam, so it has no meaning in an exhaustive search.
@given(
    cases(4, 5, ties=False, methods=sorted(METHODS.keys() - {"adaptive-reward"})),
    st.sampled_from(["exact", "never"]),
)
def test_a_beam_that_holds_everything_equals_exhaustive_search(case, stop):
    lists = case.search(beam=128, n_best=6, stop=stop, prune=None)
    for (source, cap, expected), found in zip(case.sentences, lists, strict=True):
        entries = oracle.exhaustive_search(
            case.after(source),
            case.rule(expected),
            vocabulary=case.table.size(1),
            cap=cap,
            end_id=case.end_id,
            forbidden=case.forbidden,
        )
        assert_same(found, entries[:6])


@pytest.mark.slow_except("bp-norm")
@pytest.mark.parametrize("method", METHODS)
@settings(max_examples=60)
@given(cases(most_steps=14))
def test_exact_equals_never(method, case):
    assert case.search(method=method, stop="exact") == case.search(method=method, stop="never")


@pytest.mark.slow
@given(cases(), st.sampled_from(sorted(METHODS)), st.sampled_from(get_args(StopRule)))
def test_rankings_that_share_a_search_get_their_own_winners(case, method, stop):
    pair = case, replace(case, method=method, stop=stop)
    shared = case.run([variant.ranking() for variant in pair])
    for index, variant in enumerate(pair):
        assert [searched.lists[index][:1] for searched in shared] == variant.search(n_best=1)


def test_pruned_rows_leave_the_models_batch():
    def rows_per_step(prune):
        case = Case(torch.tensor([[0.0, -9.0, -3.0, -3.0]]), [(0, 4, 0.0)] * 2, prune=prune)
        model, sizes = TableModel(case.table), []
        step = model.step
        model.step = lambda tokens, *rest: sizes.append(len(tokens)) or step(tokens, *rest)
        case.run([case.ranking()], model)
        return sizes

    assert (rows_per_step(None), rows_per_step(2.0)) == ([2, 6, 6, 6], [2, 2, 2, 2])


@pytest.mark.slow
@given(cases())
def test_n_never_changes_the_winner(case):
    assert [found[:1] for found in case.search(n_best=case.beam)] == case.search(n_best=1)


@pytest.mark.slow
@given(cases())
def test_a_sentence_does_not_depend_on_its_neighbours(case):
    assert case.search() == [case.search(sentences=[sentence])[0] for sentence in case.sentences]


@pytest.mark.slow
@given(cases())
def test_a_list_has_no_duplicates_and_nothing_after_an_end_token(case):
    for (source, cap, _), found in zip(case.sentences, case.search(n_best=case.beam), strict=True):
        assert len({tuple(hypothesis.ids) for hypothesis in found}) == len(found) > 0
        after = case.after(source)
        for hypothesis in found:
            assert hypothesis.ids.index(case.end_id) + 1 == len(hypothesis.ids) <= cap
            assert hypothesis.finished != (len(hypothesis.ids) == cap)
            assert not set(hypothesis.ids) & set(case.forbidden)
            logprobs = [
                after(tuple(hypothesis.ids[:i]))[0][token] for i, token in enumerate(hypothesis.ids)
            ]
            assert hypothesis.token_logprobs == pytest.approx(logprobs)


def test_a_beam_larger_than_the_vocabulary_lists_only_what_exists():
    table = torch.tensor([[0.2, 0.5, 0.3]]).log()
    (found,) = Case(table, [(0, 3, 0.0)], beam=50, n_best=50, forbidden=(0,)).search()
    assert [list(hypothesis.ids) for hypothesis in found] == [[1], [2, 1], [2, 2, 1]]
    # The forbidden token's share is not handed to the others.
    assert [math.exp(hypothesis.logprob) for hypothesis in found] == pytest.approx(
        [0.5, 0.15, 0.045]
    )


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_a_broken_row_fails_only_its_sentence(value):
    table = torch.tensor([[0.0, 1.0, 0.0], [0.0, 1.0, value]])
    good, bad = Case(table, [(0, 1, 0.0), (1, 1, 0.0)]).search()
    assert ([list(hypothesis.ids) for hypothesis in good], bad) == ([[1]], [])


def test_nan_after_a_hypothesis_that_is_not_live_is_harmless():
    table = torch.tensor([[0.0, 0.0, 0.0]]).repeat(100, 1)
    table[8] = math.nan  # reached only by going on after the end token at step one
    (found,) = Case(table, [(0, 2, 0.0)], beam=3, n_best=3).search()
    assert [list(hypothesis.ids) for hypothesis in found] == [[1], [0, 1], [2, 1]]
