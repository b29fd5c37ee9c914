"""The rule of `--json-schema`, `--regex` and `--grammar`, around llguidance's matchers.

It strikes tokens before any other rule runs, so that neither a term nor the length cap can put one
back. A hypothesis that is not complete at the cap therefore dies.

Shapes: N hypotheses, V vocabulary.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from beamcli.search.rules import Compiled, Rule, RuleStep
from beamcli.text.grammars import TokenBytes

if TYPE_CHECKING:
    from torch import Tensor


class Grammar(Rule):
    def __init__(self, text: str, vocabulary: TokenBytes) -> None:
        self.text, self.vocabulary = text, vocabulary

    def __reduce__(self) -> tuple[Any, ...]:
        return Grammar, (self.text, self.vocabulary)  # a matcher cannot be sent to a worker

    @cached_property
    def _first(self) -> Any:
        return self.vocabulary.matcher(self.text)

    def _for_search(self) -> Matchers:
        return Matchers(self._first.deep_copy(), self.vocabulary)

    def _compiled(self) -> Compiled:
        return Compiled("grammar")  # which C passes over, since `Matchers` does the work


class Matchers(Rule):
    """Those of one search. In the torch form, a hypothesis's state is its place among them."""

    def __init__(self, first: Any, vocabulary: TokenBytes) -> None:
        self._matchers, self._vocabulary = [first], vocabulary

    def extend(self, steps: Iterable[tuple[int, int]]) -> None:
        """Each new hypothesis is the place of an old one, and a token."""
        old, self._matchers = self._matchers, []
        for parent, token in steps:
            self._matchers.append(old[parent].deep_copy())
            self._matchers[-1].consume_token(max(token, 0))

    def struck(self, places: Iterable[int], size: int) -> Any:
        """-> numpy's mask [N,V]"""
        return ~self._vocabulary.allowed([self._matchers[place] for place in places], size)

    def start(self, position: Tensor) -> Tensor:
        return position.new_zeros(())

    def follow(self, state: Tensor, tokens: Tensor) -> Tensor:
        self.extend(zip(state.tolist(), tokens.tolist(), strict=True))
        return state.new_ones(len(state)).cumsum(0) - 1

    def _strike_first(self, logprobs: Tensor, step: RuleStep) -> None:
        mask = self.struck(step.state.tolist(), logprobs.size(1))
        logprobs.masked_fill_(step.state.new_zeros(0).bool().new_tensor(mask), float("-inf"))
