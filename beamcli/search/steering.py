"""What a beam may not write next, and what it must.

Nothing is renormalised, so `logprob` stays the model's own. Where rules disagree, the length cap
comes first, then the prefix, then terms that have no steps to spare, then all that forbids. An
overdue term may also repeat an n-gram that lies wholly within it.

Shapes: B groups, K beams, N rows, R room for an output's tokens, M terms, V vocabulary, E edges.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from beamcli.search.candidates import Candidates
from beamcli.search.settings import ALWAYS, BOUNDARY, SearchSettings
from beamcli.search.state import NO_TOKEN, Beams, Sentences, entries, last_tokens
from beamcli.search.terms import Terms

# A lone beam has no banks. It starts a term once the model rates that within so many nats of its
# own choice.
_LONE_MARGIN = 3.0


class _Rows(NamedTuple):
    beams: Tensor  # [N]: a live beam that each row holds, among all B x K
    steps_left: Tensor  # [N], before the end token
    free: Tensor  # [N]: neither the cap nor a prefix decides the next token
    position: Tensor


class Steering:
    def __init__(self, settings: SearchSettings, sentences: Sentences, live: Beams) -> None:
        self._settings, device = settings, sentences.rows.device
        self._forbidden = torch.tensor(settings.forbidden_ids, dtype=torch.long, device=device)
        width = live.totals.size(1)
        self.terms = Terms.start(sentences.terms, width) if sentences.terms.numel() else None
        # [B,K]: those that have wanted to end, and so owe nothing but their missing terms
        self._overdue = torch.zeros_like(live.totals, dtype=torch.bool)
        self._ban_states = None  # [B,K,states]: those that each beam's last tokens lead to
        if settings.bans:
            states = torch.arange(settings.bans.state_count, device=device)
            self._ban_states = (states <= max(ALWAYS, BOUNDARY)).repeat(*live.totals.shape, 1)

    def restrict(
        self, logprobs: Tensor, sentences: Sentences, live: Beams, row_of: Tensor, position: Tensor
    ) -> Tensor | None:
        """In place, on [N,V]. -> the beams [B,K] whose end a missing term first puts off"""
        settings, beams = self._settings, _beam_of_each(len(logprobs), live, row_of)
        groups = beams // row_of.size(1)
        steps_left = sentences.caps[groups] - position - 1
        ends = torch.full_like(groups, settings.end_id)
        forced = ends.where(steps_left == 0, NO_TOKEN)
        if length := sentences.prefixes.size(1):
            given = sentences.prefixes[groups, position.clamp(max=length - 1)]
            forced = given.where((position < length) & (steps_left > 0), forced)
        own_logprobs = logprobs.gather(1, forced.clamp(min=0)[:, None])
        rows = _Rows(beams, steps_left, free=forced == NO_TOKEN, position=position)

        logprobs.index_fill_(1, self._forbidden, -math.inf)
        held_back = None
        if self.terms is None:
            self._forbid(logprobs, rows)
            self._forbid_repeats(logprobs, live, rows)
        else:
            urged, held_back = self._steer_to_terms(self.terms, logprobs, live, row_of, rows)
            forced = urged.where(rows.free, forced)

        is_forced, tokens = forced[:, None] != NO_TOKEN, forced.clamp(min=0)[:, None]
        if settings.fixed_shapes or is_forced.any():
            kept = logprobs.gather(1, tokens).where(rows.free[:, None], own_logprobs)
            logprobs.masked_fill_(is_forced, -math.inf).scatter_(1, tokens, kept)
        return held_back

    def follow(self, survivors: Candidates) -> None:
        if self.terms is not None:
            self.terms = self.terms.extend(survivors.parents, survivors.tokens)
            self._overdue = entries(self._overdue, survivors.parents)
        if self._ban_states is not None and (bans := self._settings.bans):
            before, tokens = entries(self._ban_states, survivors.parents), survivors.tokens
            origins, edge_tokens, ends = bans.edges.unbind(1)
            taken = before[:, :, origins] & (tokens[:, :, None] == edge_tokens)  # [B,K,E]
            states = torch.zeros_like(before, dtype=torch.float32).index_add_(
                2, ends, taken.float()
            )
            self._ban_states = states > 0
            self._ban_states[:, :, ALWAYS].fill_(True)
            self._ban_states[:, :, BOUNDARY] = bans.breaks[tokens.clamp(max=len(bans.breaks) - 1)]

    def keep(self, groups: Tensor) -> None:
        if self.terms is not None:
            self.terms, self._overdue = self.terms.keep(groups), self._overdue[groups]
        if self._ban_states is not None:
            self._ban_states = self._ban_states[groups]

    def _steer_to_terms(
        self, terms: Terms, logprobs: Tensor, live: Beams, row_of: Tensor, rows: _Rows
    ) -> tuple[Tensor, Tensor]:
        """Applies the bans, but for tokens that a term needs, and marks beams that are overdue.

        -> the token urged on each row [N], and the beams just kept from ending [B,K]
        """
        settings, order = self._settings, self._settings.no_repeat_ngram
        wanted, met, progress, lacking = (
            own.flatten(0, 1)[rows.beams]
            for own in (terms.next_tokens(), terms.met, terms.progress(), terms.lacking())
        )
        unmet, furthest = ~met.all(1), progress.amax(1)
        pressed = lacking + furthest >= rows.steps_left

        unforbidden = logprobs.gather(1, wanted)
        self._forbid(logprobs, rows)
        if order:
            unbanned = logprobs.gather(1, wanted)
            self._forbid_repeats(logprobs, live, rows)
        _restore(logprobs, wanted, unforbidden, pressed[:, None] & ~met)

        best = logprobs.amax(1)
        would_end = (logprobs[:, settings.end_id] >= best) & unmet & rows.free
        held_back = would_end[row_of] & live.totals.isfinite() & ~self._overdue
        self._overdue = self._overdue | held_back
        # Left to itself, a beam that may not end writes filler up to the cap.
        due = self._overdue.flatten()[rows.beams]
        if order:
            _restore(logprobs, wanted, unbanned, due[:, None] & (progress + 1 >= order) & ~met)
        likeliest, tokens = _likeliest(logprobs, wanted, met | (progress < furthest[:, None]))
        if settings.group_size == 1:
            due = due | pressed | (furthest > 0) | (likeliest >= best - _LONE_MARGIN)
        logprobs[:, settings.end_id].masked_fill_(unmet, -math.inf)
        return tokens.where(due & likeliest.isfinite(), NO_TOKEN), held_back

    def _forbid(self, logprobs: Tensor, rows: _Rows) -> None:
        settings, beams, position = self._settings, rows.beams, rows.position
        if settings.min_length:
            logprobs[:, settings.end_id].masked_fill_(position + 1 < settings.min_length, -math.inf)
        if self._ban_states is not None and settings.bans:
            origins, tokens = settings.bans.last_edges.unbind(1)
            reached = self._ban_states.flatten(0, 1)[beams][:, origins]
            _strike(logprobs, tokens.expand_as(reached), reached)

    def _forbid_repeats(self, logprobs: Tensor, live: Beams, rows: _Rows) -> None:
        order, room = self._settings.no_repeat_ngram, live.ids.size(2)
        if order and order <= room:
            ids = live.ids.flatten(0, 1)[rows.beams]  # [N,R]
            ngrams = ids.unfold(1, order, 1)
            context, _ = last_tokens(ids[:, None], rows.position, order - 1)
            written = torch.arange(order - 1, room, device=ids.device) < rows.position
            _strike(logprobs, ngrams[:, :, -1], (ngrams[:, :, :-1] == context).all(2) & written)


def _likeliest(logprobs: Tensor, tokens: Tensor, excluded: Tensor) -> tuple[Tensor, Tensor]:
    """Of each row's tokens [N,M] -> the best log-probability and its token, [N] each"""
    best, column = logprobs.gather(1, tokens).masked_fill(excluded, -math.inf).max(1)
    return best, tokens.gather(1, column[:, None])[:, 0]


def _beam_of_each(rows: int, live: Beams, row_of: Tensor) -> Tensor:
    """One of the live beams that each row holds, among all B x K. Any others equal it."""
    beams = torch.arange(row_of.numel(), device=row_of.device) * live.totals.isfinite().flatten()
    return beams.new_zeros(rows).scatter_reduce_(0, row_of.flatten(), beams, "amax")


def _restore(logprobs: Tensor, tokens: Tensor, values: Tensor, where: Tensor) -> None:
    logprobs.scatter_reduce_(1, tokens, values.where(where, -math.inf), "amax")


def _strike(logprobs: Tensor, tokens: Tensor, where: Tensor) -> None:
    penalties = torch.zeros_like(where, dtype=torch.float32).masked_fill_(where, -math.inf)
    logprobs.scatter_add_(1, tokens, penalties)
