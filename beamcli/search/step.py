"""The search in its torch form, over sentences that start together.

Dead beams and finished sentences leave at once, unless the shapes are fixed. Then a step never
consults the host, and so can be a CUDA graph.

Each group of a sentence's beams is settled, ranked and stopped as if it were a sentence of its
own. Only the strategy and the model see a sentence's groups together.

Shapes: B sentences still being searched, G groups, K beams of a group, N rows that the model
runs, V vocabulary.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from beamcli.kernels.arrays import as_tensor
from beamcli.models.stepping import Numbers, Rows, Stepper
from beamcli.results import END_STEPS, Hypothesis
from beamcli.search.candidates import Candidates
from beamcli.search.driver import Run
from beamcli.search.layout import Layout
from beamcli.search.ranker import Ranker
from beamcli.search.settings import Ranking, Searched, SearchSettings
from beamcli.search.state import Beams, Places, Sentences, Step
from beamcli.search.steering import Steering
from beamcli.search.strategies import Frontier, Strategy
from beamcli.search.tracer import Tracer

Rankings = Sequence[tuple[Ranking, Tensor]]  # each with its expected lengths [B]


class Search:
    """In a search of one group, each ranking gets the winners that it would get alone."""

    def __init__(
        self,
        settings: SearchSettings,
        strategy: Strategy,
        sentences: Sentences,
        rankings: Rankings,
        tracer: Tracer | None = None,  # for one sentence and one ranking
        room: int | None = None,  # for an output's tokens, if that is more than the longest cap
    ) -> None:
        batch, device = len(sentences.rows), sentences.rows.device
        width = settings.group_size if settings.fixed_shapes else 1
        self._settings, self._strategy, room = settings, strategy, room or int(sentences.caps.max())
        self._layout = Layout.start(batch, settings, device)
        self._done = torch.zeros(batch, dtype=torch.bool, device=device)
        self._sentences = sentences.by_group(settings.groups)
        self._live = Beams.start(batch * settings.groups, width, room, device)
        self._tracer, watch = tracer, tracer.scored if tracer else None
        self._rankers = [
            Ranker(*pair, settings, self._sentences, self._live, watch) for pair in rankings
        ]
        self._steering = Steering(settings, self._sentences, self._live)
        self.position = sentences.rows.new_zeros(1)  # the number of tokens that each beam has
        # These keep a row for each sentence, or group, of the whole batch.
        self._failed = torch.zeros(batch, dtype=torch.bool, device=device)
        self._best_finished = torch.full_like(self._sentences.caps, -math.inf)  # by S, for pruning
        self._finished_by_step = sentences.rows.new_zeros(batch, room)

    @property
    def is_done(self) -> bool:
        return bool(self._done.all())

    def rows(self) -> Rows:
        owners = self._sentences.rows[:: self._settings.groups] // self._settings.groups
        return self._layout.as_rows(owners, self.position + len(self._settings.lead_ids))

    def advance(self, logprobs: Numbers, attention: Callable[[], Tensor]) -> None:
        survivors, done = self._step(as_tensor(logprobs), self._layout, attention)
        if self._settings.fixed_shapes:
            self._layout, self._done = self._layout.follow_in_full(survivors), self._done | done
            return
        going, places, groups = (~done).nonzero()[:, 0], self._layout.places, self._settings.groups
        self._done = done
        if not len(going):
            return
        if len(going) < len(done):
            kept = (going[:, None] * groups + torch.arange(groups, device=done.device)).flatten()
            self._keep(kept)
            survivors, places = survivors.keep(kept), places[kept]
        self._layout = self._layout.follow(survivors, places)

    def finished(self) -> Iterator[tuple[int, Searched]]:
        return enumerate(self.results() if self.is_done else ())

    def contenders(self, place: int) -> list[list[int]]:
        is_own = self._sentences.rows // self._settings.groups == place
        live = self._live.ids[is_own[:, None] & self._live.totals.isfinite(), : int(self.position)]
        return live.tolist() + [ids for r in self._rankers for ids in r.finished_ids(place)]

    def _step(
        self, logprobs: Tensor, layout: Layout, attention: Callable[[], Tensor]
    ) -> tuple[Candidates, Tensor]:
        """Take the model's step [N,V]. -> the new beams [BG,K], and who is done [B]

        A sentence that is done has no beams, so further steps change nothing for it.
        """
        groups, sentences, row_of = self._settings.groups, self._sentences, layout.row_of()
        rows: Places = slice(None) if self._settings.fixed_shapes else sentences.rows
        originals = rows if isinstance(rows, slice) else rows[::groups] // groups  # [B]
        batch = len(sentences.rows) // groups
        logits = logprobs if self._settings.reads_logits else None
        logprobs = logprobs if logits is None else logits.log_softmax(1)
        # One NaN or infinite logit spreads over its whole row.
        broken = logprobs[:, 0].isnan()[row_of] & self._live.totals.isfinite()
        self._failed[originals] |= broken.view(batch, -1).any(1)
        best_finished = self._best_finished[rows]
        scores, held_back = self._steering.restrict(
            logprobs, logits, sentences, self._live, row_of, self.position
        )
        if self._settings.margin is not None:
            best = self._best_finished.view(-1, groups)[originals].amax(1)
            self._steering.keep_to_margin(scores, self._live, row_of, self.position, best)

        frontier = Frontier(
            self._settings,
            self.position,
            sentences,
            self._live,
            scores,
            logprobs,
            row_of,
            best_finished,
            self._steering.terms,
            self._tracer.offered if self._tracer else None,
        )
        candidates = self._strategy.choose(frontier)
        step = self._settle(candidates, rows, lambda: attention()[row_of], held_back)
        ended_totals = step.top.totals.where(step.ends, -math.inf).amax(1)
        self._best_finished[rows] = best_finished.maximum(ended_totals)
        finished = step.ends.reshape(batch, -1).sum(1, keepdim=True)
        self._finished_by_step[originals] = self._finished_by_step[originals].index_add_(
            1, self.position, finished
        )

        complete = torch.stack([ranker.observe(step) for ranker in self._rankers]).all(0)
        complete = complete.view(-1, groups) | self._failed[originals, None]
        if self._tracer:
            is_lone = self._settings.group_size == 1
            self._tracer.settled(step, is_lone, self._rankers[0].decided, complete[0])
        survivors = step.survivors.without(complete.view(-1, 1))
        self._live = self._live.extend(survivors, self.position)
        self._steering.follow(survivors)
        self.position = (self.position + 1).clamp(max=self._live.ids.size(2) - 1)
        return survivors, complete.all(1)

    def _keep(self, groups: Tensor) -> None:
        """Go on with these of the BG groups alone."""
        self._sentences, self._live = self._sentences.keep(groups), self._live.keep(groups)
        self._steering.keep(groups)
        for ranker in self._rankers:
            ranker.keep(groups)

    def results(self) -> list[Searched]:
        so_far = self._finished_by_step.cumsum(1)
        ranks = torch.arange(1, END_STEPS + 1, device=so_far.device)
        end_steps = ((so_far[:, None] < ranks[:, None]).sum(2) + 1).tolist()  # [B,3]
        lists = zip(*(ranker.lists() for ranker in self._rankers), strict=True)
        return [
            Searched(
                [[] if failed else list(map(self._unadjusted, found)) for found in by_ranking],
                [step for step in steps if step <= so_far.size(1)],
            )
            for failed, by_ranking, steps in zip(
                self._failed.tolist(), lists, end_steps, strict=True
            )
        ]

    def _unadjusted(self, found: Hypothesis) -> Hypothesis:
        """A total counts what soft rules did to it, and `logprob` must not."""
        if self._settings.has_soft_rules:
            return replace(found, logprob=math.fsum(found.token_logprobs))
        return found

    def _settle(
        self,
        candidates: Candidates,
        rows: Places,
        attention: Callable[[], Tensor],
        held_back: Tensor | None,
    ) -> Step:
        """An end token among a group's top K candidates finishes, and the best K others survive."""
        size = self._settings.group_size
        ends = self._steering.ends(candidates, self._sentences, self.position)
        top, survivors = candidates.first(size), candidates.without(ends).packed()
        if self._settings.fixed_shapes:
            ending, width = rows, size
        else:
            # The groups of a sentence are compared for repeated texts, so they come together.
            together = self._settings.groups if self._settings.spelling else 1
            any_ends = ends[:, :size].reshape(-1, together * top.totals.size(1)).any(1)
            ending = any_ends.repeat_interleave(together).nonzero()[:, 0]
            width = int(survivors.totals.isfinite().sum(1).max().clamp(1, size))  # of the fullest
        return Step(
            length=(self.position + 1).float(),
            groups=self._settings.groups,
            sentences=self._sentences,
            top=top,
            ends=ends[:, :size],
            rows=rows,
            ending=ending,
            ended=self._live.keep(ending).extend(top.keep(ending), self.position),
            survivors=survivors.first(width),
            attention=attention,
            held_back=held_back,
        )


def beam_search(
    stepper: Stepper,
    settings: SearchSettings,
    strategy: Strategy,
    sentences: Sentences,
    rankings: Rankings,
) -> list[Searched]:
    """A whole search in one call, outside the scheduler."""
    search = Search(settings, strategy, sentences, rankings)
    run = Run(stepper, search, settings.lead_ids)
    while not search.is_done:
        run.step()
    return search.results()
