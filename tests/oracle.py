"""Slow, plain searches of one sentence, written from docs/search.md and sharing no code with ours.

Sums are float32, as in the real search, so that both see the same ties.
"""

import itertools
import math
from functools import cache
from typing import NamedTuple

import torch
from numpy import float32


class Entry(NamedTuple):
    score: float
    logprob: float
    ids: tuple


class Rule(NamedTuple):
    method: str
    expected: float = 0.0
    alpha: float | None = None
    beta: float = 0.3
    reward: float = 1.0

    def score(self, logprob, length, coverage=0.0, step_rewards=()):
        n, expected = float32(length), float32(self.expected)
        match self.method:
            case "raw":
                return logprob
            case "length-norm":
                return logprob / n ** float32(1 if self.alpha is None else self.alpha)
            case "gnmt":
                alpha = float32(0.3 if self.alpha is None else self.alpha)
                return logprob / ((5 + n) / 6) ** alpha + float32(self.beta * coverage)
            case "word-reward":
                return logprob + float32(self.reward) * n
            case "bounded-reward":
                return logprob + float32(self.reward) * min(n, expected)
            case "adaptive-reward":
                return logprob + sum(step_rewards[: min(length, math.floor(expected))], float32(0))
            case "bp-norm":
                return logprob / n + min(float32(0), 1 - expected / n)

    def bound(self, logprob, length, horizon, step_rewards):
        if self.method == "adaptive-reward":
            if length < math.floor(self.expected):
                return math.inf
            return self.score(logprob, length, step_rewards=step_rewards)
        if self.method.endswith("reward") and self.reward < 0:
            return self.score(logprob, length + 1)
        return self.score(logprob, horizon)


def model_after(model, source, start_id):
    """-> a function from a prefix to the next log-probabilities, and the coverage with them"""
    mask = torch.ones(1, len(source), dtype=bool)
    memory, first_state = model.encode(torch.tensor([source]), mask)

    @cache
    def step(prefix):
        _, state, received = step(prefix[:-1]) if prefix else (None, first_state, 0)
        token, position = torch.tensor([(start_id, *prefix)[-1]]), torch.tensor([len(prefix)])
        # A step may write into its state, which the prefix's other extensions need too.
        logits, state = model.step(token, position, memory, [part.clone() for part in state])
        return logits, state, received + model.attention(memory, state).flatten()

    @cache
    def after(prefix):
        logits, _, received = step(prefix)
        coverage = sum(math.log(min(1, max(weight, 1e-10))) for weight in received.tolist())
        return logits[0].log_softmax(0).numpy(), coverage

    return after


def extensions(after, prefix, cap, end_id, forbidden):
    for token, logprob in enumerate(after(prefix)[0]):
        allowed = token == end_id or (len(prefix) + 1 < cap and token not in forbidden)
        if allowed and logprob > -math.inf:
            yield token, logprob


def plain_search(after, rule, *, beam, n_best, stop, cap, end_id, forbidden, prune=None, sibling=0):
    """`after` is from `model_after`. -> the list, and the steps at which any finished"""
    live = [(float32(0), ())]
    finished, step_rewards = [], []
    winner = None
    for length in range(1, cap + 1):
        ranked = []
        for total, prefix in live:
            children = [
                (total + logprob, (*prefix, token))
                for token, logprob in extensions(after, prefix, cap, end_id, forbidden)
            ]
            for rank, child in enumerate(sorted(children, key=lambda child: -child[0])):
                ranked.append((child[0] - float32(sibling) * rank, child))
        candidates = [child for _, child in sorted(ranked, key=lambda pair: -pair[0])[: 2 * beam]]
        if prune is not None:
            highest = max(
                [*(total for total, _ in candidates), *(entry.logprob for entry in finished)]
            )
            candidates = [pair for pair in candidates if pair[0] >= highest - float32(prune)]
            if not candidates:
                break
        top = candidates[:beam]
        step_rewards.append(-sum(after(ids[:-1])[0][ids[-1]] for _, ids in top) / float32(len(top)))
        for total, ids in top:
            if ids[-1] == end_id:
                score = rule.score(total, length, after(ids[:-1])[1], step_rewards)
                finished.append(Entry(score, total, ids))
        finished.sort(key=lambda entry: -entry.score)
        live = [candidate for candidate in candidates if candidate[1][-1] != end_id][:beam]
        if not live or (beam == 1 and finished):
            break

        horizon = max(rule.expected, length + 1) if stop == "predicted" else cap
        bound = rule.bound(max(live)[0], length, horizon, step_rewards)
        beaten = bool(finished) and bound <= finished[0].score
        fires = {
            "exact": beaten,
            "predicted": beaten,
            "top": candidates[0][1][-1] == end_id,
            "beam": len(finished) >= beam,
            "never": False,
        }[stop]
        if fires and winner is None:
            winner = finished[0]
        if winner and len(finished) >= n_best:
            others = [entry for entry in finished if entry is not winner]
            if stop != "exact" or bound <= [winner, *others][n_best - 1].score:
                break
    end_steps = sorted(len(entry.ids) for entry in finished)
    return sorted(finished, key=lambda entry: entry is not winner)[:n_best], end_steps


def exhaustive_search(after, rule, *, vocabulary, cap, end_id, forbidden):
    """Every output of up to `cap` tokens, best first."""
    words = [token for token in range(vocabulary) if token != end_id and token not in forbidden]
    entries = []
    for length in range(1, cap + 1):
        for body in itertools.product(words, repeat=length - 1):
            ids = (*body, end_id)
            total = sum(after(ids[:index])[0][token] for index, token in enumerate(ids))
            if total > -math.inf:
                entries.append(Entry(rule.score(total, length, after(body)[1]), total, ids))
    return sorted(entries, key=lambda entry: -entry.score)
