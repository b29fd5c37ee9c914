import math
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import get_args

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import pad

from beamcli.models.contract import start_stepper
from beamcli.options import StopRule
from beamcli.search.beam import beam_search
from beamcli.search.methods import METHODS
from beamcli.search.pools import Sentences
from beamcli.search.settings import Ranking, SearchSettings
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
    prune: float | None = None
    parameters: tuple = ()  # (name, value), for whichever method has that name
    end_id: int = 1
    forbidden: tuple = ()

    def ranking(self):
        kind = METHODS[self.method]
        method = kind(**{k: v for k, v in self.parameters if k in kind.parameters()})
        expected = torch.tensor([expected for _, _, expected in self.sentences])
        return Ranking(method=method, stop=self.stop, n_best=self.n_best), expected

    def run(self, rankings, model=None):
        sources, caps, _ = map(torch.tensor, zip(*self.sentences, strict=True))
        model = model or TableModel(self.table)
        mask = torch.ones(len(sources), 3, dtype=torch.bool)
        stepper = start_stepper(model, *model.encode(pad(sources[:, None], (0, 2)), mask))
        search = SearchSettings(
            beam=self.beam,
            prune=self.prune,
            start_id=0,
            end_id=self.end_id,
            forbidden_ids=self.forbidden,
        )
        return beam_search(stepper, search, Sentences.start(caps, mask), rankings)

    def search(self, **changes):
        case = replace(self, **changes)
        return [searched.lists[0] for searched in case.run([case.ranking()])]

    def after(self, source):
        return cache(partial(oracle.run_model, TableModel(self.table), [source, 0, 0], start_id=0))

    def rule(self, expected):
        return oracle.Rule(self.method, expected, **dict(self.parameters))


@st.composite
def cases(draw, most_tokens=11, most_steps=9, ties=True, methods=tuple(METHODS)):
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
        method=draw(st.sampled_from(methods)),
        stop=draw(st.sampled_from(get_args(StopRule))),
        prune=draw(st.none() | st.sampled_from([0.0, 0.7, 1.5, 4.0])),
        parameters=(
            ("alpha", draw(st.sampled_from([0.0, 0.3, 1.0, 2.0]))),
            ("beta", draw(st.sampled_from([0.0, 0.3, 2.0]))),
            ("reward", draw(st.sampled_from([-0.75, 0.0, 0.5, 1.0, 3.0]))),
        ),
        end_id=end_id,
        forbidden=tuple(draw(st.sets(st.integers(0, vocabulary - 1), max_size=2)) - {end_id}),
    )


def assert_same(found, entries):
    assert [tuple(one.ids) for one in found] == [entry.ids for entry in entries]
    scores = [entry.score for entry in entries]
    assert [one.score for one in found] == pytest.approx(scores, rel=1e-5, abs=1e-5)
    assert [one.logprob for one in found] == pytest.approx([entry.logprob for entry in entries])


@settings(max_examples=700)
@given(cases())
def test_equals_the_plain_search(case):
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


@pytest.mark.parametrize("method", METHODS)
@settings(max_examples=60)
@given(cases(most_steps=14))
def test_exact_equals_never(method, case):
    assert case.search(method=method, stop="exact") == case.search(method=method, stop="never")


@given(cases(), st.sampled_from(sorted(METHODS)), st.sampled_from(get_args(StopRule)))
def test_rankings_that_share_a_search_get_their_own_winners(case, method, stop):
    pair = case, replace(case, method=method, stop=stop)
    shared = case.run([one.ranking() for one in pair])
    for index, one in enumerate(pair):
        assert [searched.lists[index][:1] for searched in shared] == one.search(n_best=1)


def test_pruned_rows_leave_the_models_batch():
    def rows_per_step(prune):
        case = Case(torch.tensor([[0.0, -9.0, -3.0, -3.0]]), [(0, 4, 0.0)] * 2, prune=prune)
        model, sizes = TableModel(case.table), []
        step = model.step
        model.step = lambda tokens, *rest: sizes.append(len(tokens)) or step(tokens, *rest)
        case.run([case.ranking()], model)
        return sizes

    assert (rows_per_step(None), rows_per_step(2.0)) == ([2, 6, 6, 6], [2, 2, 2, 2])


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
        after = case.after(source)
        for one in found:
            assert one.ids.index(case.end_id) + 1 == len(one.ids) <= cap
            assert one.capped == (len(one.ids) == cap)
            assert not set(one.ids) & set(case.forbidden)
            own = [after(tuple(one.ids[:i]))[0][token] for i, token in enumerate(one.ids)]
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
