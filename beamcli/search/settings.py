"""What a search is given besides the model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from beamcli.options import StopRule
from beamcli.search.methods import Method

if TYPE_CHECKING:
    from torch import Tensor

ALWAYS, BOUNDARY = 0, 1  # the states in which a ban can begin: anywhere, and between words


@dataclass(frozen=True, eq=False)
class Bans:
    """Banned sequences of tokens, as an automaton that can be in several states at once."""

    state_count: int
    edges: Tensor  # [E,3]: a state, a token, and the state that it leads to
    last_edges: Tensor  # [F,2]: a state, and a token that would complete a ban
    breaks: Tensor  # [V]: whether a token leads to BOUNDARY


@dataclass(frozen=True, kw_only=True)
class SearchSettings:
    """What decides which hypotheses are live."""

    beam: int
    groups: int = 1  # divides the beam
    prune: float | None = None
    start_id: int
    lead_ids: tuple[int, ...] = ()  # what the decoder reads before the start token
    end_id: int
    forbidden_ids: tuple[int, ...] = ()
    min_length: int | None = None
    no_repeat_ngram: int | None = None
    bans: Bans | None = None
    fixed_shapes: bool = False  # no step may read a value on the host, not even to save work

    @property
    def group_size(self) -> int:
        return self.beam // self.groups


@dataclass(frozen=True, kw_only=True)
class Ranking:
    """What decides which finished hypotheses win, and when."""

    method: Method
    stop: StopRule
    n_best: int = 1
