"""The step loop: one beam search over a batch, on whichever device the model is.

Shapes: B sentences still being searched, K beams, V vocabulary.
"""

import math
from collections.abc import Callable
from itertools import count

import torch
from torch import Tensor

from beamcli.models.contract import Stepper
from beamcli.search.candidates import Candidates, best_candidates
from beamcli.search.pools import Beams, FinishedPool, Found, Sentences
from beamcli.search.settings import SearchSettings
from beamcli.search.stopping import rule_fires, search_ends


def beam_search(
    stepper: Stepper,
    settings: SearchSettings,
    caps: Tensor,
    expected: Tensor,
    before_step: Callable[[], None] = lambda: None,
) -> list[list[Found]]:
    """Each sentence's list, winner first, given its length cap [B] and expected length [B].

    A list is empty if the model returned NaN for that sentence, or gave no output any probability.
    `before_step` may raise to abandon the search.
    """
    batch, device = len(caps), caps.device
    sentences = Sentences(torch.arange(batch, device=device), caps.float(), expected.float())
    live = Beams.empty(batch, device)
    pool = FinishedPool(caps, settings.n_best)
    failed = torch.zeros(batch, dtype=torch.bool, device=device)
    forbidden = torch.tensor(settings.forbidden_ids, dtype=torch.long, device=device)
    tokens = torch.full((batch, 1), settings.start_id, device=device)
    parents = torch.zeros_like(tokens)

    for length in count(1):
        before_step()
        logits = stepper.step(tokens, parents, length - 1)
        logprobs = logits.log_softmax(2, dtype=torch.float32)  # [B,K,V]
        # One NaN or infinite logit spreads over its whole row.
        broken = (logprobs[:, :, 0].isnan() & live.totals.isfinite()).any(1)
        failed[sentences.rows] = broken
        logprobs.index_fill_(2, forbidden, -math.inf)
        _force_end(logprobs, sentences.caps == length, settings.end_id)

        candidates = best_candidates(live.totals, logprobs, 2 * settings.beam)
        del logits, logprobs  # the largest tensors: free them before the next step makes its own
        ends = (candidates.tokens == settings.end_id) & candidates.totals.isfinite()
        _finish(settings, sentences, live, candidates, ends, pool)
        survivors = _best_unfinished(candidates, ends, settings.beam)
        live, tokens, parents = live.extend(survivors), survivors.tokens, survivors.parents

        pool.decided[sentences.rows] |= rule_fires(settings, sentences, live, pool, ends[:, 0])
        going = (~(search_ends(settings, sentences, live, pool) | broken)).nonzero()[:, 0]
        if len(going) == 0:
            break
        if len(going) < len(tokens):
            stepper.keep(going)
            sentences, live = sentences.keep(going), live.keep(going)
            tokens, parents = tokens[going], parents[going]

    return [[] if bad else found for bad, found in zip(failed.tolist(), pool.lists(), strict=True)]


def _force_end(logprobs: Tensor, at_cap: Tensor, end_id: int) -> None:
    """Leave the sentences at their cap [B] only the end token, at its real probability."""
    capped = at_cap.nonzero()[:, 0]
    if len(capped):
        logprobs[capped, :, :end_id] = -math.inf
        logprobs[capped, :, end_id + 1 :] = -math.inf


def _finish(
    settings: SearchSettings,
    sentences: Sentences,
    live: Beams,
    candidates: Candidates,
    ends: Tensor,
    pool: FinishedPool,
) -> None:
    """Score the end tokens among the top b candidates, and put them in the pool."""
    ends = ends[:, : settings.beam]
    some = ends.any(1).nonzero()[:, 0]
    if len(some):
        top = Candidates(*(tensor[some, : settings.beam] for tensor in candidates))
        ended = live.keep(some).extend(top)
        lengths = torch.full_like(ended.totals, ended.ids.size(2))
        scores = settings.method.score(ended.totals, lengths, sentences.expected[some, None])
        pool.add(sentences.rows[some], ended, scores.where(ends[some], -math.inf))


def _best_unfinished(candidates: Candidates, ends: Tensor, beam: int) -> Candidates:
    unfinished = candidates._replace(totals=candidates.totals.masked_fill(ends, -math.inf))
    return unfinished.take(ends.byte().argsort(dim=1, stable=True)[:, :beam])
