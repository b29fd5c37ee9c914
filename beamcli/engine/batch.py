"""One batch of sources, encoded once and searched or scored as often as needed.

Shapes: B sentences, S source tokens, D the encoder's width.
"""

import hashlib
import math
import secrets
from collections.abc import Callable, Iterable, Sequence, Sized
from dataclasses import dataclass, replace
from itertools import chain

import torch
from torch import Tensor

from beamcli.engine.batching import Budget, bucket_above
from beamcli.engine.encoding import Encoding
from beamcli.engine.forcing import Encoded, Forcing
from beamcli.engine.placement import PlacedModel
from beamcli.errors import RunError
from beamcli.models.predictor import LengthPredictor
from beamcli.pipeline.plan import Plan
from beamcli.search.methods import Raw
from beamcli.search.settings import Ranking
from beamcli.search.state import NO_TOKEN, Found, Sentences
from beamcli.search.step import Searched
from beamcli.search.strategies import Beam
from beamcli.text.sources import Source


@dataclass(frozen=True)
class Setup:
    """What all batches of an engine share."""

    members: list[PlacedModel]  # several are an ensemble
    predictor: LengthPredictor | None
    device: torch.device
    dtype: torch.dtype
    pad_id: int
    budget: Budget


@dataclass(frozen=True)
class Outcome:
    found: list[Found]
    expected_length: float | None
    end_steps: list[int]


class Batch:
    """`indices` are its places in `sources`. A search gives a sentence that failed an error."""

    def __init__(
        self,
        model: Setup,
        sources: Sequence[Source],
        indices: list[int],
        before_step: Callable[[], None],
    ) -> None:
        self.indices = indices
        self._model, self._before_step = model, before_step
        chosen = [sources[index] for index in indices]
        self._sources = chosen
        self._lengths = [source.length for source in chosen]
        width = max(len(source.ids) for source in chosen)
        rows = [source.ids + [model.pad_id] * (width - len(source.ids)) for source in chosen]
        ends = self._tensor([len(source.ids) for source in chosen])[:, None]
        places = torch.arange(width, device=model.device)
        mask = places < ends
        self._own_tokens = mask & (places >= ends - self._tensor(self._lengths)[:, None])
        self._encoding = Encoding.of(model.members, self._tensor(rows), mask)

    def decode(self, plan: Plan) -> list[Outcome | RunError]:
        expected = self._expected_lengths(plan)
        answers = self.search(plan, [(plan.ranking, expected)])
        return [
            answer
            if isinstance(answer, RunError)
            else Outcome(
                answer.lists[0], length if plan.expected_length else None, answer.end_steps
            )
            for answer, length in zip(answers, expected, strict=True)
        ]

    def search(
        self, plan: Plan, rankings: Sequence[tuple[Ranking, list[float]]]
    ) -> list[Searched | RunError]:
        """The plan's search under these rankings, each given with its expected lengths."""
        caps = self._tensor([plan.cap(source) for source in self._sources])
        seeds = self._tensor([_line_seed(plan.seed, source.ids) for source in self._sources])
        answers = self._encoding.search(
            plan.search,
            plan.strategy,
            Sentences.start(caps, self._own_tokens, seeds, *self._required()),
            [(ranking, self._tensor(expected)) for ranking, expected in rankings],
            self._before_step,
        )
        return [searched if all(searched.lists) else self._no_output() for searched in answers]

    def score(self, plan: Plan, targets: Sequence[list[list[int]]]) -> list[Outcome | RunError]:
        """Each source's targets, with the scores that the plan's search would give them."""
        expected = self._expected_lengths(plan)
        forcing = Forcing(
            plan.ranking.method,
            [*plan.search.lead_ids, plan.search.start_id],
            Encoded(self._encoding, self._own_tokens, self._tensor(expected)),
        )
        lists = forcing.score(targets, self._model.budget, self._before_step)
        return [
            Outcome(own, length if plan.expected_length else None, [])
            if all(math.isfinite(one.score) for one in own)
            else self._no_output("gave a token of the target no probability")
            for own, length in zip(lists, expected, strict=True)
        ]

    def mean_states(self) -> Tensor:
        """[B,D], over each source's own tokens: the prompt is the same for all."""
        states = self._encoding.states(self._own_tokens)
        own = self._own_tokens[:, :, None]
        return states.where(own, 0).sum(1) / own.sum(1)

    def _expected_lengths(self, plan: Plan) -> list[float]:
        rule = plan.expected_length
        if rule is None:
            return [0.0] * len(self._lengths)
        lengths: Sequence[float] = self._lengths
        if rule.source == "predictor":
            assert self._model.predictor is not None
            ratios = self._model.predictor(self.mean_states())
            lengths = (ratios * self._tensor(self._lengths)).tolist()
        elif rule.source == "draft":
            greedy = replace(plan, search=replace(plan.search, beam=1, groups=1), strategy=Beam())
            ranking = Ranking(method=Raw(), stop="exact")
            drafts = self.search(greedy, [(ranking, [0.0] * len(self._lengths))])
            lengths = [_draft_length(draft) for draft in drafts]
        return [
            rule.factor * length
            if source.expected_length is None
            else float(source.expected_length)
            for source, length in zip(self._sources, lengths, strict=True)
        ]

    def _required(self) -> tuple[Tensor, Tensor]:
        """The prefixes [B,tokens] and terms [B,terms,tokens], in few sizes for the graphs' sake."""

        def size(lists: Iterable[Sized]) -> int:
            longest = max(map(len, lists), default=0)
            return longest and bucket_above(longest)

        def padded(ids: Sequence[int], width: int) -> list[int]:
            return [*ids] + [NO_TOKEN] * (width - len(ids))

        prefixes, terms = [s.prefix for s in self._sources], [s.terms for s in self._sources]
        width, count, term_width = size(prefixes), size(terms), size(chain(*terms))
        rows = [
            [padded(ids, term_width) for ids in own + ((),) * (count - len(own))] for own in terms
        ]
        return (
            self._tensor([padded(ids, width) for ids in prefixes]).long(),
            self._tensor(rows).long().view(len(rows), count, term_width),
        )

    def _tensor(self, values: Sequence[object]) -> Tensor:
        return torch.tensor(values, device=self._model.device)

    def _no_output(self, cause: str = "gave no output a probability") -> RunError:
        wide = self._model.dtype == torch.float32
        advice = "check its weights" if wide else "try --dtype float32"
        return RunError(f"the model returned NaN or {cause}; {advice}")


def _line_seed(seed: int | None, ids: list[int]) -> int:
    """From the line's content and not its place, so that other lines change nothing."""
    if seed is None:
        return secrets.randbits(63)
    digest = hashlib.sha256(f"{seed} {ids}".encode()).digest()
    return int.from_bytes(digest[:8], signed=True)


def _draft_length(draft: Searched | RunError) -> int:
    """A draft that ran to the cap says nothing about the right length."""
    if isinstance(draft, RunError) or draft.lists[0][0].capped:
        return 0
    return len(draft.lists[0][0].ids)
