"""A slow, plain diverse search of one sentence, from docs/diverse.md and sharing no code with ours.

A similarity takes a candidate's ids and the ids of one earlier beam.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy import float32

from tests.oracle import Entry, extensions


def hamming(ids, other):
    return ids[-1] == other[-1]


def cumulative(ids, other):
    return math.exp(-sum(a != b for a, b in zip(ids, other, strict=True)))


def ngram(order, ids, other):
    return sum(other[at : at + order] == ids[-order:] for at in range(len(other) - order + 1))


def embedding(table, order, ids, other):
    if ids[-order:] == other[-order:]:
        return 1
    a, b = (sum(table[token] for token in beam[-order:]) for beam in (ids, other))
    norms = np.linalg.norm(a) * np.linalg.norm(b)
    return max(0, a @ b / norms) if norms else 0


class Beam(NamedTuple):
    running: float
    total: float
    ids: tuple


@dataclass
class Group:
    live: list = field(default_factory=lambda: [Beam(float32(0), float32(0), ())])
    top: list = field(default_factory=list)
    finished: list = field(default_factory=list)
    decided: bool = False


def diverse_search(after, rule, similarity, strengths, *, groups, size, stop, prune, **limits):
    """-> each entry with its group, best first"""
    end_id, cap = limits["end_id"], limits["cap"]
    groups, step_rewards = [Group() for _ in range(groups)], []
    for length in range(1, cap + 1):
        strength = float32(strengths[min(length, len(strengths)) - 1])
        earlier = []
        for group in groups:
            candidates = []
            for running, total, prefix in group.live:
                for token, logprob in extensions(after, prefix, **limits):
                    ids = (*prefix, token)
                    penalty = strength * float32(
                        sum(similarity(ids, earlier_ids) for earlier_ids in earlier)
                    )
                    candidates.append(Beam(running + (logprob - penalty), total + logprob, ids))
            candidates = sorted(candidates, key=lambda beam: -beam.running)[: 2 * size]
            if prune is not None and candidates:
                totals = [beam.total for beam in candidates] + [
                    beam.logprob for beam in group.finished
                ]
                candidates = [c for c in candidates if c.total >= max(totals) - float32(prune)]
            group.top = candidates[:size]
            ended = [beam for beam in group.top if beam.ids[-1] == end_id]
            group.live = [beam for beam in candidates if beam.ids[-1] != end_id][:size]
            if size == 1 and ended:
                group.live = []
            earlier += [beam.ids for beam in ended + group.live]

        tops = [after(beam.ids[:-1])[0][beam.ids[-1]] for group in groups for beam in group.top]
        step_rewards.append(-sum(tops) / float32(max(len(tops), 1)))
        may_stop = []
        for group in groups:
            for _, total, ids in group.top:
                if ids[-1] == end_id:
                    score = rule.score(total, length, after(ids[:-1])[1], step_rewards)
                    group.finished.append(Entry(score, total, ids))
            group.finished.sort(key=lambda entry: -entry.score)
            may_stop.append(
                not group.live or _may_stop(group, rule, stop, size, step_rewards, cap, end_id)
            )
        for index, group in enumerate(groups):
            if all(may_stop[index:]) if stop == "exact" else may_stop[index]:
                group.live = []

    entries = [(entry, n) for n, group in enumerate(groups) for entry in group.finished[:size]]
    return sorted(entries, key=lambda pair: -pair[0].score)


def _may_stop(group, rule, stop, size, step_rewards, cap, end_id):
    length = len(step_rewards)
    horizon = max(rule.expected, length + 1) if stop == "predicted" else cap
    bound = rule.bound(max(beam.total for beam in group.live), length, horizon, step_rewards)
    full = len(group.finished) >= size
    if stop == "exact":
        return full and bound <= group.finished[size - 1].score
    group.decided |= {
        "predicted": bool(group.finished) and bound <= group.finished[0].score,
        "top": group.top[0].ids[-1] == end_id,
        "beam": full,
        "never": False,
    }[stop]
    return group.decided and full
