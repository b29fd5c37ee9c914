"""The rule of `--boost`: a reward along a trie of phrases, taken back if a phrase is left.

The reward is a refund of most of what the phrase's tokens cost, up to a limit. So a total never
rises, as the top-k and the stop rules need, and no row has to be shifted, which could not be taken
back. Nor can a hypothesis gain by adding a phrase: the phrase must replace something.

Like rules.py, this module uses tensors only through their methods.

Shapes: N hypotheses, T tokens that are tried after each, V vocabulary.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from beamcli.search.rules import Compiled, RuleStep, SoftRule, Trie

if TYPE_CHECKING:
    from torch import Tensor

NAT = 256  # rewards are whole numbers of these parts, so that they add up exactly
RECENT = 16  # tokens; a node that was passed within so many earns nothing, or a phrase could loop


class BoostTables(NamedTuple):
    """Those by token have one more entry, for all tokens beyond the vocabulary."""

    firsts: Any  # these three are a `Trie`'s, but the places need not hold the root's children
    tokens: Any
    places: Any
    limits: Any  # by node: the most that a hypothesis may hold there
    completes: Any  # by node: whether a phrase ends there
    starts: Any  # by token: the root's child
    opens: Any  # by token: whether a word ends before it
    closes: Any  # by token: whether a word ends after it


class Boosts(Trie, SoftRule):
    """A hypothesis's state is the reward that it may yet lose, whether it is within a word, and
    its RECENT last nodes, the newest first."""

    reads_logits = False

    def __init__(self, tables: BoostTables, refund: int) -> None:
        """`refund` is the reward for each nat that a token costs, and less than NAT."""
        super().__init__(*tables)
        self._refund, self._roots = refund, slice(2, int(tables.firsts[2]))

    def start(self, position: Tensor) -> Tensor:
        return super().start(position).new_zeros(2 + RECENT)

    def adjust(self, scores: Tensor, step: RuleStep) -> Tensor:
        return scores

    def _adjust_last(self, scores: Tensor, logprobs: Tensor, step: RuleStep) -> None:
        tables, state = BoostTables(*self._tables), step.state
        is_last = step.position + 1 >= step.sentences.caps[:, None]
        roots = tables.tokens[self._roots].expand(len(state), -1)
        children, tokens = self._children(state[:, 2])
        tokens = tokens.where(children > 0, step.end_id)  # which never earns anything
        rewarded = []
        # The children come last, since going on with a phrase goes before starting one.
        for tried, nodes in ((roots, roots * 0), (tokens, children)):
            nodes, held = self._moves(state, tried, nodes, logprobs.gather(1, tried))
            held = held.where(~is_last | (tables.completes[nodes] > 0), 0)
            change = (held - self._at_stake(state, tried)) / NAT
            rewarded.append((tried, (scores.gather(1, tried) + change).clamp(max=0)))
        every = (state.new_ones(scores.size(1)).cumsum(0) - 1).clamp(max=len(tables.opens) - 1)
        scores.sub_(self._at_stake(state, every), alpha=1 / NAT)
        for tried, values in rewarded:
            scores.scatter_(1, tried, values)

    def _follow(self, state: Tensor, tokens: Tensor, logprobs: Tensor) -> Tensor:
        tables = BoostTables(*self._tables)
        tokens = tokens.clamp(0, len(tables.opens) - 1)
        children = self._child(state[:, 2], tokens)
        nodes, held = self._moves(state, tokens[:, None], children[:, None], logprobs[:, None])
        state = state.roll(1, 1)
        state[:, 0], state[:, 1], state[:, 2] = held[:, 0], 1 - tables.closes[tokens], nodes[:, 0]
        return state

    def _is_apart(self, state: Tensor, tokens: Tensor) -> Tensor:
        """Whether a word ends before each token, [N,T]."""
        return (state[:, 1:2] == 0) | (BoostTables(*self._tables).opens[tokens] > 0)

    def _at_stake(self, state: Tensor, tokens: Tensor) -> Tensor:
        """The reward so far [N,T], unless the token makes it final by ending a phrase's word."""
        is_complete = BoostTables(*self._tables).completes[state[:, 2:3]] > 0
        return state[:, :1].float().where(~(is_complete & self._is_apart(state, tokens)), 0)

    def _moves(
        self, state: Tensor, tokens: Tensor, children: Tensor, logprobs: Tensor
    ) -> tuple[Tensor, Tensor]:
        """-> the node after each token, and the reward that is then at stake, [N,T] each"""
        tables = BoostTables(*self._tables)
        nodes = children.where(children > 0, tables.starts[tokens] * self._is_apart(state, tokens))
        carried = self._at_stake(state, tokens).where(children > 0, 0)
        is_new = (nodes[:, :, None] != state[:, None, 2:]).all(2)
        room = (tables.limits[nodes] - carried).clamp(min=0) * is_new
        return nodes, carried + (logprobs * -self._refund).minimum(room).trunc()

    def _compiled(self) -> Compiled:
        firsts, tokens, _, *others = self._arrays
        return Compiled("boosts", (len(others[-1]) - 1, self._refund), (firsts, tokens, *others))
