"""Rules on the next token. Each is a small class, and a search applies a list of them.

This module uses tensors only through their methods, so a plan can hold rules without torch.

Shapes: N hypotheses, R room for an output's tokens, V vocabulary.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, NamedTuple

from beamcli.options import DecodeOptions
from beamcli.plugins import instantiate, resolve, running_plugins

if TYPE_CHECKING:
    from torch import Tensor

NO_TOKEN = -1


class RuleStep(NamedTuple):
    """What a rule is shown of the hypotheses that are about to get their next token."""

    written: Tensor  # [N,R]: each one's tokens so far, then NO_TOKEN
    position: Tensor  # [1]: how many tokens each has
    start_ids: tuple[int, ...]  # what the decoder read before those
    end_id: int
    logits: Any = None  # [N,V], for soft rules alone
    guards: Any = None  # [N,any,2], for `Guards`
    state: Any = None  # [N,...], for a rule that has one
    prompt: Any = None  # [N,any]: a language model's tokens, then NO_TOKEN. Empty for other models.
    sentences: Any = None  # each one's row of `Sentences`, for the built-in rules

    def last(self, count: int) -> Tensor:
        """Each hypothesis's last tokens [N,count], with NO_TOKEN before its start."""
        places = self.position - count - 1 + self.position.new_ones(count).cumsum(0)
        return self.written.index_select(1, places.clamp(min=0)).where(places >= 0, NO_TOKEN)


class Compiled(NamedTuple):
    """A built-in rule as kernels/c/rules.c takes it."""

    kind: str
    numbers: tuple[int, ...] = ()
    tables: tuple[Any, ...] = ()  # numpy's arrays


class Rule:
    """A rule that must remember more than `written` tells has a state, which follows the beams."""

    def for_vocabulary(self, texts: Sequence[str]) -> Rule:
        """The rule to use for a model whose tokens add these texts, with any space before them."""
        return self

    def start(self, position: Tensor) -> Tensor | None:
        """The state of an empty hypothesis, on the device of `position`."""
        return None

    def follow(self, state: Tensor, tokens: Tensor) -> Tensor:
        """The states [N,...] after these tokens [N]."""
        return state

    def _follow(self, state: Tensor, tokens: Tensor, logprobs: Tensor) -> Tensor:
        """For a built-in rule that also needs the model's log-probabilities [N] of the tokens."""
        return self.follow(state, tokens)

    def _for_search(self) -> Rule:
        """For a rule whose states no tensor can hold, a copy that keeps those of one search."""
        return self

    def _ruled_out(self, step: RuleStep, size: int) -> Tensor | None:
        """The mask [N,size] of tokens that nothing may force."""
        return None

    def _compiled(self) -> Compiled | None:
        return None

    def _ending(self, state: Tensor, tokens: Tensor) -> Tensor | bool:
        """Whether these tokens end their hypotheses, as the end token does."""
        return False

    def _adjust_last(self, scores: Tensor, logprobs: Tensor, step: RuleStep) -> None:
        """After all soft rules, when no score is above 0 any more. None may be afterwards."""

    def _strike_last(self, scores: Tensor, step: RuleStep) -> None:
        """After all other rules and the terms."""


class HardRule(Rule, ABC):
    """Forbids tokens. Nothing is renormalised, so the others keep their scores."""

    @abstractmethod
    def forbidden(self, step: RuleStep) -> Tensor:
        """The ids [N,any] that may not come next, padded with NO_TOKEN, or a mask [N,V].

        Either may leave out N, to hold for all hypotheses.
        """

    @property
    def span(self) -> int | None:
        """If set, an overdue term may break the rule with so many tokens of its own."""
        return None


class SoftRule(Rule, ABC):
    """Changes the scores that the search adds up, which start as the model's log-probabilities."""

    reads_logits = True  # without them, the model's own quicker softmax serves

    @abstractmethod
    def adjust(self, scores: Tensor, step: RuleStep) -> Tensor:
        """-> the new scores [N,V]. It may change `scores` in place."""


@dataclass(frozen=True)
class RepetitionPenalty(SoftRule):
    """Keskar et al. (2019), as in transformers, where only a beam search normalises first."""

    repetition_penalty: float
    beam: int = DecodeOptions.beam
    strategy: str = DecodeOptions.strategy

    def adjust(self, scores: Tensor, step: RuleStep) -> Tensor:
        on_logits = self.beam == 1 or self.strategy == "sample"
        values, penalty = step.logits if on_logits else scores, self.repetition_penalty
        starts = [step.written.new_full([len(values), 1], token) for token in step.start_ids]
        starts = [step.prompt] if step.prompt is not None and step.prompt.size(1) else starts
        seen = (
            tokens.where(tokens != NO_TOKEN, starts[0][:, :1]) for tokens in (step.written, *starts)
        )
        old = [(tokens, values.gather(1, tokens)) for tokens in seen]
        values = values.clone() if on_logits else values
        for tokens, value in old:
            values.scatter_(1, tokens, (value * penalty).where(value < 0, value / penalty))
        return values.log_softmax(1) if on_logits else values


@dataclass(frozen=True)
class MinLength(HardRule):
    min_length: int

    def forbidden(self, step: RuleStep) -> Tensor:
        ends = step.written.new_full([len(step.written), 1], step.end_id)
        return ends.where(step.position + 1 < self.min_length, NO_TOKEN)

    def _compiled(self) -> Compiled:
        return Compiled("min-length", (self.min_length,))


@dataclass(frozen=True)
class NotFirst(HardRule):
    token: int

    def forbidden(self, step: RuleStep) -> Tensor:
        return step.position.new_full([1], self.token).where(step.position == 0, NO_TOKEN)

    def _compiled(self) -> Compiled:
        return Compiled("not-first", (self.token,))


@dataclass(frozen=True)
class NoRepeatNgram(HardRule):
    no_repeat_ngram: int

    @property
    def span(self) -> int:
        return self.no_repeat_ngram

    def forbidden(self, step: RuleStep) -> Tensor:
        if self.span > step.written.size(1):
            return step.written[:, :0]
        ngrams = step.written.unfold(1, self.span, 1)  # [N,starts,span]
        begun = (ngrams[:, :, :-1] == step.last(self.span - 1)[:, None]).all(2)
        return ngrams[:, :, -1].where(begun, NO_TOKEN)

    def _compiled(self) -> Compiled:
        return Compiled("no-repeat", (self.span,))


class BanTables(NamedTuple):
    """A trie of bans with tokens as edges, in numpy's arrays or torch's. Node 0 is no node."""

    breaks: Any  # [V]: whether a word can begin after the token
    whole: Any  # [2,V]: the tokens that are a ban by themselves, within a word and after a break
    starts: Any  # [2,V,any]: the nodes that a token leads to from the root, likewise
    # Two tables in runs: where each run starts, and rows with room for the longest run behind them
    edge_runs: Any  # by key modulo their number
    edges: Any  # [any,2]: the key node x V + token, and the next node
    last_runs: Any  # by node
    lasts: Any  # [any,2]: a node, and a token that would complete a ban from there
    # 0, 1, 2, ... for the longest run of each
    edge_places: Any
    last_places: Any


class Bans(HardRule):
    """A hypothesis's state is whether it is at a break, then the nodes of the bans it has begun.

    Each step looks up only those nodes, so its cost does not grow with the number of bans.
    """

    def __init__(self, tables: BanTables, most_begun: int) -> None:
        self._arrays, self._most_begun = tables, most_begun
        self._tables = tables

    def start(self, position: Tensor) -> Tensor:
        if self._tables is self._arrays:
            kinds = (position.bool() if a.dtype == bool else position for a in self._arrays)
            self._tables = BanTables(
                *(k.new_tensor(a) for k, a in zip(kinds, self._arrays, strict=True))
            )
        return (position.new_ones(1 + self._most_begun).cumsum(0) == 1).long()

    def forbidden(self, step: RuleStep) -> Tensor:
        tables, nodes = self._tables, step.state[:, 1:, None]
        owners, tokens = tables.lasts[tables.last_runs[nodes] + tables.last_places].unbind(3)
        spare = tables.whole.size(1) - 1  # V counts one token beyond the vocabulary
        tokens = tokens.where(owners == nodes, spare).flatten(1)
        return tables.whole.index_select(0, step.state[:, 0]).scatter_(1, tokens, True)[:, :spare]

    def follow(self, state: Tensor, tokens: Tensor) -> Tensor:
        tables, size = self._tables, len(self._tables.breaks)
        tokens = tokens.clamp(0, size - 1)
        wanted = state[:, 1:, None] * size + tokens[:, None, None]
        places = tables.edge_runs[wanted % len(tables.edge_runs)] + tables.edge_places
        keys, ends = tables.edges[places].unbind(3)  # [N,most begun,run]
        nodes = state.new_empty(len(state), self._most_begun + tables.starts.size(2))
        nodes[:, : self._most_begun] = (ends * (keys == wanted)).amax(2)
        nodes[:, self._most_begun :] = tables.starts[state[:, 0], tokens]
        state = state.clone()
        state[:, 0], state[:, 1:] = tables.breaks[tokens], nodes.topk(self._most_begun).values
        return state

    def _compiled(self) -> Compiled:
        *tables, edge_places, last_places = arrays = self._arrays
        runs = len(arrays.edge_runs), len(edge_places), len(last_places)
        return Compiled("bans", (*arrays.starts.shape[1:], *runs), tuple(tables))


class Tabled(Rule):
    """Its tables are numpy's until a search starts, and then tensors on that search's device."""

    def __init__(self, *arrays: Any) -> None:
        self._arrays, self._tables = arrays, list[Any]()

    def start(self, position: Tensor) -> Tensor:
        self._tables = self._tables or [position.new_tensor(array) for array in self._arrays]
        return position.new_ones(())


class Trie(Tabled):
    """Its nodes are numbered level by level, so that a node's children are neighbours.

    The first tables are each node's first child, each node's token, and 0, 1, ... for the most
    children. Node 1 is the root, and node 0 leads nowhere.
    """

    def _children(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """-> their nodes [N,most], and their tokens, with the vocabulary's size where none is"""
        firsts, tokens, places = self._tables[:3]
        children = firsts[nodes, None] + places
        children = children.where(children < firsts[nodes + 1, None], 0)
        return children, tokens[children]

    def _child(self, nodes: Tensor, tokens: Tensor) -> Tensor:
        children, their_tokens = self._children(nodes)
        return (children * (their_tokens == tokens[:, None])).amax(1)


class Choices(Trie, HardRule):
    """A hypothesis's state is its node."""

    def __init__(self, *arrays: Any, size: int) -> None:
        super().__init__(*arrays)
        self.size = size

    def forbidden(self, step: RuleStep) -> Tensor:
        mask = (step.state >= 0)[:, None].repeat(1, self.size + 1)
        return mask.scatter_(1, self._children(step.state)[1], False)[:, : self.size]

    def follow(self, state: Tensor, tokens: Tensor) -> Tensor:
        return self._child(state, tokens)

    def _strike_last(self, scores: Tensor, step: RuleStep) -> None:
        scores[:, self.size :].fill_(-math.inf)  # nor is the padding of an output layer a choice

    def _compiled(self) -> Compiled:
        return Compiled("choices", (), self._arrays[:2])


class StopTexts(Tabled):
    """The token that completes one of the texts ends its hypothesis, as the end token does.

    The table [states,V] gives the next state: 1 if no text is begun, and 0 if one is complete.
    """

    def follow(self, state: Tensor, tokens: Tensor) -> Tensor:
        (table,) = self._tables
        return table[state, tokens.clamp(max=table.size(1) - 1)]

    def _ending(self, state: Tensor, tokens: Tensor) -> Tensor:
        return self.follow(state, tokens) == 0

    def _strike_last(self, scores: Tensor, step: RuleStep) -> None:
        """What may not end yet may not stop either."""
        completing = self._tables[0][step.state] == 0
        strike(scores, completing & scores[:, step.end_id, None].isneginf())

    def _compiled(self) -> Compiled:
        return Compiled("stop-texts", self._arrays[0].shape[1:], self._arrays)


class AfterPrefix(Tabled, HardRule):
    """Its table [V] marks the tokens that may not be the first after a sentence's prefix."""

    def forbidden(self, step: RuleStep) -> Tensor:
        is_next = (step.sentences.prefixes != NO_TOKEN).sum(1, keepdim=True) == step.position
        return is_next & self._tables[0].bool()

    def _compiled(self) -> Compiled:
        return Compiled("after-prefix", self._arrays[0].shape, self._arrays)


@dataclass(frozen=True)
class Guards(HardRule):
    """A sentence's guard (a, b) lets token a come once, and only after b if b is a token."""

    def forbidden(self, step: RuleStep) -> Tensor:
        # Every hypothesis has a place left, and so "has" NO_TOKEN.
        has = (step.guards[:, :, :, None] == step.written[:, None, None]).any(3)
        return step.guards[:, :, 0].where(has[:, :, 0] | ~has[:, :, 1], NO_TOKEN)

    def _compiled(self) -> Compiled:
        return Compiled("guards")


def strike(scores: Tensor, tokens: Tensor) -> None:
    """`tokens` are what `HardRule.forbidden` gives."""
    tokens = tokens.to(scores.device).expand(len(scores), -1)
    if str(tokens.dtype) == "torch.bool":  # an output layer may be padded beyond a mask
        scores[:, : tokens.size(1)].masked_fill_(tokens[:, : scores.size(1)], -math.inf)
        return
    penalties = scores.new_zeros(tokens.shape).masked_fill_(tokens != NO_TOKEN, -math.inf)
    scores.scatter_add_(1, tokens.clamp(min=0), penalties)


# The rules that have flags. Their fields are filled from the options of the same names, and a rule
# applies if its first option is set.
RULES: list[Any] = [RepetitionPenalty, MinLength, NoRepeatNgram]


def rules_of(options: DecodeOptions, token_texts: Callable[[], Sequence[str]]) -> list[Rule]:
    values = ([getattr(options, entry.name) for entry in fields(kind)] for kind in RULES)
    rules = [kind(*row) for kind, row in zip(RULES, values, strict=True) if row[0] is not None]
    for given in options.rule or ():
        rule = instantiate(resolve(given, "--rule", (HardRule, SoftRule)))
        with running_plugins():  # a copy, so that the user's object can serve several models
            rule = copy(rule)
            rules.append(rule.for_vocabulary(token_texts()) or rule)
    return rules
