"""One batch of sources, encoded once and searched or scored as often as needed.

Shapes: B sentences, S source tokens, D the encoder's width.
"""

import hashlib
import math
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from beamcli.errors import RunError
from beamcli.models.contract import encode, encoder_states
from beamcli.runtime.forcing import Encoded, Forcing
from beamcli.runtime.placement import PlacedModel
from beamcli.runtime.plan import Plan
from beamcli.search.methods import Raw
from beamcli.search.pools import Found, Sentences
from beamcli.search.settings import Ranking
from beamcli.search.state import Searched
from beamcli.search.strategies import Beam
from beamcli.text.sources import Source


@dataclass(frozen=True)
class Outcome:
    found: list[Found]
    expected_length: float | None
    end_steps: list[int]


class Batch:
    """`indices` are its places in `sources`. A search gives a sentence that failed an error."""

    def __init__(
        self,
        model: PlacedModel,
        sources: Sequence[Source],
        indices: list[int],
        before_step: Callable[[], None],
    ) -> None:
        self.indices = indices
        self._model, self._before_step = model, before_step
        chosen = [sources[index] for index in indices]
        self._ids = [source.ids for source in chosen]
        self._lengths = [source.length for source in chosen]
        width = max(len(source.ids) for source in chosen)
        rows = [source.ids + [model.pad_id] * (width - len(source.ids)) for source in chosen]
        ends = self._tensor([len(source.ids) for source in chosen])[:, None]
        places = torch.arange(width, device=model.device)
        mask = places < ends
        self._own_tokens = mask & (places >= ends - self._tensor(self._lengths)[:, None])
        self._memory, self._state = encode(model.module, self._tensor(rows), mask)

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
        caps = self._tensor([plan.cap(length) for length in self._lengths])
        seeds = self._tensor([_line_seed(plan.seed, ids) for ids in self._ids])
        answers = self._model.search(
            self._memory,
            self._state,
            plan.search,
            plan.strategy,
            Sentences.start(caps, self._own_tokens, seeds),
            [(ranking, self._tensor(expected)) for ranking, expected in rankings],
            self._before_step,
        )
        return [searched if all(searched.lists) else self._no_output() for searched in answers]

    def score(self, plan: Plan, targets: Sequence[list[list[int]]]) -> list[Outcome | RunError]:
        """Each source's targets, with the scores that the plan's search would give them."""
        expected = self._expected_lengths(plan)
        forcing = Forcing(
            self._model.module,
            plan.ranking.method,
            plan.search.start_id,
            Encoded(self._memory, self._state, self._own_tokens, self._tensor(expected)),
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
        states = encoder_states(self._model.module, self._memory, self._own_tokens)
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
        return [rule.factor * length for length in lengths]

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
