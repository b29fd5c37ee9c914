"""Applying a search's rules, prefixes, terms and length cap to the scores of the next token.

Where they disagree, a grammar comes first, then the length cap, then the prefix, then terms that
have no steps to spare, then the other rules.

Shapes: B groups, K beams, N rows, R room for an output's tokens, M terms, V vocabulary.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from beamcli.search.candidates import Candidates
from beamcli.search.rules import NO_TOKEN, HardRule, Rule, RuleStep, SoftRule, strike
from beamcli.search.settings import SearchSettings
from beamcli.search.state import Beams, Sentences, entries
from beamcli.search.terms import Terms

# A beam of 1 has no spare hypothesis in which to try a term. It starts one when the model rates
# that within so many nats of its own choice.
_LONE_MARGIN = 3.0
_LEAST_MASK = 5  # so many zeros and ones are no list of ids


class _Rows(NamedTuple):
    beams: Tensor  # [N]: a live beam that each row holds, among all B x K
    steps_left: Tensor  # [N], before the end token
    free: Tensor  # [N]: neither the cap nor a prefix decides the next token
    row_of: Tensor  # [B,K]


class Steering:
    def __init__(self, settings: SearchSettings, sentences: Sentences, live: Beams) -> None:
        self._settings, device = settings, sentences.rows.device
        self._forbidden = torch.tensor(settings.forbidden_ids, dtype=torch.long, device=device)
        batch, width = live.totals.shape
        self.terms = Terms.start(sentences, width) if sentences.terms.numel() else None
        # [B,K]: those that have wanted to end, and so owe nothing but their missing terms
        self._overdue = torch.zeros_like(live.totals, dtype=torch.bool)
        self._rules = [rule._for_search() for rule in settings.rules]
        states = (rule.start(sentences.rows[:1]) for rule in self._rules)
        self._states = [  # [B,K,...] for each rule that has one
            state if state is None else state.expand(batch, width, *state.shape).clone()
            for state in states
        ]

    def restrict(
        self,
        logprobs: Tensor,
        logits: Tensor | None,  # if a rule reads them
        sentences: Sentences,
        live: Beams,
        row_of: Tensor,
        position: Tensor,
    ) -> tuple[Tensor, Tensor | None]:
        """-> the scores [N,V], and the beams [B,K] whose end a missing term first puts off

        Without soft rules the scores are `logprobs` itself, in which what is allowed is unchanged.
        """
        settings, beams = self._settings, _beam_of_each(len(logprobs), live, row_of)
        groups = beams // row_of.size(1)
        steps_left = sentences.caps[groups] - position - 1
        ends = torch.full_like(groups, settings.end_id)
        forced = ends.where((steps_left == 0) & (not settings.cut_at_cap), NO_TOKEN)
        if settings.free_end:
            logprobs[:, settings.end_id].fill_(0)
        if length := sentences.prefixes.size(1):
            given = sentences.prefixes[groups, position.clamp(max=length - 1)]
            forced = given.where((position < length) & (steps_left > 0), forced)
        rows = _Rows(beams, steps_left, forced == NO_TOKEN, row_of)
        steps, scores = list(self._steps(live, beams, position, logits, sentences)), logprobs
        forced_scores = logprobs.gather(1, forced.clamp(min=0)[:, None])
        if settings.has_soft_rules:
            scores = _adjusted(logprobs, steps)
            adjusted = scores.gather(1, forced.clamp(min=0)[:, None])
            forced_scores = adjusted.where(adjusted.isfinite(), forced_scores)
        for rule, step in steps:
            if (mask := rule._ruled_out(step, scores.size(1))) is not None:
                scores.masked_fill_(mask, -math.inf)
                forced_scores.masked_fill_(mask.gather(1, forced.clamp(min=0)[:, None]), -math.inf)

        scores.index_fill_(1, self._forbidden, -math.inf)
        hard = [
            (rule, _forbidden_by(rule, step)) for rule, step in steps if isinstance(rule, HardRule)
        ]
        held_back = None
        if self.terms is None:
            for _, tokens in hard:
                strike(scores, tokens)
        else:
            urged, held_back = self._steer_to_terms(self.terms, scores, hard, live, rows)
            forced = urged.where(rows.free, forced)

        for rule, step in steps:
            rule._strike_last(scores, step)

        is_forced, tokens = forced[:, None] != NO_TOKEN, forced.clamp(min=0)[:, None]
        if settings.fixed_shapes or is_forced.any():
            kept = scores.gather(1, tokens).where(rows.free[:, None], forced_scores)
            scores.masked_fill_(is_forced, -math.inf).scatter_(1, tokens, kept)
        return scores, held_back

    def keep_to_margin(
        self, scores: Tensor, live: Beams, row_of: Tensor, position: Tensor, best_finished: Tensor
    ) -> None:
        """Strikes each token that would leave a beam too far behind its sentence's best.

        A beam may always take its likeliest token or go on with a term, so it is never stuck.
        """
        assert self._settings.margin is not None
        beams, likeliest = _beam_of_each(len(scores), live, row_of), scores.amax(1)
        by_sentence = (live.totals + likeliest[row_of]).view(len(best_finished), -1)
        best = by_sentence.amax(1).maximum(best_finished)[beams // by_sentence.size(1)]
        floors = best - self._settings.margin * (position + 1) - live.totals.flatten()[beams]
        is_behind = scores < floors.minimum(likeliest)[:, None]
        if self.terms is not None:
            is_behind.scatter_(1, self.terms.next_tokens().flatten(0, 1)[beams], False)
        scores.masked_fill_(is_behind, -math.inf)

    def ends(self, candidates: Candidates, sentences: Sentences, position: Tensor) -> Tensor:
        """Which of them [B,C] finish their hypothesis."""
        ends = candidates.tokens == self._settings.end_id
        if self._settings.cut_at_cap:
            ends |= position + 1 >= sentences.caps[:, None]
        for rule, state in zip(self._rules, self._states, strict=True):
            if state is not None:
                ends |= rule._ending(entries(state, candidates.parents), candidates.tokens)
        return ends & candidates.totals.isfinite()

    def follow(self, survivors: Candidates) -> None:
        parents, tokens = survivors.parents, survivors.tokens
        if self.terms is not None:
            self.terms = self.terms.extend(parents, tokens)
            self._overdue = entries(self._overdue, parents)
        chosen = tokens.flatten(), survivors.token_logprobs.flatten()
        self._states = [
            state
            if state is None
            else rule._follow(entries(state, parents).flatten(0, 1), *chosen).unflatten(
                0, tokens.shape
            )
            for rule, state in zip(self._rules, self._states, strict=True)
        ]

    def keep(self, groups: Tensor) -> None:
        if self.terms is not None:
            self.terms, self._overdue = self.terms.keep(groups), self._overdue[groups]
        self._states = [state if state is None else state[groups] for state in self._states]

    def _steps(
        self,
        live: Beams,
        beams: Tensor,
        position: Tensor,
        logits: Tensor | None,
        sentences: Sentences,
    ) -> Iterator[tuple[Rule, RuleStep]]:
        """Each rule, with what it is shown."""
        if not self._rules:
            return
        is_written = torch.arange(live.ids.size(2), device=beams.device) < position
        written = live.ids.flatten(0, 1)[beams].where(is_written, NO_TOKEN)
        start_ids = (*self._settings.lead_ids, self._settings.start_id)
        owners = sentences.keep(beams // live.ids.size(1))
        step = RuleStep(written, position, start_ids, self._settings.end_id, logits)
        step = step._replace(guards=owners.guards, prompt=owners.prompts, sentences=owners)
        for rule, state in zip(self._rules, self._states, strict=True):
            yield rule, step if state is None else step._replace(state=state.flatten(0, 1)[beams])

    def _steer_to_terms(
        self,
        terms: Terms,
        scores: Tensor,
        hard: list[tuple[HardRule, Tensor]],
        live: Beams,
        rows: _Rows,
    ) -> tuple[Tensor, Tensor]:
        """Strikes the forbidden tokens, but for those that a term needs, and marks overdue beams.

        -> the token urged on each row [N], and the beams just kept from ending [B,K]
        """
        wanted, met, progress, lacking = (
            by_beam.flatten(0, 1)[rows.beams]
            for by_beam in (terms.next_tokens(), terms.met, terms.progress(), terms.lacking())
        )
        unmet, furthest, end_id = ~met.all(1), progress.amax(1), self._settings.end_id
        pressed = lacking + furthest >= rows.steps_left

        unforbidden, before_span = scores.gather(1, wanted), []
        for rule, tokens in sorted(hard, key=lambda pair: bool(pair[0].span)):
            if rule.span:
                before_span.append((rule.span, scores.gather(1, wanted)))
            strike(scores, tokens)
        _restore(scores, wanted, unforbidden, pressed[:, None] & ~met)

        best = scores.amax(1)
        would_end = (scores[:, end_id] >= best) & unmet & rows.free
        held_back = would_end[rows.row_of] & live.totals.isfinite() & ~self._overdue
        self._overdue = self._overdue | held_back
        # Left to itself, a beam that may not end writes filler up to the cap.
        due = self._overdue.flatten()[rows.beams]
        for span, values in before_span:
            _restore(scores, wanted, values, due[:, None] & (progress + 1 >= span) & ~met)
        likeliest, tokens = _likeliest(scores, wanted, met | (progress < furthest[:, None]))
        if self._settings.group_size == 1:
            due = due | pressed | (furthest > 0) | (likeliest >= best - _LONE_MARGIN)
        scores[:, end_id].masked_fill_(unmet, -math.inf)
        return tokens.where(due & likeliest.isfinite(), NO_TOKEN), held_back


def _tensor_from(rule: Rule, answer: object) -> Tensor:
    if not isinstance(answer, Tensor):
        raise TypeError(f"{type(rule).__name__} returned {type(answer).__name__}, not a tensor")
    return answer


def _forbidden_by(rule: HardRule, step: RuleStep) -> Tensor:
    answer = _tensor_from(rule, rule.forbidden(step))
    if answer.dtype == torch.bool or type(rule).__module__.startswith("beamcli."):
        return answer
    is_wide = answer.dim() and answer.size(-1) >= _LEAST_MASK
    if (answer.is_floating_point() and answer.numel()) or (
        is_wide and (answer == answer.bool()).all()
    ):
        raise TypeError(
            f"{type(rule).__name__} returned a mask of numbers, or floats; return token ids as "
            "integers, or make it a mask with .bool()"
        )
    return answer.long()


def _adjusted(logprobs: Tensor, steps: list[tuple[Rule, RuleStep]]) -> Tensor:
    scores = logprobs.clone()
    for rule, step in steps:
        if isinstance(rule, SoftRule):
            scores = _tensor_from(rule, rule.adjust(scores, step)).float()
    # The top-k and the stop rules count on a total never rising, so a reward lowers the others.
    scores = scores - scores.amax(1, keepdim=True).clamp(min=0)
    for rule, step in steps:
        rule._adjust_last(scores, logprobs, step)
    return scores


def _likeliest(scores: Tensor, tokens: Tensor, excluded: Tensor) -> tuple[Tensor, Tensor]:
    """Of each row's tokens [N,M] -> the best score and its token, [N] each"""
    best, column = scores.gather(1, tokens).masked_fill(excluded, -math.inf).max(1)
    return best, tokens.gather(1, column[:, None])[:, 0]


def _beam_of_each(rows: int, live: Beams, row_of: Tensor) -> Tensor:
    """One of the live beams that each row holds, among all B x K. Any others equal it."""
    beams = torch.arange(row_of.numel(), device=row_of.device) * live.totals.isfinite().flatten()
    return beams.new_zeros(rows).scatter_reduce_(0, row_of.flatten(), beams, "amax")


def _restore(scores: Tensor, tokens: Tensor, values: Tensor, where: Tensor) -> None:
    scores.scatter_reduce_(1, tokens, values.where(where, -math.inf), "amax")
