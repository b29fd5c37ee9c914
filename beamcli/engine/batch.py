"""Sources with one plan, which are encoded together and then searched or scored.

Its work is a generator. That yields a `Run` for the scheduler to step once, or None to let others
have a turn.
"""

import math
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Any, TypeVar, cast

from beamcli.engine.backend import Backend
from beamcli.engine.forcing import attended, chunks, scored
from beamcli.engine.interface import Outcome, Plan
from beamcli.errors import RunError
from beamcli.models.compiled import CompiledSources, CompiledStepper
from beamcli.models.stepping import EncoderStates, Encoding
from beamcli.results import Hypothesis
from beamcli.search.compiled import CompiledSearch, Sentence
from beamcli.search.driver import Run, agreed
from beamcli.search.matches import kept_shares
from beamcli.search.settings import RAW, Ranking, Searched
from beamcli.text.sources import Source

Value = TypeVar("Value")
Steps = Generator[Run | None, None, Value]
Report = Callable[[int, Any], None]  # a source's place, and its answer
_NO_MATCH = (
    "the search found no complete output that matches; raise --max-length or -b, or bound the "
    "lengths of the strings and lists that it may write"
)


class Batch:
    def __init__(
        self,
        backend: Backend,
        plan: Plan,
        sources: list[Source],
        encoded: list[Encoding],  # by each model
        report: Report = lambda *_: None,  # which is told each outcome as soon as that is known
    ) -> None:
        self._backend, self.plan, self.sources = backend, plan, sources
        self._encoded, self._report = encoded, report

    def answer(self) -> Steps[Sequence[Outcome | RunError]]:
        """The sources' targets with their scores, if they have any, and else their outputs."""
        plan, is_scored = self.plan, bool(self.sources[0].targets)
        if self.sources[0].shown_heads is not None:
            maps = yield from attended(plan, self.sources, cast(EncoderStates, self._encoded[0]))
            return [Outcome((), None, attention=weights) for weights in maps]
        if not is_scored and any(source.neighbours for source in self.sources):
            self.sources = yield from self._with_fitting_rewards()
        expected = yield from self._expected_lengths()
        shown = expected if plan.expected_length else [None] * len(expected)
        if is_scored:
            lists = yield from self._scored(plan, [s.targets for s in self.sources], expected)
            return [
                Outcome(targets, length)
                if all(math.isfinite(target.score) for target in targets)
                else self._no_output("gave a token of the target no probability")
                for targets, length in zip(lists, shown, strict=True)
            ]

        outcomes: dict[int, Any] = {}

        def note(place: int, found: Searched | RunError) -> None:
            outcomes[place] = found
            if isinstance(found, Searched):
                outcomes[place] = Outcome(found.lists[0], shown[place], found.end_steps)
            if plan.traced is None:
                self._report(place, outcomes[place])

        yield from self.search(plan, [(plan.ranking, expected)], note)
        if plan.traced is not None and isinstance(outcomes[0], Outcome):
            if plan.traced:
                self._traced.score_reference(plan.traced, expected)
            outcomes[0] = outcomes[0]._replace(trace=self._traced.tracer.trace)
        return [outcomes[place] for place in range(len(outcomes))]

    def search(
        self,
        plan: Plan,
        rankings: Sequence[tuple[Ranking, list[float]]],
        report: Report = lambda *_: None,
    ) -> Steps[list[Searched | RunError]]:
        """The plan's search under these rankings, each given with its expected lengths."""
        run, answers = self._start(plan, rankings), dict[int, Searched | RunError]()
        watched = [(at, s.watch) for at, s in enumerate(self.sources) if s.watch]
        watched *= plan is self.plan  # and not its draft
        while len(answers) < len(self.sources):
            yield run
            for place, watch in watched:
                if place not in answers:
                    watch(agreed(run.search.contenders(place)))
            for place, searched in run.search.finished():
                if isinstance(run.stepper, CompiledStepper):
                    run.stepper.release(place)
                if place < len(self.sources):  # a CUDA graph is padded
                    answers[place] = searched if all(searched.lists) else self._no_output()
                    report(place, answers[place])
        return [answers[place] for place in range(len(answers))]

    def mean_states(self) -> Any:
        """[sources,width], over each source's own tokens: the prompt is the same for all."""
        if isinstance(encoding := self._encoded[0], CompiledSources):
            return encoding.mean_states([source.text_span for source in self.sources])
        return self._backend.tensors.mean_states(encoding, self.sources)

    def _start(self, plan: Plan, rankings: Sequence[tuple[Ranking, list[float]]]) -> Run:
        backend, ((ranking, expected), *others) = self._backend, rankings
        settings = None if others or ranking != plan.ranking else backend.compiled(plan)
        if not (settings and backend.library):
            return (self._traced if plan is self.plan else self._in_torch(plan)).start(rankings)
        sentences = (
            Sentence(
                plan.cap(s), length, s.prefix, s.terms, s.heads, s.guards, s.matches, s.rewards
            )
            for s, length in zip(self.sources, expected, strict=True)
        )
        search = CompiledSearch.start(backend.library, settings, sentences)
        return Run(backend.stepper(self._encoded, plan), search, plan.search.lead_ids)

    @cached_property
    def _traced(self) -> Any:
        """The torch form of its own plan, which has any tracer."""
        return self._in_torch(self.plan)

    def _in_torch(self, plan: Plan) -> Any:
        from beamcli.engine.torch_search import TorchSearch

        return TorchSearch(self._backend, plan, self.sources, self._encoded)

    def _scored(
        self, plan: Plan, targets: Sequence[Sequence[list[int]]], expected: Sequence[float]
    ) -> Steps[list[list[Hypothesis]]]:
        return scored(self._backend, plan, self.sources, self._encoded, targets, expected)

    def _unranked(self, targets: Sequence[Sequence[list[int]]]) -> Steps[list[list[Hypothesis]]]:
        """For their log-probabilities alone, which need no method and no expected length."""
        return self._scored(replace(self.plan, ranking=RAW), targets, [0.0] * len(targets))

    def _with_fitting_rewards(self) -> Steps[list[Source]]:
        """The memory's, less those for words that translate what only a match's source says."""
        neighbours = [neighbour for source in self.sources for neighbour in source.neighbours]
        room = len(self.sources) * max(len(source.ids) for source in self.sources)
        there = list[Hypothesis]()
        for chunk in chunks([len(neighbour.ids) for neighbour in neighbours], room):
            encoded = self._backend.encode(neighbours[chunk])
            batch = Batch(self._backend, self.plan, neighbours[chunk], encoded)
            there += chain(*(yield from batch._unranked([n.targets for n in batch.sources])))
        targets = [[n.targets[0] for n in source.neighbours] for source in self.sources]
        here, stored, sources = (yield from self._unranked(targets)), iter(there), []
        for source, translations in zip(self.sources, here, strict=True):
            kept: dict[int, float] = {}
            for found in translations:  # the best match that has a token decides on it
                logprobs = found.token_logprobs, next(stored).token_logprobs
                kept = kept_shares(found.ids, *logprobs) | kept
            places = zip(source.matches, source.rewards, strict=True)
            rewards = tuple(reward * kept.get(token, 1) for (token, _), reward in places)
            sources.append(replace(source, rewards=rewards))
        return sources

    def _expected_lengths(self) -> Steps[list[float]]:
        plan, zeros = self.plan, [0.0] * len(self.sources)
        if plan.expected_length is None:
            return zeros
        origin, factor = plan.expected_length
        lengths: Sequence[float] = [source.length for source in self.sources]
        if origin == "predictor":
            ratios = self._backend.predict_ratios(self.mean_states())
            lengths = [ratio * length for ratio, length in zip(ratios, lengths, strict=True)]
        elif origin == "draft":
            lengths = list(map(_draft_length, (yield from self.search(plan.draft, [(RAW, zeros)]))))
        return [
            factor * length if source.expected_length is None else float(source.expected_length)
            for source, length in zip(self.sources, lengths, strict=True)
        ]

    def _no_output(self, cause: str = "gave no output a probability") -> RunError:
        if self.plan.search.grammar:
            return RunError(_NO_MATCH)
        if self.plan.options.choices and len(self.plan.search.rules) > 1:
            return RunError("the bans, --min-length or other rules leave none of the choices")
        wide = self._backend.capabilities.dtype == "float32"
        advice = "check its weights" if wide else "try --dtype float32"
        advice += ", and your method or rule" if self.plan.has_plugins else ""
        return RunError(f"the model returned NaN or {cause}; {advice}")


def _draft_length(draft: Searched | RunError) -> int:
    """A draft that ran to the cap says nothing about the right length."""
    if isinstance(draft, RunError) or not draft.lists[0][0].finished:
        return 0
    return draft.lists[0][0].length
