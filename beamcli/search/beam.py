"""The step loop: one beam search over a batch, on whichever device the model is.

Shapes: B sentences still being searched, K beams, N live beams of all sentences, V vocabulary.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count

import torch
from torch import Tensor

from beamcli.models.contract import Stepper
from beamcli.results import END_STEPS
from beamcli.search.candidates import Candidates, best_candidates
from beamcli.search.pools import Beams, Found, Sentences, Step
from beamcli.search.ranker import Ranker
from beamcli.search.settings import Ranking, SearchSettings


@dataclass(frozen=True)
class Searched:
    """One sentence's search."""

    lists: list[list[Found]]  # one per ranking, winner first; empty if the model returned NaN
    end_steps: list[int]  # the steps at which its first three hypotheses finished


def beam_search(
    stepper: Stepper,
    settings: SearchSettings,
    sentences: Sentences,
    rankings: Sequence[tuple[Ranking, Tensor]],
    before_step: Callable[[], None] = lambda: None,
) -> list[Searched]:
    """Search once for all rankings, each given with its expected lengths [B].

    Each ranking gets the winners that it would get alone. `before_step` may raise to abandon the
    search.
    """
    batch, device = len(sentences.rows), sentences.rows.device
    rankers = [Ranker(rule, settings.beam, sentences.caps, lengths) for rule, lengths in rankings]
    live = Beams.empty(batch, device)
    failed = torch.zeros(batch, dtype=torch.bool, device=device)
    best_finished = torch.full((batch,), -math.inf, device=device)  # by S, for pruning
    finished_by_step = []
    forbidden = torch.tensor(settings.forbidden_ids, dtype=torch.long, device=device)
    tokens = torch.full((batch, 1), settings.start_id, device=device)
    parents = torch.zeros_like(tokens)

    for length in count(1):
        before_step()
        rows = live.totals.flatten().isfinite().nonzero()[:, 0]  # [N], among the B x K places
        owners = rows // tokens.size(1)
        logits = stepper.step(tokens, parents, rows, length - 1)
        logprobs = logits.log_softmax(1, dtype=torch.float32)  # [N,V]
        # One NaN or infinite logit spreads over its whole row.
        failed[sentences.rows[owners[logprobs[:, 0].isnan()]]] = True
        logprobs.index_fill_(1, forbidden, -math.inf)
        _force_end(logprobs, sentences.caps[owners] == length, settings.end_id)
        candidates = best_candidates(live.totals, logprobs, rows, 2 * settings.beam)
        del logits, logprobs  # the largest tensors: free them before the next step makes its own
        if settings.prune is not None:
            candidates = _pruned(candidates, best_finished[sentences.rows], settings.prune)

        step = _settle(settings, sentences, live, candidates, stepper)
        ended_totals = step.top.totals.where(step.ends, -math.inf).amax(1)
        best_finished.scatter_reduce_(0, sentences.rows, ended_totals, "amax")
        finished_by_step.append(torch.zeros_like(failed, dtype=torch.long))
        finished_by_step[-1][sentences.rows] = step.ends.sum(1)

        complete = torch.stack([ranker.observe(step) for ranker in rankers]).all(0)
        exhausted = step.survivors.totals[:, 0].isneginf()
        going = (~(complete | exhausted | failed[sentences.rows])).nonzero()[:, 0]
        if len(going) == 0:
            break
        live = live.extend(step.survivors)
        tokens, parents = step.survivors.tokens, step.survivors.parents
        if len(going) < len(tokens):
            stepper.keep(going)
            for ranker in rankers:
                ranker.keep(going)
            sentences, live = sentences.keep(going), live.keep(going)
            tokens, parents = tokens[going], parents[going]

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


def _pruned(candidates: Candidates, best_finished: Tensor, threshold: float) -> Candidates:
    floor = candidates.totals[:, 0].maximum(best_finished) - threshold
    too_low = candidates.totals < floor[:, None]
    return candidates._replace(totals=candidates.totals.masked_fill(too_low, -math.inf))


def _settle(
    settings: SearchSettings,
    sentences: Sentences,
    live: Beams,
    candidates: Candidates,
    stepper: Stepper,
) -> Step:
    """An end token among the top b candidates finishes, and the best b others survive."""
    ends = (candidates.tokens == settings.end_id) & candidates.totals.isfinite()
    top = Candidates(*(tensor[:, : settings.beam] for tensor in candidates))
    ending = ends[:, : settings.beam].any(1).nonzero()[:, 0]
    return Step(
        length=live.ids.size(2) + 1,
        sentences=sentences,
        top=top,
        ends=ends[:, : settings.beam],
        ending=ending,
        ended=live.keep(ending).extend(Candidates(*(tensor[ending] for tensor in top))),
        survivors=_survivors(candidates, ends, settings.beam),
        attention=stepper.attention,
    )


def _survivors(candidates: Candidates, ends: Tensor, beam: int) -> Candidates:
    """In no more columns than the fullest sentence needs."""
    totals = candidates.totals.masked_fill(ends, -math.inf)
    alive = totals.isfinite()
    width = int(alive.sum(1).max().clamp(1, beam))
    order = (~alive).byte().argsort(dim=1, stable=True)[:, :width]
    chosen = candidates._replace(totals=totals).take(order)
    # An empty place follows the best beam, so that it keeps nothing else in the model's cache.
    parents = chosen.parents.where(chosen.totals.isfinite(), chosen.parents[:, :1])
    return chosen._replace(parents=parents)


def _end_steps(finished_by_step: list[Tensor]) -> list[list[int]]:
    so_far = torch.stack(finished_by_step, 1).cumsum(1)  # [B,steps]
    ranks = torch.arange(1, END_STEPS + 1, device=so_far.device)
    steps = (so_far[:, None] < ranks[:, None]).sum(2) + 1  # [B,3]
    return [[step for step in own if step <= so_far.size(1)] for own in steps.tolist()]
