"""The search in its C form equals the torch form, and no sentence notices another."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from beamcli.kernels.library import cpu_library
from beamcli.models.contract import start_stepper
from beamcli.pipeline.stop_texts import stop_rule
from beamcli.search.compiled import CompiledSearch, Sentence, compile_settings
from beamcli.search.driver import Run
from beamcli.search.matches import Matches
from beamcli.search.methods import METHODS
from beamcli.search.rules import NO_TOKEN, Choices, Guards, MinLength, NoRepeatNgram, NotFirst
from tests.search.cases import cases, ordinary_search
from tests.search.test_diverse import diverse, diverse_cases, schedules
from tests.search.test_steering import END, WORDS, bans_of, for_both, phrases, table_of

METHOD_NAMES = tuple(name for name in METHODS if name != "adaptive-reward")


def in_c(model, memory, state, search, strategy, sentences, rankings):
    def unpadded(ids):
        return [token for token in ids if token != NO_TOKEN]

    def sentence(row):
        terms = list(filter(None, map(unpadded, sentences.terms[row].tolist())))
        heads = sentences.heads[row].tolist()[: len(terms)]
        steering = (part[row].tolist() for part in (sentences.guards, sentences.matches))
        limits = int(sentences.caps[row]), float(expected[row])
        prefix = unpadded(sentences.prefixes[row].tolist())
        return Sentence(*limits, prefix, terms, heads, *steering, sentences.rewards[row].tolist())

    ((ranking, expected),) = rankings
    compiled = compile_settings(search, ranking, getattr(strategy, "strengths", (0,)))
    form = CompiledSearch.start(cpu_library(), compiled, map(sentence, range(len(expected))))
    run = Run(start_stepper(model, memory, state), form)
    while not form.is_done:
        run.step()
    return [searched for _, searched in form.finished()]


def assert_equals_the_torch_form(case, given=None, **changes):
    case = replace(case, parameters=(*case.parameters, ("beta", 0.0)))

    def run(search_with):
        def changed(model, memory, state, search, strategy, sentences, rankings):
            fields = {name: torch.tensor([row] * 2) for name, row in (given or {}).items()}
            search, sentences = replace(search, **changes), sentences._replace(**fields)
            return search_with(model, memory, state, search, strategy, sentences, rankings)

        return replace(case, search_with=changed).run([case.ranking()])

    for compiled, ordinary in zip(run(in_c), run(ordinary_search), strict=True):
        assert compiled.end_steps == ordinary.end_steps
        for found, expected in zip(compiled.lists[0], ordinary.lists[0], strict=True):
            assert found.score == pytest.approx(expected.score, rel=1e-5, abs=1e-5)
            assert replace(found, score=0) == replace(expected, score=0)


@settings(max_examples=200)
@given(cases(methods=METHOD_NAMES) | cases(200, ties=False, methods=METHOD_NAMES), st.booleans())
def test_beam_search(case, cut_at_cap):
    assert_equals_the_torch_form(case, cut_at_cap=cut_at_cap)


@given(diverse_cases([("hamming", None)], ties=True, methods=METHOD_NAMES), st.booleans())
def test_diverse_search(case, cut_at_cap):
    assert_equals_the_torch_form(case, cut_at_cap=cut_at_cap)


def choices_of(sequences):
    """Level by level, as `ChoiceTrie` numbers its nodes."""
    paths = sorted({(*ids, END)[:size] for ids in sequences for size in range(1, 6)})
    paths = [None, (), *sorted(paths, key=len)]
    parents = np.array([paths.index(path[:-1]) for path in paths[2:]])
    firsts = parents.searchsorted(np.arange(len(paths) + 1)) + 2
    tokens = np.array([9, 9, *(path[-1] for path in paths[2:])])
    return Choices(firsts, tokens, np.arange(np.diff(firsts).max()), size=9)


some_phrases = st.lists(phrases, min_size=1, max_size=3)
stop_texts = st.lists(st.text("acde", min_size=1, max_size=3), min_size=1, max_size=2)
hard_rules = st.lists(
    st.one_of(
        st.integers(1, 3).map(NoRepeatNgram),
        st.integers(1, 9).map(MinLength),
        WORDS.map(NotFirst),
        some_phrases.map(bans_of),
        stop_texts.map(lambda stops: stop_rule(stops, ["a", "", "c", "d", "e", "ac", "f", "g"])),
    ),
    max_size=3,
)


@st.composite
def steered_cases(draw):
    case = draw(cases(methods=METHOD_NAMES))
    caps = draw(st.lists(st.integers(4, 16), min_size=2, max_size=2))
    case = replace(
        case,
        table=table_of(draw(st.integers(0, 99)), 9),
        end_id=END,
        forbidden=draw(st.sampled_from([(), (7,)])),
        sentences=[(cap, cap, 6.0) for cap in caps],
        rules=tuple(draw(hard_rules)),
    )
    shape = draw(st.none() | st.tuples(st.integers(2, 3), st.integers(1, 3)))
    return diverse(case, *shape, draw(schedules)) if shape else case


def check_steering(case, data):
    prefixes = data.draw(for_both(st.just(()) | phrases))
    terms = data.draw(for_both(st.lists(phrases, max_size=3)))
    given = {"guards": data.draw(st.lists(st.tuples(WORDS, WORDS | st.just(NO_TOKEN)), max_size=2))}
    case = replace(case, prefixes=prefixes, terms=terms)
    if given["guards"]:
        case = replace(case, rules=(*case.rules, Guards()))
    else:
        given = {}
    if all(len(line) > 1 for line in terms) and data.draw(st.booleans()):  # two alternatives
        terms = [sorted(line, key=len, reverse=True) for line in terms]
        case, given = replace(case, terms=terms), given | {"heads": [0, 0, 2]}
    assert_equals_the_torch_form(case, given, cut_at_cap=data.draw(st.booleans()))


@settings(max_examples=60)
@given(steered_cases(), st.data())
def test_rules_prefixes_and_terms(case, data):
    check_steering(case, data)


@pytest.mark.slow
@settings(max_examples=500)
@given(steered_cases(), st.data())
def test_rules_prefixes_and_terms_in_many_more_cases(case, data):
    check_steering(case, data)


@settings(max_examples=30)
@given(steered_cases(), st.lists(phrases, min_size=1, max_size=6), st.booleans())
def test_choices(case, sequences, free_end):
    case = replace(case, rules=(*case.rules, choices_of(sequences)))
    assert_equals_the_torch_form(case, free_end=free_end)


@settings(max_examples=30)
@given(steered_cases(), some_phrases, for_both(st.lists(phrases, max_size=1)), st.floats(0.5, 9))
def test_a_translation_memory(case, translations, terms, reward):
    matches = []
    for ids in translations:
        ranks = [ids[: at + 1].count(token) for at, token in enumerate(ids)]
        matches += [(NO_TOKEN, 0)] * 3 + list(zip(ids, ranks, strict=True))
    given = {"matches": matches, "rewards": [reward * (token >= 0) for token, _ in matches]}
    case = replace(case, rules=(*case.rules, Matches()), terms=terms)
    assert_equals_the_torch_form(case, given)
