from dataclasses import replace
from itertools import pairwise, product

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from beamcli.pipeline.bans import BanBuilder
from beamcli.search.rules import MinLength, NoRepeatNgram, RuleStep
from beamcli.search.strategies import Siblings
from beamcli.text.words import boundaries
from tests import oracle
from tests.search.cases import Case, cases
from tests.search.test_diverse import diverse
from tests.search.test_fixed import assert_equals_the_ordinary_search
from tests.search.test_sampling import sampled

END, WORDS = 1, st.sampled_from([0, 2, 3, 4])
phrases = st.lists(WORDS, min_size=1, max_size=3).map(tuple)


def table_of(seed, vocabulary):
    return torch.randn(997, vocabulary, generator=torch.Generator().manual_seed(seed)) * 2


def holds(ids, phrase):
    return any(tuple(ids[at : at + len(phrase)]) == phrase for at in range(len(ids)))


def bans_of(sequences):
    builder = BanBuilder([""] * 9)
    for ids in sequences:
        builder.add_sequence(ids)
    return builder.build()


@st.composite
def any_strategy(draw):
    """Two sentences with room for any prefix and terms."""
    case = replace(draw(cases()), table=table_of(draw(st.integers(0, 99)), 9), end_id=END)
    caps = draw(st.lists(st.integers(13, 16), min_size=2, max_size=2))
    case = replace(case, forbidden=(), sentences=[(cap, cap, 6.0) for cap in caps])
    return draw(
        st.sampled_from(
            [
                replace(case, n_best=case.beam),
                replace(case, strategy=Siblings(0.5)),
                diverse(case, 3, 1, (0.5,)),
                diverse(case, 2, 3, (0.5,), "ngram"),
                sampled(case, 3, top_p=0.8),
            ]
        )
    )


def for_both(strategy):
    return st.tuples(strategy, strategy)


@pytest.mark.slow
@settings(max_examples=60)
@given(any_strategy(), for_both(phrases | st.just(())), for_both(st.lists(phrases, max_size=3)))
def test_every_output_has_its_prefix_and_terms_whatever_is_forbidden(case, prefixes, terms):
    rules = NoRepeatNgram(2), MinLength(4)
    case = replace(case, prefixes=prefixes, terms=terms, rules=rules)
    lists = case.search()
    for (source, _, _), found, prefix, line_terms in zip(
        case.sentences, lists, prefixes, terms, strict=True
    ):
        assert found
        after = case.after(source)
        for hypothesis in found:
            assert tuple(hypothesis.ids[: len(prefix)]) == prefix
            assert all(holds(hypothesis.ids, term) for term in line_terms)
            logprobs = [
                after(tuple(hypothesis.ids[:i]))[0][t] for i, t in enumerate(hypothesis.ids)
            ]
            assert hypothesis.token_logprobs == pytest.approx(logprobs)
    assert_equals_the_ordinary_search(case)


@pytest.mark.slow
@settings(max_examples=60)
@given(any_strategy(), st.lists(phrases, min_size=1, max_size=3), st.integers(1, 9))
def test_no_output_is_too_short_repeats_itself_or_holds_a_ban(case, banned, shortest):
    rules = NoRepeatNgram(2), MinLength(shortest), bans_of(banned)
    case = replace(case, rules=rules)
    for found in case.search():
        assert found
        for hypothesis in found:
            assert len(hypothesis.ids) >= shortest
            assert len(set(pairwise(hypothesis.ids))) == len(hypothesis.ids) - 1
            assert not any(holds(hypothesis.ids, ban) for ban in banned)
    assert_equals_the_ordinary_search(case)


@pytest.mark.slow
@settings(max_examples=40)
@given(any_strategy(), st.lists(phrases, min_size=1, max_size=3))
def test_a_neighbours_terms_change_nothing(case, terms):
    assert case.search(terms=(terms, ()), prefixes=((2,), ()))[1] == case.search()[1]


@pytest.mark.slow
@settings(max_examples=30)
@given(any_strategy(), for_both(st.lists(phrases, max_size=2)))
def test_exact_still_equals_never(case, terms):
    case = replace(case, terms=terms, prune=None)
    assert case.search(stop="exact") == case.search(stop="never")


@pytest.mark.slow
@settings(max_examples=30)
@given(st.integers(0, 99), phrases, WORDS, st.tuples(WORDS, WORDS))
def test_a_beam_that_holds_everything_finds_the_best_output_that_obeys(seed, term, first, banned):
    rules = bans_of([banned]), MinLength(3)
    case = Case(table_of(seed, 5), [(0, 6, 0.0)], beam=1024, rules=rules)
    after = case.after(0)
    outputs = oracle.exhaustive_search(
        after, oracle.Rule("raw"), vocabulary=5, cap=6, end_id=END, forbidden=()
    )
    obeying = [
        output
        for output in outputs
        if output.ids[0] == first and holds(output.ids, term) and len(output.ids) >= 3
        if not holds(output.ids, banned)
    ]

    def is_held_back(ids):
        logprobs = after(ids)[0]
        allowed = [token for token in range(5) if (ids[-1], token) != banned]
        return not holds(ids, term) and max(allowed, key=lambda token: logprobs[token]) == END

    found = case.search(terms=([term],), prefixes=((first,),))[0][0]
    if not holds(found.ids, banned):  # or the term has overruled the ban, for lack of steps
        assert tuple(found.ids) in [output.ids for output in obeying]
        for output in obeying:
            if not any(is_held_back(output.ids[:length]) for length in range(2, len(output.ids))):
                assert found.logprob >= output.logprob - 1e-5


class Padding:
    """Says 2, 3 and ends. If it may not end, 4 is next to free, and flatters length-norm."""

    steps = 0

    def encode(self, source, mask):
        return [], []

    def step(self, tokens, position, memory, state):
        self.steps += 1
        logits = torch.full((len(tokens), 7), -20.0)
        logits[:, [2, 3, END][min(int(position[0]), 2)]] = 0
        logits[:, 4] = -0.1 if position[0] >= 2 else -20
        logits[:, 5:] = -15
        return logits, state


@pytest.mark.parametrize("term", [(6,), (6, 5, 6)])
@pytest.mark.parametrize("beam", [1, 2, 5, 10])
def test_a_beam_that_lacks_a_term_writes_no_filler(beam, term):
    case = Case(None, [(0, 60, 0.0)], beam, method="length-norm", stop="beam", terms=([term],))
    model = Padding()
    ids = case.run([case.ranking()], model)[0].lists[0][0].ids
    assert holds(ids[: 2 + len(term)], term)
    assert 4 not in ids[: 2 + len(term)]
    assert model.steps < 12


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("beam", [1, 2, 5, 10])
def test_terms_that_must_repeat_an_ngram_do_so_without_filler(beam, order):
    terms, rules = [(6, 5, 6), (6, 5, 5)], (NoRepeatNgram(order),)
    case = Case(None, [(0, 60, 0.0)], beam, stop="beam", terms=(terms,), rules=rules)
    ids = case.run([case.ranking()], Padding())[0].lists[0][0].ids
    assert all(holds(ids[:9], term) for term in terms)


def test_a_term_goes_where_the_model_wants_it_and_not_first():
    class Counting:
        """Says 2, 3, 4, 5 and ends. Token 6 is its second choice in the third step alone."""

        def encode(self, source, mask):
            return [], []

        def step(self, tokens, position, memory, state):
            logits = torch.full((len(tokens), 7), -9.0)
            logits[:, [2, 3, 4, 5, END][min(int(position[0]), 4)]] = 0
            logits[:, 6] = -2 if position[0] == 2 else -9
            return logits, state

    for beam in (1, 2, 5):
        case = Case(None, [(0, 9, 0.0)], beam=beam, terms=([(6,)],))
        assert case.run([case.ranking()], Counting())[0].lists[0][0].ids == (2, 3, 6, 5, END)


def test_a_banned_word_is_banned_in_every_spelling_but_not_inside_another():
    texts = [
        " ",
        " c",
        "c",
        "a",
        "t",
        " ca",
        "at",
        " cat",
        " cats",
        " (cat)",
        "(",
        " s",
        "t.",
        "ts",
    ]
    builder = BanBuilder(texts)
    builder.add_word("cat")
    for ids in product(range(len(texts)), repeat=4):
        steps = ["".join(texts[token] for token in ids[:count]) for count in range(1, 5)]
        spelt = any("cat" in step.translate(dict.fromkeys(b"().", " ")).split() for step in steps)
        assert builder.strikes(ids) == spelt, steps[-1]


def test_the_unknown_token_hides_no_ban():
    builder = BanBuilder(["", " a", "b"], unknown_id=0)
    builder.add_word("ab")
    assert builder.strikes([1, 0, 0, 2]) is True
    assert builder.strikes([1, 0, 1]) is False


@given(
    words=st.lists(
        st.text("ab 我", min_size=1, max_size=5).map(str.strip).filter(bool), max_size=6
    ),
    ids=st.lists(st.integers(0, 10), max_size=8),
)
def test_the_tables_forbid_what_would_spell_a_ban(words, ids):
    """The oracle searches the text itself, after each token."""
    texts = ["a", "b", " a", " b", "ab", " ab", "我", "我我", " ", "我a", "a a"]

    def is_banned(ids):
        text = "".join(texts[token] for token in ids)
        edges, last = boundaries(text), len(text) - len(texts[ids[-1]])
        return any(text[a:b] in words for a in edges for b in edges if b > last)

    builder = BanBuilder(texts)
    for word in words:
        builder.add_word(word)
    bans, position = builder.build(), torch.zeros(1, dtype=torch.long)
    state = bans.start(position)[None]
    for count in range(len(ids) + 1):
        found = bans.forbidden(RuleStep(None, position, (), 0, state=state))[0].tolist()
        assert found == [is_banned([*ids[:count], token]) for token in range(len(texts))], count
        state = bans.follow(state, torch.tensor(ids[count : count + 1] or [0]))
