"""One batch of sources, encoded once and then searched or scored.

Shapes: B sentences, S source tokens, D the encoder's width.
"""

import hashlib
import math
import secrets
from collections.abc import Callable, Iterable, Sequence, Sized
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from beamcli.engine.backend import Backend
from beamcli.engine.batching import bucket_above
from beamcli.engine.encodings import EncodedSources
from beamcli.engine.forcing import Forcing, chunks
from beamcli.engine.interface import Outcome, Plan
from beamcli.errors import RunError
from beamcli.models import contract
from beamcli.options import DecodeOptions
from beamcli.results import Hypothesis
from beamcli.search.loop import beam_search
from beamcli.search.matches import kept_shares
from beamcli.search.methods import Raw
from beamcli.search.rules import NO_TOKEN
from beamcli.search.settings import Ranking
from beamcli.search.state import Sentences
from beamcli.search.step import Searched
from beamcli.search.tracer import Following, Tracer
from beamcli.text.sources import Source

_RAW = Ranking(method=Raw(), stop="exact")


class Batch:
    def __init__(
        self, backend: Backend, plan: Plan, sources: list[Source], before_step: Callable[[], None]
    ) -> None:
        self._backend, self.plan, self._before_step = backend, plan, before_step
        self.sources, self._lengths = sources, [source.length for source in sources]
        width = max(len(source.ids) for source in sources)
        rows = [source.ids + [backend.pad_id] * (width - len(source.ids)) for source in sources]
        ends = self._tensor([len(source.ids) for source in sources])[:, None]
        places = torch.arange(width, device=backend.device)
        mask = places < ends
        ends = ends - self._tensor([source.tail for source in sources])[:, None]
        self._text_mask = (places < ends) & (places >= ends - self._tensor(self._lengths)[:, None])
        ids = self._tensor(rows)
        self._prompts = ids.where(mask, NO_TOKEN) if plan.context_limit else ids[:, :0]
        self._encoded = backend.encode(ids, mask, [source.media for source in sources])

    def answer(self) -> list[Outcome | RunError]:
        """The sources' targets with their scores, if they have any, and else their outputs."""
        plan, expected = self.plan, self._expected_lengths()
        shown = expected if plan.expected_length else [None] * len(expected)
        if not self.sources[0].targets:
            tracer = None if plan.traced is None else Tracer(plan.traced, plan.ranking.stop)
            answers = zip(self.search(plan, [(plan.ranking, expected)], tracer), shown, strict=True)
            if tracer and plan.traced:
                self._score_reference(plan.traced, expected, tracer)
            return [
                found
                if isinstance(found, RunError)
                else Outcome(
                    found.lists[0], length, found.end_steps, tracer.trace if tracer else None
                )
                for found, length in answers
            ]
        lists = self._forced(plan, [source.targets for source in self.sources], expected)
        return [
            Outcome(targets, length)
            if all(math.isfinite(target.score) for target in targets)
            else self._no_output("gave a token of the target no probability")
            for targets, length in zip(lists, shown, strict=True)
        ]

    def search(
        self,
        plan: Plan,
        rankings: Sequence[tuple[Ranking, list[float]]],
        tracer: Tracer | None = None,
    ) -> list[Searched | RunError]:
        """The plan's search under these rankings, each given with its expected lengths."""
        answers = self._backend.search(
            self._encoded,
            plan,
            self._sentences(plan),
            [(ranking, self._tensor(expected)) for ranking, expected in rankings],
            self._before_step,
            tracer,
        )
        return [searched if all(searched.lists) else self._no_output() for searched in answers]

    def mean_states(self) -> Tensor:
        """[B,D], over each source's own tokens: the prompt is the same for all."""
        encoding, mask = self._encoded[0], self._text_mask
        assert isinstance(encoding, EncodedSources)
        states = contract.encoder_states(encoding.model, encoding.memory, mask)
        return states.where(mask[:, :, None], 0).sum(1) / mask[:, :, None].sum(1)

    def _forced(
        self, plan: Plan, targets: Sequence[Sequence[list[int]]], expected: Sequence[float]
    ) -> list[list[Hypothesis]]:
        lengths = self._tensor(expected)
        forcing = Forcing(self._backend, plan, self._encoded, self._text_mask, lengths)
        return forcing.score(targets, self._before_step)

    def _unranked(self, targets: Sequence[Sequence[list[int]]]) -> list[list[Hypothesis]]:
        """For their log-probabilities alone, which need no method and no expected length."""
        return self._forced(replace(self.plan, ranking=_RAW), targets, [0.0] * len(targets))

    @cached_property
    def _rewards(self) -> list[Sequence[float]]:
        """The memory's, less those for words that translate what only a match's source says."""
        neighbours = [neighbour for source in self.sources for neighbour in source.neighbours]
        if not neighbours:
            return [source.rewards for source in self.sources]
        there = list[Hypothesis]()
        for chunk in chunks([len(n.ids) for n in neighbours], self._text_mask.numel()):
            batch = Batch(self._backend, self.plan, neighbours[chunk], self._before_step)
            there += chain(*batch._unranked([neighbour.targets for neighbour in batch.sources]))
        here = self._unranked([[n.targets[0] for n in s.neighbours] for s in self.sources])
        stored, rewards = iter(there), list[Sequence[float]]()
        for source, translations in zip(self.sources, here, strict=True):
            kept: dict[int, float] = {}
            for found in translations:  # the best match that has a token decides on it
                logprobs = found.token_logprobs, next(stored).token_logprobs
                kept = kept_shares(found.ids, *logprobs) | kept
            places = zip(source.matches, source.rewards, strict=True)
            rewards.append([reward * kept.get(token, 1) for (token, _), reward in places])
        return rewards

    def _sentences(self, plan: Plan) -> Sentences:
        caps = self._tensor([plan.cap(source) for source in self.sources])
        seeds = self._tensor([_line_seed(plan.options.seed, source.ids) for source in self.sources])
        return Sentences.start(caps, self._text_mask, seeds, *self._required())

    def _score_reference(self, ids: tuple[int, ...], expected: list[float], tracer: Tracer) -> None:
        """Under the rules and the method, but free of the beam, its thresholds and its cap."""
        plan, sentences = self.plan, self._sentences(self.plan)
        settings = replace(plan.search, beam=2, groups=1, prune=None, margin=None, spelling=None)
        ranking = replace(plan.ranking, n_best=1, stop="never")
        (searched,) = beam_search(
            self._backend.start_stepper(self._encoded, plan),
            settings,
            Following(ids),
            sentences._replace(caps=sentences.caps.clamp(min=len(ids))),
            [(ranking, self._tensor(expected))],
            self._before_step,
        )
        for found in searched.lists[0]:
            tracer.trace.reference_logprob, tracer.trace.reference_score = (
                found.logprob,
                found.score,
            )
            if ranking.method.needs_a_beam:  # its rewards are those of the real search's steps
                rewards = tracer.bonuses[: found.length][-1]
                tracer.trace.reference_score = found.logprob + rewards

    def _expected_lengths(self) -> list[float]:
        plan, zeros = self.plan, [0.0] * len(self._lengths)
        if plan.expected_length is None:
            return zeros
        origin, factor = plan.expected_length
        lengths: Sequence[float] = self._lengths
        if origin == "predictor":
            assert self._backend.predictor is not None
            ratios = self._backend.predictor(self.mean_states())
            lengths = (ratios * self._tensor(self._lengths)).tolist()
        elif origin == "draft":
            limits = {name: getattr(plan.options, name) for name in ("min_length", "max_length")}
            search = replace(plan.search, beam=1, groups=1)
            greedy = replace(plan, options=DecodeOptions(**limits), search=search)
            drafts = self.search(greedy, [(_RAW, zeros)])
            lengths = [_draft_length(draft) for draft in drafts]
        return [
            factor * length if source.expected_length is None else float(source.expected_length)
            for source, length in zip(self.sources, lengths, strict=True)
        ]

    def _required(self) -> tuple[Tensor, ...]:
        """The fields of `Sentences` from the prefixes on, in few sizes for the graphs."""

        def size(lists: Iterable[Sized]) -> int:
            longest = max(map(len, lists), default=0)
            return longest and bucket_above(longest)

        def padded(ids: Sequence[int], width: int) -> list[int]:
            return [*ids] + [NO_TOKEN] * (width - len(ids))

        def table(lists: list[Any], width: int) -> Tensor:
            count = size(lists)
            rows = [
                [padded(ids, width) for ids in row + ((),) * (count - len(row))] for row in lists
            ]
            return self._tensor(rows).long().view(len(rows), count, width)

        prefixes, terms = [s.prefix for s in self.sources], [s.terms for s in self.sources]
        width, count = size(prefixes), size(terms)
        matches = table([source.matches for source in self.sources], 2)
        rewards = [[*row] + [0] * (matches.size(1) - len(row)) for row in self._rewards]
        heads = [[*source.heads, *range(len(source.heads), count)] for source in self.sources]
        return (
            self._tensor([padded(ids, width) for ids in prefixes]).long(),
            table(terms, size(chain(*terms))),
            table([source.guards for source in self.sources], 2),
            self._tensor(heads).long(),
            self._prompts,
            table([source.copies for source in self.sources], 2),
            matches,
            self._tensor(rewards).float(),
        )

    def _tensor(self, values: Sequence[object]) -> Tensor:
        return torch.tensor(values, device=self._backend.device)

    def _no_output(self, cause: str = "gave no output a probability") -> RunError:
        if self.plan.options.choices and len(self.plan.search.rules) > 1:
            return RunError("the bans, --min-length or other rules leave none of the choices")
        wide = self._backend.dtype == torch.float32
        advice = "check its weights" if wide else "try --dtype float32"
        advice += ", and your method or rule" if self.plan.has_plugins else ""
        return RunError(f"the model returned NaN or {cause}; {advice}")


def _line_seed(seed: int | None, ids: list[int]) -> int:
    """From the line's content and not its place, so that other lines change nothing."""
    if seed is None:
        return secrets.randbits(63)
    digest = hashlib.sha256(f"{seed} {ids}".encode()).digest()
    return int.from_bytes(digest[:8], signed=True)


def _draft_length(draft: Searched | RunError) -> int:
    """A draft that ran to the cap says nothing about the right length."""
    if isinstance(draft, RunError) or not draft.lists[0][0].finished:
        return 0
    return draft.lists[0][0].length
