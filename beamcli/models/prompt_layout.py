"""Where a batch's prompts lie in their one read-only cache, on any device.

First comes the start that they have in common, and then the rest of each. A prompt's last token is
left for the first step, where it takes the start token's place.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import nullcontext
from itertools import accumulate
from threading import Lock
from typing import Any

KEY_BLOCK = 32  # a run of slots starts at a multiple of this
Row = tuple[int, int, int, int]  # a token, the shared length, its run's first slot, its place there
Span = tuple[int, int, int]  # the shared length, and the first slot and the length of the rest


def _in_blocks(count: int) -> int:
    return -(-count // KEY_BLOCK) * KEY_BLOCK


def common_length(lists: Sequence[list[int]]) -> int:
    first, last = min(lists, default=[]), max(lists, default=[])  # all others lie between these
    return next((at for at, token in enumerate(first) if token != last[at]), len(first))


class PromptCaches(ABC):
    """It keeps the last batch's common start, which the next batch is likely to have too."""

    def __init__(self, rows_at_once: int) -> None:
        self._rows_at_once, self._lock = rows_at_once, Lock()
        self._kept: tuple[list[int], Any] = [], None

    @abstractmethod
    def _new_cache(self, slots: int, known: int, kept: Any) -> Any:
        """With the first `known` slots of `kept`."""

    @abstractmethod
    def _fill(self, cache: Any, rows: Sequence[Row]) -> None: ...

    def _cached(self, prompts: Sequence[list[int]]) -> tuple[Any, list[Span]]:
        shared = common_length([ids[:-1] for ids in prompts])
        start, rests = prompts[0][:shared], [ids[shared:-1] for ids in prompts]
        *firsts, size = accumulate(map(_in_blocks, map(len, rests)), initial=_in_blocks(shared))
        # A lone prompt is all start, and no other batch should wait for it.
        with self._lock if len(prompts) > 1 else nullcontext():
            kept_ids, kept = self._kept
            known = common_length([start, kept_ids])
            cache = self._new_cache(size, _in_blocks(known), kept)
            self._fill_all(cache, [(start[at], 0, 0, at) for at in range(known, shared)])
            if known < shared:
                self._kept = start, cache
        runs = list(zip(firsts, rests, strict=True))
        rows = [(token, shared, first, at) for first, ids in runs for at, token in enumerate(ids)]
        self._fill_all(cache, rows)
        return cache, [(shared, first, len(ids)) for first, ids in runs]

    def _fill_all(self, cache: Any, rows: list[Row]) -> None:
        for first in range(0, len(rows), self._rows_at_once):
            self._fill(cache, rows[first : first + self._rows_at_once])
