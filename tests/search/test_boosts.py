"""The two forms of the boosts are held to each other, and to a plain reward for whole outputs."""

from dataclasses import replace
from itertools import chain, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from beamcli.pipeline.boosts import _LONG_LIST, BoostTrie, Reward
from beamcli.search.boosts import NAT, RECENT
from beamcli.search.matches import Matches
from tests.search.cases import Case, ordinary_search
from tests.search.test_compiled import assert_equals_the_torch_form, in_c, steered_cases
from tests.search.test_fixed import assert_equals_the_ordinary_search
from tests.search.test_steering import END, any_strategy, for_both, phrases, table_of

TEXTS = [" a", "", "b", " cc", "-", "d", " e", "f"]  # the model has one token more
REWARD = Reward(0.75, 1.0, 2.5, 0.5)
lists = st.lists(phrases, min_size=1, max_size=6)


def boosted(case, listed):
    trie = BoostTrie(np.array([*chain(*((*ids, END) for ids in listed))]), END, TEXTS)
    return replace(case, rules=(*case.rules, trie.boosts(REWARD, _LONG_LIST)))


def plain_reward(ids, logprobs, listed):
    """Only what a phrase has earned when it is finished, and its word too, is ever added up."""
    total, held, begun, passed = 0, 0, (), []
    for at, (token, logprob) in enumerate(zip(ids, logprobs, strict=True)):
        is_apart = not at or not (TEXTS[ids[at - 1]][-1:] + TEXTS[token][:1]).isalpha()
        is_apart |= token == END
        if begun in listed and is_apart:
            total, held = total + held, 0
        for begun in ((*begun, token) if begun else (), (token,) * is_apart, ()):  # noqa: B020
            if begun and any(phrase[: len(begun)] == begun for phrase in listed):
                break
            held = 0
        characters = sum(len(TEXTS[each].strip()) for each in begun)
        limit = min(REWARD.most, characters * REWARD.per_character)
        limit *= 1 if begun in listed else REWARD.unfinished
        if begun not in passed[-RECENT:]:
            held += int(max(0, min(-np.float32(logprob) * REWARD.share, limit - held / NAT)) * NAT)
        passed.append(begun)
    return (total + held * (begun in listed)) / NAT


@settings(max_examples=20)
@given(lists, st.integers(0, 99), st.booleans())
def test_an_exact_stop_finds_the_best_of_all_outputs(listed, seed, is_cut):
    case = Case(table_of(seed, 5), [(3, 4, 0.0)], beam=320, n_best=5, stop="exact")
    after, scored = case.after(3), []
    bodies = [body for size in range(4) for body in product([0, 2, 3, 4], repeat=size)]
    for body, last in product(bodies, range(5)):
        if last == END or (is_cut and len(body) == 3):
            ids = (*body, last)
            logprobs = [after(ids[:at])[0][token] for at, token in enumerate(ids)]
            scored.append((sum(logprobs) + plain_reward(ids, logprobs, listed), sum(logprobs)))
    scores, logprobs = zip(*sorted(scored, reverse=True)[:5], strict=True)
    for form in ordinary_search, in_c:

        def search_with(model, memory, state, search, *others, form=form):
            return form(model, memory, state, replace(search, cut_at_cap=is_cut), *others)

        (found,) = boosted(case, listed).search(search_with=search_with)
        assert [each.score for each in found] == pytest.approx(scores, abs=1e-4)
        assert [each.logprob for each in found] == pytest.approx(logprobs, abs=1e-4)


def test_long_outputs_keep_only_what_finished_phrases_earned():
    table, listed = table_of(0, 5), [(0,), (0, 2, 3), (3, 2), (2, 4), (4, 4, 0)]
    table[:, END] -= 30
    case = boosted(Case(table, [(3, 2 * RECENT + 5, 0.0)], n_best=3, method="length-norm"), listed)
    assert_equals_the_torch_form(case)
    for found in case.search(search_with=in_c)[0]:
        reward = plain_reward(found.ids, found.token_logprobs, listed)
        assert found.score * len(found.ids) == pytest.approx(found.logprob + reward, abs=1e-3)


@settings(max_examples=10)
@given(steered_cases(), lists, for_both(st.lists(phrases, max_size=1)), st.booleans())
def test_c_equals_torch_beside_other_rules(case, listed, terms, cut_at_cap):
    case = replace(boosted(case, listed), terms=terms, prefixes=(listed[0], ()))
    assert_equals_the_torch_form(case, cut_at_cap=cut_at_cap)


def test_c_equals_torch_beside_a_memory():
    case = Case(table_of(1, 9), [(3, 9, 0.0), (4, 12, 0.0)], rules=(Matches(),), n_best=3)
    given = {"matches": [(-1, 0)] * 3 + [(0, 1), (2, 1)], "rewards": [0.0] * 3 + [4.0] * 2}
    assert_equals_the_torch_form(boosted(case, [(0, 2), (3,)]), given)


@settings(max_examples=4)
@given(any_strategy(), lists)
def test_fixed_shapes(case, listed):
    assert_equals_the_ordinary_search(boosted(case, listed))
