"""Small searches of a table model, and a Hypothesis strategy that draws them."""

import math
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import get_args

import pytest
import torch
from hypothesis import strategies as st
from torch.nn.functional import pad

from beamcli.models.contract import start_stepper
from beamcli.options import StopRule
from beamcli.search.methods import METHODS
from beamcli.search.settings import Ranking, SearchSettings
from beamcli.search.state import Sentences
from beamcli.search.step import beam_search
from beamcli.search.strategies import Beam
from tests import oracle
from tests.toy_models import TableModel


def sentences_of(caps, text_mask, seeds, *given):
    """`given` are the fields from the prefixes on. Any that is missing is empty."""
    empty = {"terms": (0, 0), "guards": (0, 2), "copies": (0, 2), "matches": (0, 2)}
    fields = {
        name: torch.zeros(len(caps), *empty.get(name, (0,))).long() if tensor is None else tensor
        for name, tensor in zip_longest(Sentences._fields[4:], given)
    }
    if (count := fields["terms"].size(1)) > fields["heads"].size(1):
        fields["heads"] = torch.arange(count).repeat(len(caps), 1)
    return Sentences.start(caps, text_mask, seeds, *fields.values())


def ordinary_search(model, memory, state, *arguments):
    return beam_search(start_stepper(model, memory, state), *arguments)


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
    strategy: object = None
    groups: int = 1
    seed: int = 0
    rules: tuple = ()
    prefixes: tuple = ()  # for each sentence, as are the
    terms: tuple = ()
    search_with: object = ordinary_search

    def ranking(self):
        kind = METHODS[self.method]
        method = kind(**{k: v for k, v in self.parameters if k in kind.parameters()})
        expected = torch.tensor([expected for _, _, expected in self.sentences])
        return Ranking(method=method, stop=self.stop, n_best=self.n_best), expected

    def run(self, rankings, model=None):
        sources, caps, _ = map(torch.tensor, zip(*self.sentences, strict=True))
        model = model or TableModel(self.table)
        mask = torch.ones(len(sources), 3, dtype=torch.bool)
        encoded = model.encode(pad(sources[:, None], (0, 2)), mask)
        search = SearchSettings(
            beam=self.beam,
            groups=self.groups,
            prune=self.prune,
            start_id=0,
            end_id=self.end_id,
            forbidden_ids=self.forbidden,
            rules=self.rules,
        )
        sentences = sentences_of(caps, mask, sources + 1000 * self.seed, *self.required())
        return self.search_with(
            model, *encoded, search, self.strategy or Beam(), sentences, rankings
        )

    def required(self):
        def padded(ids):
            return [*ids, -1, -1, -1][:3]

        prefixes = [padded(ids) for ids in self.prefixes]
        terms = [
            [padded(ids) for ids in [*line_terms, (), (), ()][:3]] for line_terms in self.terms
        ]
        return (torch.tensor(rows) if rows else None for rows in (prefixes, terms))

    def search(self, **changes):
        case = replace(self, **changes)
        return [searched.lists[0] for searched in case.run([case.ranking()])]

    def after(self, source):
        return oracle.model_after(TableModel(self.table), [source, 0, 0], start_id=0)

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
    assert [tuple(hypothesis.ids) for hypothesis in found] == [entry.ids for entry in entries]
    scores = [entry.score for entry in entries]
    assert [hypothesis.score for hypothesis in found] == pytest.approx(scores, rel=1e-5, abs=1e-5)
    assert [hypothesis.logprob for hypothesis in found] == pytest.approx(
        [entry.logprob for entry in entries]
    )
