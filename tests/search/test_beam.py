import math
from dataclasses import dataclass, replace
from functools import cache
from typing import get_args

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from beamcli.models.contract import start_stepper
from beamcli.options import StopRule
from beamcli.search.beam import beam_search
from beamcli.search.methods import METHODS
from beamcli.search.settings import SearchSettings
from tests import oracle
from tests.toy_models import TableModel


@dataclass(frozen=True)
class Case:
    table: torch.Tensor
    sentences: list  # (source token, cap, expected length)
    beam: int = 3
    n_best: int = 1
    method: str = "raw"
    stop: str = "never"
    end_id: int = 1
    forbidden: tuple = ()

    def search(self, **changes):
        case = replace(self, **changes)
        sources, caps, expected = map(torch.tensor, zip(*case.sentences, strict=True))
        model = TableModel(case.table)
        stepper = start_stepper(model, *model.encode(sources[:, None], torch.tensor(True)))
        search = SearchSettings(
            beam=case.beam,
            n_best=case.n_best,
            method=METHODS[case.method](),
            stop=case.stop,
            start_id=0,
            end_id=case.end_id,
            forbidden_ids=case.forbidden,
        )
        return beam_search(stepper, search, caps, expected)

    def logprobs_after(self, source):
        model = TableModel(self.table)
        return cache(lambda prefix: oracle.next_logprobs(model, [source], prefix, start_id=0))


@st.composite
def cases(draw, most_tokens=11, most_steps=9, ties=True):
    vocabulary = draw(st.integers(2, most_tokens))
    generator = torch.Generator().manual_seed(draw(st.integers(0, 10_000)))
    table = torch.randn(53 if ties else 9973, vocabulary, generator=generator) * 2
    end_id = draw(st.integers(0, vocabulary - 1))
    if ties and draw(st.booleans()):
        table = (table / 2).round()
    if draw(st.booleans()):
        impossible = torch.rand(table.shape, generator=generator) < 0.3
        table = table.masked_fill(impossible & (torch.arange(vocabulary) != end_id), -math.inf)
    sentence = st.tuples(st.integers(0, 50), st.integers(1, most_steps), st.integers(0, 40))
    beam = draw(st.integers(1, 7))
    return Case(
        table,
        [
            (s, cap, quarters / 4)
            for s, cap, quarters in draw(st.lists(sentence, min_size=1, max_size=4))
        ],
        beam=beam,
        n_best=draw(st.integers(1, beam)),
        method=draw(st.sampled_from(sorted(METHODS))),
        stop=draw(st.sampled_from(get_args(StopRule))),
        end_id=end_id,
        forbidden=tuple(draw(st.sets(st.integers(0, vocabulary - 1), max_size=2)) - {end_id}),
    )


def assert_same(found, entries):
    assert [tuple(one.ids) for one in found] == [entry.ids for entry in entries]
    assert [one.score for one in found] == pytest.approx([entry.score for entry in entries])
    assert [one.logprob for one in found] == pytest.approx([entry.logprob for entry in entries])


@settings(max_examples=500)
@given(cases())
def test_equals_the_plain_search(case):
    for (source, cap, expected), found in zip(case.sentences, case.search(), strict=True):
        entries = oracle.plain_search(
            case.logprobs_after(source),
            beam=case.beam,
            n_best=case.n_best,
            method=case.method,
            stop=case.stop,
            cap=cap,
            expected=expected,
            end_id=case.end_id,
            forbidden=case.forbidden,
        )
        assert_same(found, entries)


@given(cases(most_tokens=4, most_steps=5, ties=False), st.sampled_from(["exact", "never"]))
def test_a_beam_that_holds_everything_equals_exhaustive_search(case, stop):
    lists = case.search(beam=128, n_best=6, stop=stop)
    for (source, cap, expected), found in zip(case.sentences, lists, strict=True):
        entries = oracle.exhaustive_search(
            case.logprobs_after(source),
            vocabulary=case.table.size(1),
            method=case.method,
            cap=cap,
            expected=expected,
            end_id=case.end_id,
            forbidden=case.forbidden,
        )
        assert_same(found, entries[:6])


@settings(max_examples=200)
@given(cases(most_steps=14))
def test_exact_equals_never(case):
    assert case.search(stop="exact") == case.search(stop="never")


@given(cases())
def test_n_never_changes_the_winner(case):
    assert [found[:1] for found in case.search(n_best=case.beam)] == case.search(n_best=1)


@given(cases())
def test_a_sentence_does_not_depend_on_its_neighbours(case):
    assert case.search() == [case.search(sentences=[one])[0] for one in case.sentences]


@given(cases())
def test_a_list_has_no_duplicates_and_nothing_after_an_end_token(case):
    for (source, cap, _), found in zip(case.sentences, case.search(n_best=case.beam), strict=True):
        assert len({tuple(one.ids) for one in found}) == len(found) > 0
        logprobs_after = case.logprobs_after(source)
        for one in found:
            assert one.ids.index(case.end_id) + 1 == len(one.ids) <= cap
            assert one.capped == (len(one.ids) == cap)
            assert not set(one.ids) & set(case.forbidden)
            own = [logprobs_after(tuple(one.ids[:i]))[token] for i, token in enumerate(one.ids)]
            assert one.token_logprobs == pytest.approx(own)


def test_a_beam_larger_than_the_vocabulary_lists_only_what_exists():
    table = torch.tensor([[0.2, 0.5, 0.3]]).log()
    (found,) = Case(table, [(0, 3, 0.0)], beam=50, n_best=50, forbidden=(0,)).search()
    assert [one.ids for one in found] == [[1], [2, 1], [2, 2, 1]]
    # The forbidden token's share is not handed to the others.
    assert [math.exp(one.logprob) for one in found] == pytest.approx([0.5, 0.15, 0.045])


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_a_broken_row_fails_only_its_sentence(value):
    table = torch.tensor([[0.0, 1.0, 0.0], [0.0, 1.0, value]])
    good, bad = Case(table, [(0, 1, 0.0), (1, 1, 0.0)]).search()
    assert ([one.ids for one in good], bad) == ([[1]], [])


def test_nan_after_a_hypothesis_that_is_not_live_is_harmless():
    table = torch.tensor([[0.0, 0.0, 0.0]]).repeat(100, 1)
    table[8] = math.nan  # reached only by going on after the end token at step one
    (found,) = Case(table, [(0, 2, 0.0)], beam=3, n_best=3).search()
    assert [one.ids for one in found] == [[1], [0, 1], [2, 1]]
