"""The record of one sentence's search, in token ids. It pickles, and needs no torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

# "kept" stayed in the beam for the next step, and "dropped" was a candidate that did not.
Fate = Literal["kept", "ended", "pruned", "dropped"]
Reason = Literal["dropped", "pruned", "forbidden", "capped", "stopped", "ended"]
ENDED = -1  # the last state of a spelling


@dataclass(frozen=True)
class Spellings:
    """The sequences of tokens that write a reference, as paths from state 0. Empty without one."""

    usual: tuple[int, ...] = ()  # the tokenizer's, with the end token
    edges: Sequence[Mapping[int, int]] = ()  # for each state, the state after each token
    complete: int = 0  # the first of the states in which the whole text is written

    def __bool__(self) -> bool:
        return bool(self.usual)

    def after(self, ids: Sequence[int]) -> Mapping[int, int]:
        """The tokens that may follow these, each with its state."""
        state = 0
        for token in ids:
            if (state := self.edges[state].get(token, ENDED)) == ENDED:
                return {}
        return self.edges[state]


@dataclass
class Node:
    """A candidate: its parent's hypothesis and one more token."""

    parent: int | None  # its place among the nodes
    step: int  # from 1
    group: int
    token: int
    logprob: float  # of this token
    total: float  # of all its tokens, with what any soft rules did to them
    penalty: float  # all diversity penalties so far
    fate: Fate
    score: float | None = None  # the method's, if it ended


@dataclass
class Stop:
    group: int
    step: int
    reason: str  # a stop rule, "greedy" for a lone beam's end, "cap" or "exhausted"
    decided_at: int | None  # where the rule fired, if it did; later steps only fill the list


@dataclass
class Exit:
    """Where the search last held the reference, and why no longer."""

    step: int
    reason: Reason
    node: int | None  # its last one
    gap: float | None = None  # what it lacked, in nats
    rank: int | None = None  # among all extensions of its group's beam


@dataclass
class Trace:
    nodes: list[Node] = field(default_factory=list)
    stops: list[Stop] = field(default_factory=list)
    exit: Exit | None = None
    followed: tuple[int, ...] = ()  # the reference's usual tokens
    reference_ids: tuple[int, ...] = ()  # those in which it scores best
    # Theirs, where the rules allow them
    reference_score: float | None = None
    reference_logprob: float | None = None

    def ids(self, place: int | None) -> tuple[int, ...]:
        return tuple(self.nodes[at].token for at in self.path(place))

    def path(self, place: int | None) -> list[int]:
        places = []
        while place is not None:
            places.append(place)
            place = self.nodes[place].parent
        return places[::-1]
