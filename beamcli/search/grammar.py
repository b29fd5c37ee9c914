"""The rule of `--json-schema`, `--regex` and `--grammar`, around llguidance's matchers.

What it rules out, neither a term nor the length cap can put back. A hypothesis that is not complete
at the cap therefore dies.

Shapes: N hypotheses, V vocabulary.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from beamcli.search.rules import Rule, RuleStep
from beamcli.text.token_bytes import TokenBytes

if TYPE_CHECKING:
    from torch import Tensor


class Grammar(Rule):
    def __init__(self, text: str, vocabulary: TokenBytes) -> None:
        self.text, self.vocabulary = text, vocabulary

    def __reduce__(self) -> tuple[Any, ...]:
        return Grammar, (self.text, self.vocabulary)  # a matcher cannot be sent to a worker

    @cached_property
    def first(self) -> Any:
        """The matcher of an empty output."""
        return self.vocabulary.matcher(self.text)

    def text_of(self, ids: Iterable[int]) -> str:
        """Exactly what the tokens write, but for a first space that the grammar did not ask for."""
        text, again = b"".join(self.vocabulary.written[at] for at in ids), self.first.deep_copy()
        # Any output may begin with one space, so a text that matches after another needs its own.
        is_needed = again.consume_tokens(self.vocabulary(b" " + text)) and again.is_accepting()
        return (text if is_needed else text.removeprefix(b" ")).decode(errors="replace")

    def _for_search(self) -> Matchers:
        return Matchers(self.first.deep_copy(), self.vocabulary)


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

    def struck(self, places: Sequence[int], size: int) -> Any:
        """-> numpy's mask [N,V]"""
        import numpy as np  # too slow an import for every run

        mask, real = np.ones((len(places), size), bool), min(size, len(self._vocabulary.written))
        for row, place in zip(mask, places, strict=True):
            row[:real] = ~self._vocabulary.mask(self._matchers[place])[:real]
        return mask

    def start(self, position: Tensor) -> Tensor:
        return position.new_zeros(())

    def follow(self, state: Tensor, tokens: Tensor) -> Tensor:
        self.extend(zip(state.tolist(), tokens.tolist(), strict=True))
        return state.new_ones(len(state)).cumsum(0) - 1

    def _ruled_out(self, step: RuleStep, size: int) -> Tensor:
        return step.state.bool().new_tensor(self.struck(step.state.tolist(), size))
