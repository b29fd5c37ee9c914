"""The step loop: one search over a batch, on whichever device the model is.

Each group of a sentence's beams is settled, ranked and stopped as if it were a sentence of its
own. Only the strategy and the model see a sentence's groups together.

Shapes: B sentences still being searched, G groups, K beams of a group, N rows that the model
runs, V vocabulary.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count

import torch
from torch import Tensor

from beamcli.models.contract import Stepper
from beamcli.results import END_STEPS
from beamcli.search.candidates import Candidates
from beamcli.search.layout import Layout
from beamcli.search.pools import Beams, Found, Sentences, Step
from beamcli.search.ranker import Ranker
from beamcli.search.settings import Ranking, SearchSettings
from beamcli.search.strategies import Frontier, Strategy


@dataclass(frozen=True)
class Searched:
    """One sentence's search."""

    lists: list[list[Found]]  # one per ranking, winner first; empty if the model returned NaN
    end_steps: list[int]  # the steps at which its first three hypotheses finished


def beam_search(
    stepper: Stepper,
    settings: SearchSettings,
    strategy: Strategy,
    sentences: Sentences,
    rankings: Sequence[tuple[Ranking, Tensor]],
    before_step: Callable[[], None] = lambda: None,
) -> list[Searched]:
    """Search once for all rankings, each given with its expected lengths [B].

    In a search of one group, each ranking gets the winners that it would get alone. `before_step`
    may raise to abandon the search.
    """
    batch, device, groups = len(sentences.rows), sentences.rows.device, settings.groups
    sentences = sentences.by_group(groups)
    rankers = [Ranker(rule, settings, sentences.caps, lengths) for rule, lengths in rankings]
    live = Beams.empty(batch * groups, device)
    layout = Layout.start(batch, groups, settings.start_id, device)
    failed = torch.zeros(batch, dtype=torch.bool, device=device)
    best_finished = torch.full((batch * groups,), -math.inf, device=device)  # by S, for pruning
    finished_by_step = []
    forbidden = torch.tensor(settings.forbidden_ids, dtype=torch.long, device=device)

    for length in count(1):
        before_step()
        originals = sentences.rows[::groups] // groups  # [B], in the whole batch
        owners = layout.owners()  # [N]
        logits = stepper.step(layout.tokens, layout.parents, layout.rows, length - 1)
        logprobs = logits.log_softmax(1, dtype=torch.float32)  # [N,V]
        # One NaN or infinite logit spreads over its whole row.
        failed[originals[owners[logprobs[:, 0].isnan()]]] = True
        logprobs.index_fill_(1, forbidden, -math.inf)
        _force_end(logprobs, sentences.caps[owners * groups] == length, settings.end_id)
        frontier = Frontier(
            settings, sentences, live, logprobs, layout.row_of(), best_finished[sentences.rows]
        )
        candidates = strategy.choose(frontier)
        del logits, logprobs, frontier  # free the largest tensors before the next step's are made

        step = _settle(settings, sentences, live, candidates, partial(layout.attention, stepper))
        ended_totals = step.top.totals.where(step.ends, -math.inf).amax(1)
        best_finished.scatter_reduce_(0, sentences.rows, ended_totals, "amax")
        finished_by_step.append(torch.zeros_like(failed, dtype=torch.long))
        finished_by_step[-1][originals] = step.ends.reshape(len(originals), -1).sum(1)

        complete = torch.stack([ranker.observe(step) for ranker in rankers]).all(0)
        going = (~(complete.view(-1, groups).all(1) | failed[originals])).nonzero()[:, 0]
        if len(going) == 0:
            break
        survivors = step.survivors.without(complete[:, None])
        live = live.extend(survivors)
        if len(going) < len(originals):
            stepper.keep(going)
            kept = (going[:, None] * groups + torch.arange(groups, device=device)).flatten()
            for ranker in rankers:
                ranker.keep(kept)
            sentences, live, survivors = sentences.keep(kept), live.keep(kept), survivors.keep(kept)
            layout = layout.follow(survivors, layout.places[kept])
        else:
            layout = layout.follow(survivors, layout.places)

    lists = zip(*(ranker.lists() for ranker in rankers), strict=True)
    return [
        Searched([[] if bad else found for found in own], steps)
        for bad, own, steps in zip(
            failed.tolist(), lists, _end_steps(finished_by_step), strict=True
        )
    ]


def _force_end(logprobs: Tensor, at_cap: Tensor, end_id: int) -> None:
    """Leave the rows at their cap [N] only the end token, at its real probability."""
    capped = at_cap.nonzero()[:, 0]
    if len(capped):
        logprobs[capped, :end_id] = -math.inf
        logprobs[capped, end_id + 1 :] = -math.inf


def _settle(
    settings: SearchSettings,
    sentences: Sentences,
    live: Beams,
    candidates: Candidates,
    attention: Callable[[], Tensor],
) -> Step:
    """An end token among a group's top K candidates finishes, and the best K others survive."""
    size = settings.group_size
    ends = (candidates.tokens == settings.end_id) & candidates.totals.isfinite()
    top = candidates.first(size)
    ending = ends[:, :size].any(1).nonzero()[:, 0]
    survivors = candidates.without(ends).packed()
    width = int(survivors.totals.isfinite().sum(1).max().clamp(1, size))  # the fullest group's
    return Step(
        length=live.length + 1,
        groups=settings.groups,
        sentences=sentences,
        top=top,
        ends=ends[:, :size],
        ending=ending,
        ended=live.keep(ending).extend(top.keep(ending)),
        survivors=survivors.first(width),
        attention=attention,
    )


def _end_steps(finished_by_step: list[Tensor]) -> list[list[int]]:
    so_far = torch.stack(finished_by_step, 1).cumsum(1)  # [B,steps]
    ranks = torch.arange(1, END_STEPS + 1, device=so_far.device)
    steps = (so_far[:, None] < ranks[:, None]).sum(2) + 1  # [B,3]
    return [[step for step in own if step <= so_far.size(1)] for own in steps.tolist()]
