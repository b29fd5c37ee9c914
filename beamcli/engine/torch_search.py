"""Setting up the search in its torch form, for what C lacks and for a GPU."""

import hashlib
import secrets
from collections.abc import Iterable, Sequence, Sized
from dataclasses import replace
from itertools import chain
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from beamcli.engine.backend import Backend
from beamcli.engine.batching import bucket_above
from beamcli.engine.interface import Plan
from beamcli.models import contract
from beamcli.models.steppers import padded
from beamcli.models.stepping import Encoding
from beamcli.options import DEFAULT_DIVERSITY
from beamcli.search.diverse import Diverse
from beamcli.search.driver import Run
from beamcli.search.rules import NO_TOKEN
from beamcli.search.sampling import Sampling
from beamcli.search.settings import Ranking
from beamcli.search.similarity import SimilarityStarter, Vectors
from beamcli.search.state import Sentences
from beamcli.search.step import Search, beam_search
from beamcli.search.strategies import Beam, Siblings, Strategy
from beamcli.search.trace import Spellings
from beamcli.search.tracer import SPELLINGS_AT_ONCE, Following, Tracer
from beamcli.text.sources import Source

# Each is made once, so that searches share their CUDA graphs.
_strategies = WeakKeyDictionary[Plan, Strategy]()
_embeddings = WeakKeyDictionary[Backend, Vectors]()


class TorchSearch:
    """Of one batch, under one plan."""

    def __init__(
        self, backend: Backend, plan: Plan, sources: Sequence[Source], encoded: list[Encoding]
    ) -> None:
        self._backend, self._plan, self._encoded = backend, plan, encoded
        self._sources, self._device = sources, backend.tensors.device
        caps = self._tensor([plan.cap(source) for source in sources])
        seeds = self._tensor([_line_seed(plan.options.seed, source.ids) for source in sources])
        mask = backend.tensors.text_mask(sources)
        self._sentences = Sentences.start(caps, mask, seeds, *self._required())
        self.tracer = None if plan.traced is None else Tracer(plan.traced, plan.ranking.stop)

    def start(self, rankings: Sequence[tuple[Ranking, list[float]]]) -> Run:
        """As a CUDA graph where that is possible."""
        backend, plan = self._backend, self._plan
        if plan not in _strategies:
            _strategies[plan] = self._strategy()
        ranked = [(ranking, self._tensor(expected)) for ranking, expected in rankings]
        arguments = plan.search, _strategies[plan], self._sentences, ranked
        needs_the_host = plan.has_plugins or self.tracer or plan.search.grammar
        graphs = None if needs_the_host else backend.tensors.graphs
        if graphs and (run := graphs.start(self._encoded[0], *arguments)):
            return run
        attends = any(ranking.method.coverage_weight for ranking, _ in rankings)
        stepper = backend.stepper(self._encoded, plan, attends)
        return Run(stepper, Search(*arguments, self.tracer), plan.search.lead_ids)

    def score_reference(self, reference: Spellings, expected: list[float]) -> None:
        """Under the rules and the method, but free of the beam, its thresholds and its cap."""
        plan, sentences, tracer = self._plan, self._sentences, self.tracer
        assert tracer
        ranking = replace(plan.ranking, n_best=SPELLINGS_AT_ONCE, stop="never")
        free = replace(plan.search, groups=1, prune=None, margin=None, spelling=None)
        cap, scored = int(sentences.caps[0]), []
        # The cap may end the text without an end token, so the real one is always tried.
        for limit in {cap, max(cap, len(reference.usual))}:
            (searched,) = beam_search(
                self._backend.stepper(self._encoded, replace(plan, may_estimate=False)),
                replace(free, beam=SPELLINGS_AT_ONCE),
                Following(reference),
                sentences._replace(caps=sentences.caps.clamp(min=limit)),
                [(ranking, self._tensor(expected))],
            )
            for found in searched.lists[0]:
                score = found.score
                if ranking.method.needs_a_beam:  # its rewards are those of the real search's steps
                    score = found.logprob + tracer.bonuses[: found.length][-1]
                scored.append((score, found.logprob, found.ids))
        trace, ids = tracer.trace, reference.usual
        if scored:
            trace.reference_score, trace.reference_logprob, ids = max(scored)
        tracer.settle_on(ids)

    def _strategy(self) -> Strategy:
        plan, options, backend = self._plan, self._plan.options, self._backend
        if options.strategy == "sample":
            return Sampling(options.temperature or 1, options.top_k, options.top_p, options.epsilon)
        if options.strategy == "beam":
            return Siblings(options.sibling_penalty) if options.sibling_penalty else Beam()
        vectors = None
        if plan.vectors is not None:
            vectors = Vectors(torch.from_numpy(plan.vectors).to(self._device))
        elif options.diversity == "embedding":
            if backend not in _embeddings:
                _embeddings[backend] = Vectors(contract.embeddings(backend.models[0]))
            vectors = _embeddings[backend]
        name, order = options.diversity or DEFAULT_DIVERSITY, options.diversity_order
        return Diverse(SimilarityStarter(name, order, vectors), plan.strengths)

    def _required(self) -> tuple[Tensor, ...]:
        """The fields of `Sentences` from the prefixes on, in few sizes for the graphs."""
        sources = self._sources

        def size(lists: Iterable[Sized]) -> int:
            longest = max(map(len, lists), default=0)
            return longest and bucket_above(longest)

        def filled(ids: Sequence[int], width: int) -> list[int]:
            return [*ids] + [NO_TOKEN] * (width - len(ids))

        def table(lists: list[Any], width: int) -> Tensor:
            count = size(lists)
            rows = [
                [filled(ids, width) for ids in row + ((),) * (count - len(row))] for row in lists
            ]
            return self._tensor(rows).long().view(len(rows), count, width)

        prefixes, terms = [s.prefix for s in sources], [s.terms for s in sources]
        width, count = size(prefixes), size(terms)
        matches = table([source.matches for source in sources], 2)
        rewards = [[*s.rewards] + [0] * (matches.size(1) - len(s.rewards)) for s in sources]
        heads = [[*source.heads, *range(len(source.heads), count)] for source in sources]
        prompts = [source.ids if self._plan.context_limit else [] for source in sources]
        return (
            self._tensor([filled(ids, width) for ids in prefixes]).long(),
            table(terms, size(chain(*terms))),
            table([source.guards for source in sources], 2),
            self._tensor(heads).long(),
            padded(prompts, NO_TOKEN, self._device)[0].long(),
            table([source.copies for source in sources], 2),
            matches,
            self._tensor(rewards).float(),
        )

    def _tensor(self, values: Sequence[object]) -> Tensor:
        return torch.tensor(values, device=self._device)


def _line_seed(seed: int | None, ids: list[int]) -> int:
    """From the line's content and not its place, so that other lines change nothing."""
    if seed is None:
        return secrets.randbits(63)
    digest = hashlib.sha256(f"{seed} {ids}".encode()).digest()
    return int.from_bytes(digest[:8], signed=True)
