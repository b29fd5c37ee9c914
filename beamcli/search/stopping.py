"""When a sentence's winner is fixed, and when its search ends. Every tensor here is [B]."""

from typing import assert_never

import torch
from torch import Tensor

from beamcli.search.pools import Beams, FinishedPool, Sentences
from beamcli.search.settings import SearchSettings


def rule_fires(
    settings: SearchSettings,
    sentences: Sentences,
    live: Beams,
    pool: FinishedPool,
    top_ended: Tensor,
) -> Tensor:
    """Whether the stop rule holds after this step. It never looks at the list's size."""
    best = pool.scores[sentences.rows, 0]
    match settings.stop:
        case "exact":
            return _bound(settings, sentences, live, sentences.caps) <= best
        case "predicted":
            horizon = sentences.expected.clamp(min=live.ids.size(2) + 1)
            return _bound(settings, sentences, live, horizon) <= best
        case "top":
            return top_ended
        case "beam":
            return pool.counts[sentences.rows] >= settings.beam
        case "never":
            return torch.zeros_like(top_ended)
        case _:
            assert_never(settings.stop)


def search_ends(
    settings: SearchSettings, sentences: Sentences, live: Beams, pool: FinishedPool
) -> Tensor:
    exhausted = live.totals[:, 0].isneginf()
    counts = pool.counts[sentences.rows]
    if settings.beam == 1:  # greedy, whatever the rule
        return exhausted | (counts > 0)
    if settings.stop == "exact":
        last = pool.scores[sentences.rows, -1]
        list_is_full = _bound(settings, sentences, live, sentences.caps) <= last
    else:
        list_is_full = counts >= settings.n_best
    return exhausted | (pool.decided[sentences.rows] & list_is_full)


def _bound(settings: SearchSettings, sentences: Sentences, live: Beams, horizon: Tensor) -> Tensor:
    return settings.method.bound(live.totals[:, 0], horizon, sentences.expected)
