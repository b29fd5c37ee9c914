"""The search in fixed shapes, stepped as a CUDA graph would, equals the ordinary one."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from beamcli.engine.capture import step_in_place
from beamcli.models.contract import select_rows
from beamcli.search.driver import Run
from beamcli.search.step import Search
from beamcli.search.strategies import Siblings
from tests.search.cases import cases
from tests.search.test_diverse import diverse_cases
from tests.search.test_sampling import sampled


class EveryRow:
    def __init__(self, model, memory, state, beams):
        self.model, self.beams = model, beams
        self.memory, self.state = (
            [tensor.repeat_interleave(beams, 0) for tensor in tensors]
            for tensors in (memory, state)
        )

    def step(self, rows):
        state = select_rows(self.state, rows.owners * self.beams + rows.parents)
        logits, self.state = self.model.step(rows.tokens, rows.positions, self.memory, state)
        return logits.log_softmax(1)

    def attention(self):
        return self.model.attention(self.memory, self.state)


def fixed_search(model, memory, state, search, strategy, sentences, rankings):
    room = int(sentences.caps.max()) + len(sentences.caps) % 2 * 3
    form = Search(replace(search, fixed_shapes=True), strategy, sentences, rankings, room=room)
    run = Run(EveryRow(model, memory, state, search.beam), form)
    while not form.is_done:
        for _ in range(3):  # and so past the end
            step_in_place(run)
    return form.results()


def assert_equals_the_ordinary_search(case):
    fixed = replace(case, search_with=fixed_search)
    for in_fixed_shapes, ordinary in zip(
        fixed.run([case.ranking()]), case.run([case.ranking()]), strict=True
    ):
        assert in_fixed_shapes.end_steps == ordinary.end_steps
        for hypothesis, other in zip(in_fixed_shapes.lists[0], ordinary.lists[0], strict=True):
            assert hypothesis.score == pytest.approx(other.score, abs=1e-5)
            assert replace(hypothesis, score=0) == replace(other, score=0)


@pytest.mark.slow
@settings(max_examples=200)
@given(cases(), st.sampled_from([None, None, Siblings(0.25)]))
def test_beam_search(case, strategy):
    assert_equals_the_ordinary_search(replace(case, strategy=strategy))


@pytest.mark.slow
@given(diverse_cases())
def test_diverse_search(case):
    assert_equals_the_ordinary_search(case)


@settings(max_examples=30)
@given(cases(), st.sampled_from([{}, {"top_p": 0.8}, {"top_k": 2, "epsilon": 0.1}]))
def test_sampling(case, filters):
    assert_equals_the_ordinary_search(sampled(case, 3, **filters))
