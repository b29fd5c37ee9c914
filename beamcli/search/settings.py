"""What a search is given besides the model, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from beamcli.options import StopRule
from beamcli.results import Hypothesis
from beamcli.search.grammar import Grammar
from beamcli.search.methods import Method, Raw
from beamcli.search.rules import Rule, SoftRule
from beamcli.search.spelling import Spelling


@dataclass(frozen=True, kw_only=True)
class SearchSettings:
    """What decides which hypotheses are live."""

    beam: int
    groups: int = 1  # divides the beam
    prune: float | None = None
    margin: float | None = None
    spelling: Spelling | None = None  # if a list is to hold each text once
    start_id: int
    lead_ids: tuple[int, ...] = ()  # what the decoder reads before the start token
    end_id: int
    forbidden_ids: tuple[int, ...] = ()
    rules: tuple[Rule, ...] = ()
    cut_at_cap: bool = False  # an output simply stops there, and is not made to write the end token
    free_end: bool = False  # the end token costs nothing
    best_extensions: Callable[..., Any] | None = None  # a device's quicker one
    fixed_shapes: bool = False  # no step may read a value on the host, not even to save work

    @property
    def group_size(self) -> int:
        return self.beam // self.groups

    def in_language(self, token: int) -> "SearchSettings":
        """For Whisper, which reads its language's token second."""
        first, _, *rest = self.lead_ids
        return replace(self, lead_ids=(first, token, *rest))

    @property
    def grammar(self) -> Grammar | None:
        return next((rule for rule in self.rules if isinstance(rule, Grammar)), None)

    @property
    def has_soft_rules(self) -> bool:
        return any(isinstance(rule, SoftRule) for rule in self.rules)

    @property
    def reads_logits(self) -> bool:
        """If so, the model gives the search its logits, and not yet their log-probabilities."""
        return any(isinstance(rule, SoftRule) and rule.reads_logits for rule in self.rules)


@dataclass(frozen=True, kw_only=True)
class Ranking:
    """What decides which finished hypotheses win, and when."""

    method: Method
    stop: StopRule
    n_best: int = 1


RAW = Ranking(method=Raw(), stop="exact")


@dataclass(frozen=True)
class Searched:
    """One sentence's search."""

    lists: list[list[Hypothesis]]  # one per ranking, winner first; empty if the model returned NaN
    end_steps: list[int]  # the steps at which its first three hypotheses finished
