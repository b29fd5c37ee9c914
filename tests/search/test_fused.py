"""The search in C equals the ordinary one."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import beamcli
from beamcli.kernels.cpu import cpu_kernels
from beamcli.models.contract import select_rows
from beamcli.search.fused import fused_search, is_plain
from beamcli.search.methods import METHODS
from tests.search.cases import cases, ordinary_search


def in_c(model, memory, state, search, strategy, sentences, rankings):
    assert is_plain(search, strategy, rankings)

    def step_rows(tokens, parents, owners, position):
        nonlocal state
        arguments = select_rows(memory, owners), select_rows(state, parents)
        logits, state = model.step(tokens.clone(), torch.full_like(tokens, position), *arguments)
        return logits.log_softmax(1)

    return fused_search(step_rows, cpu_kernels(), search, sentences, rankings)


METHOD_NAMES = tuple(name for name in METHODS if name != "adaptive-reward")


@settings(max_examples=250)
@given(cases(methods=METHOD_NAMES) | cases(200, ties=False, methods=METHOD_NAMES), st.booleans())
def test_it_equals_the_ordinary_search(case, cut_at_cap):
    case = replace(case, parameters=(*case.parameters, ("beta", 0.0)))

    def run(search_with):
        def cutting(model, memory, state, search, *rest):
            return search_with(model, memory, state, replace(search, cut_at_cap=cut_at_cap), *rest)

        return replace(case, search_with=cutting).run([case.ranking()])

    for fused, ordinary in zip(run(in_c), run(ordinary_search), strict=True):
        assert fused.end_steps == ordinary.end_steps
        for found, expected in zip(fused.lists[0], ordinary.lists[0], strict=True):
            assert found.score == pytest.approx(expected.score, rel=1e-6)
            assert replace(found, score=0) == replace(expected, score=0)


def test_a_token_without_an_embedding_is_an_error_in_any_step(transformer):
    backend = beamcli.load(transformer, device="cpu").pipeline.scheduler.backend
    source, row = torch.tensor([[3, 1]]), torch.tensor([0])
    with backend.running():
        stepper = backend.encode(source, source > 0, ())[0].stepper(normalise=True)
        stepper.step_rows(row, row, row, 0)
        with pytest.raises(beamcli.RunError, match="beyond the model's embeddings"):
            stepper.step_rows(row + 10**9, row, row, 1)
