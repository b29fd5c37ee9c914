"""Slow, plain searches of one sentence, written from docs/search.md and sharing no code with ours.

Sums are float32, as in the real search, so that both see the same ties.
"""

import itertools
import math
from typing import NamedTuple

import torch
from numpy import float32


class Entry(NamedTuple):
    score: float
    logprob: float
    ids: tuple


def next_logprobs(model, source, prefix, start_id):
    """Runs the model from the beginning, on one row."""
    memory, state = model.encode(torch.tensor([source]), torch.ones(1, len(source), dtype=bool))
    for position, token in enumerate([start_id, *prefix]):
        logits, state = model.step(torch.tensor([token]), torch.tensor([position]), memory, state)
    return logits[0].log_softmax(0).numpy()


def score_of(method, logprob, length, expected):
    length, expected = float32(length), float32(expected)
    if method == "raw":
        return logprob
    if method == "length-norm":
        return logprob / length
    assert method == "bp-norm"
    return logprob / length + min(float32(0), 1 - expected / length)


def plain_search(logprobs_after, *, beam, n_best, method, stop, cap, expected, end_id, forbidden):
    live = [(float32(0), ())]
    finished = []
    winner = None
    for length in range(1, cap + 1):
        candidates = []
        for total, prefix in live:
            for token, logprob in enumerate(logprobs_after(prefix)):
                allowed = token == end_id or (length < cap and token not in forbidden)
                if allowed and logprob > -math.inf:
                    candidates.append((total + logprob, (*prefix, token)))
        candidates = sorted(candidates, key=lambda candidate: -candidate[0])[: 2 * beam]
        for total, ids in candidates[:beam]:
            if ids[-1] == end_id:
                finished.append(Entry(score_of(method, total, length, expected), total, ids))
        finished.sort(key=lambda entry: -entry.score)
        live = [candidate for candidate in candidates if candidate[1][-1] != end_id][:beam]
        if not live or (beam == 1 and finished):
            break

        horizon = max(expected, length + 1) if stop == "predicted" else cap
        bound = score_of(method, live[0][0], horizon, expected)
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
    return sorted(finished, key=lambda entry: entry is not winner)[:n_best]


def exhaustive_search(logprobs_after, *, vocabulary, method, cap, expected, end_id, forbidden):
    """Every output of up to `cap` tokens, best first."""
    words = [token for token in range(vocabulary) if token != end_id and token not in forbidden]
    entries = []
    for length in range(1, cap + 1):
        for body in itertools.product(words, repeat=length - 1):
            ids = (*body, end_id)
            total = sum(logprobs_after(ids[:index])[token] for index, token in enumerate(ids))
            if total > -math.inf:
                entries.append(Entry(score_of(method, total, length, expected), total, ids))
    return sorted(entries, key=lambda entry: -entry.score)
