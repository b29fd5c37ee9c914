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
    def __init__(self, text: str, vocabulary: TokenBytes, ends_loops: bool = False) -> None:
        self.text, self.vocabulary, self._ends_loops = text, vocabulary, ends_loops

    def __reduce__(self) -> tuple[Any, ...]:
        return Grammar, (self.text, self.vocabulary, self._ends_loops)  # but no matcher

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
        return Matchers(self.first.deep_copy(), self.vocabulary, self._ends_loops)


class Matchers(Rule):
    """Those of one search. In the torch form, a hypothesis's state is its place among them."""

    def __init__(self, first: Any, vocabulary: TokenBytes, ends_loops: bool) -> None:
        from beamcli.search.json_loops import History, LoopExits  # it imports numpy

        self._states, self._vocabulary = [(first, History())], vocabulary
        self._exits = LoopExits(vocabulary.written) if ends_loops else None

    def extend(self, steps: Iterable[tuple[int, int]]) -> None:
        """Each new hypothesis is the place of an old one, and a token."""
        old, self._states, last = self._states, [], len(self._vocabulary.written) - 1
        for parent, token in steps:
            (matcher, history), token = old[parent], min(max(token, 0), last)  # it may be dead
            (matcher := matcher.deep_copy()).consume_token(token)
            self._states.append(
                (matcher, self._exits.after(history, token) if self._exits else history)
            )

    def struck(self, places: Sequence[int], size: int) -> Any:
        """-> numpy's mask [N,V]"""
        import numpy as np

        mask, real = np.ones((len(places), size), bool), len(self._vocabulary.written)
        for row, (matcher, history) in zip(
            mask, map(self._states.__getitem__, places), strict=True
        ):
            allowed = self._vocabulary.mask(matcher)[:real]
            allowed = self._exits.narrowed(allowed, history) if self._exits else allowed
            row[:real] = ~allowed[:size]
        return mask

    def start(self, position: Tensor) -> Tensor:
        return position.new_zeros(())

    def follow(self, state: Tensor, tokens: Tensor) -> Tensor:
        self.extend(zip(state.tolist(), tokens.tolist(), strict=True))
        return state.new_ones(len(state)).cumsum(0) - 1

    def _ruled_out(self, step: RuleStep, size: int) -> Tensor:
        return step.state.bool().new_tensor(self.struck(step.state.tolist(), size))
