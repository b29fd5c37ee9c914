"""The state of a search: its sentences, and their live and finished hypotheses.

Shapes: B sentences, K beams, N list entries, S source tokens, R room for the longest output.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from beamcli.results import Hypothesis
from beamcli.search.candidates import Candidates

Places = Tensor | slice  # fixed shapes always mean all rows, and a slice costs no operation


class Sentences(NamedTuple):
    """The sentences that are still being searched."""

    rows: Tensor  # [B]: their places in the whole batch
    caps: Tensor  # [B]: R, as floats
    text_mask: Tensor  # [B,S]: true in the source, but not in its prompt or padding
    seeds: Tensor  # [B]: all that a sentence's samples depend on
    prefixes: Tensor  # [B,tokens], padded with NO_TOKEN
    terms: Tensor  # [B,terms,tokens], likewise
    guards: Tensor  # [B,guards,2], likewise
    heads: Tensor  # [B,terms]: the longest of each term's alternatives, which may be itself
    prompts: Tensor  # [B,S] or [B,0]: what a language model has read, padded with NO_TOKEN
    copies: Tensor  # [B,copies,2], for `NoCopy`
    matches: Tensor  # [B,T,2], for `Matches`
    rewards: Tensor  # [B,T], likewise

    @staticmethod
    def start(caps: Tensor, *others: Tensor) -> "Sentences":
        """Given every field but the first."""
        return Sentences(torch.arange(len(caps), device=caps.device), caps.float(), *others)

    def by_group(self, groups: int) -> "Sentences":
        """Each as many times as it has groups."""
        return Sentences.start(*(tensor.repeat_interleave(groups, 0) for tensor in self[1:]))

    def keep(self, sentences: Places) -> "Sentences":
        return Sentences(*(tensor[sentences] for tensor in self))


class Beams(NamedTuple):
    """Hypotheses of one length, best first. A total of -inf marks a place that holds none."""

    totals: Tensor  # [B,K]
    running: Tensor  # [B,K]: the totals less all diversity penalties so far
    ids: Tensor  # [B,K,R], with zeros after the tokens so far
    token_logprobs: Tensor  # [B,K,R]

    @staticmethod
    def start(batch: int, width: int, room: int, device: torch.device) -> "Beams":
        """The one hypothesis of no tokens that each sentence starts from, in `width` places."""
        history = torch.zeros(batch, width, room, dtype=torch.float32, device=device)
        totals = history.new_zeros(batch, width)
        totals[:, 1:] = -math.inf
        return Beams(totals, totals.clone(), history.long(), history)

    def extend(self, chosen: Candidates, position: Tensor) -> "Beams":
        def grown(history: Tensor, last: Tensor) -> Tensor:
            return entries(history, chosen.parents).index_copy_(2, position, last[:, :, None])

        return Beams(
            chosen.totals,
            chosen.running,
            grown(self.ids, chosen.tokens),
            grown(self.token_logprobs, chosen.token_logprobs),
        )

    def keep(self, sentences: Places) -> "Beams":
        return Beams(*(tensor[sentences] for tensor in self))


class Step(NamedTuple):
    """What one step found."""

    length: Tensor  # [1], as a float
    groups: int  # so many neighbouring rows are in truth one sentence
    sentences: Sentences
    top: Candidates  # the best K
    ends: Tensor  # [B,K]: which of them finish
    rows: Places  # the sentences' own, in the whole batch
    ending: Places  # the sentences in which any may
    ended: Beams  # those sentences' top candidates, as whole hypotheses
    survivors: Candidates
    attention: Callable[[], Tensor]  # -> [B,K,S], of the beams that the step extended
    held_back: Tensor | None  # [B,K]: those whose end a missing term first puts off


class FinishedPool:
    """Each sentence's best N finished hypotheses. A sentence keeps its row to the end."""

    def __init__(self, caps: Tensor, size: int, room: int, groups: int) -> None:
        batch, device = len(caps), caps.device
        self._caps, self._groups = caps, groups
        self.scores = torch.full((batch, size), -math.inf, dtype=torch.float32, device=device)
        self.counts = torch.zeros(batch, dtype=torch.long, device=device)  # all that ever finished
        self._totals = torch.zeros_like(self.scores)
        self._lengths = self.counts.new_zeros(batch, size)
        self._keys = self.counts.new_zeros(batch, size)  # of their texts, where those must differ
        self._ids = self.counts.new_zeros(batch, size, room)
        self._token_logprobs = self.scores.new_zeros(batch, size, room)

    def add(
        self,
        rows: Places,
        ended: Beams,
        length: Tensor,
        scores: Tensor,
        fixed: Tensor,
        keys: Tensor | None,
    ) -> None:
        """Merge in the hypotheses whose score [rows,K] is finite. At a tie the earlier one wins.

        `fixed` [rows] marks the lists whose first entry stays first. Of a sentence's hypotheses
        with equal `keys` [rows,K], only the best is kept.
        """
        size = self.scores.size(1)
        self.counts[rows] += scores.isfinite().sum(1)
        if keys is not None:
            scores = self._without_repeats(rows, keys, scores, fixed)
        priority = torch.cat([self.scores[rows], scores], 1)
        priority[:, 0].masked_fill_(fixed, math.inf)
        order = priority.argsort(dim=1, descending=True, stable=True)[:, :size]
        for kept, new in (
            (self.scores, scores),
            (self._totals, ended.totals),
            (self._lengths, length.long().expand_as(scores)),
            (self._ids, ended.ids),
            (self._token_logprobs, ended.token_logprobs),
            *([] if keys is None else [(self._keys, keys)]),
        ):
            kept[rows] = entries(torch.cat([kept[rows], new], 1), order)

    def _without_repeats(self, rows: Places, keys: Tensor, scores: Tensor, fixed: Tensor) -> Tensor:
        """Strikes the repeats among the kept scores, and gives the new scores without theirs."""
        size, groups = self.scores.size(1), self._groups
        shape = len(scores) // groups, -1
        merged = torch.cat([self.scores[rows], scores], 1)
        is_kept = torch.arange(merged.size(1), device=scores.device) < size
        priority = merged.clone()
        priority[:, 0].masked_fill_(fixed, math.inf)
        # At a tie a kept one wins, or two groups could take a text from each other for ever.
        order = (~is_kept).repeat(groups).byte().argsort(stable=True)
        order = order[priority.view(shape)[:, order].argsort(dim=1, descending=True, stable=True)]
        repeated = repeats(torch.cat([self._keys[rows], keys], 1).view(shape).gather(1, order))
        repeated = torch.empty_like(repeated).scatter_(1, order, repeated)
        merged = merged.masked_fill(repeated.view_as(merged), -math.inf)
        self.scores[rows] = merged[:, :size]
        return merged[:, size:]

    def ids(self, rows: slice) -> list[list[int]]:
        is_held = self.scores[rows].isfinite()
        held = zip(self._ids[rows][is_held], self._lengths[rows][is_held].tolist(), strict=True)
        return [ids[:length].tolist() for ids, length in held]

    def lists(self) -> list[list[Hypothesis]]:
        longest, groups = int(self._lengths.max()), self._groups
        histories = (self._ids[:, :, :longest], self._token_logprobs[:, :, :longest])
        finished = self._lengths != self._caps[:, None]
        columns = (self.scores, self._totals, self._lengths, finished, *histories)
        return [
            [
                Hypothesis.of_tokens(score, total, ids[:length], logprobs, ended, row % groups)
                for score, total, length, ended, ids, logprobs in zip(*sentence, strict=True)
                if math.isfinite(score)
            ]
            for row, sentence in enumerate(
                zip(*(column.tolist() for column in columns), strict=True)
            )
        ]


def entries(tensor: Tensor, columns: Tensor) -> Tensor:
    """tensor [B,K,...] at each sentence's own columns [B,C] -> [B,C,...]"""
    rest = tensor.shape[2:]
    return tensor.gather(1, columns[(..., *[None] * len(rest))].expand(-1, -1, *rest))


def last_tokens(prefixes: Tensor, position: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """-> [B,K,count], and which of them exist [count]. The others repeat the first token."""
    places = position + torch.arange(-count, 0, device=position.device)
    return prefixes.index_select(2, places.clamp(min=0)), places >= 0


def repeats(keys: Tensor) -> Tensor:
    """Whether each key [B,C] has occurred before in its row."""
    ordered, order = keys.sort(dim=1, stable=True)
    repeated = pad(ordered[:, 1:] == ordered[:, :-1], (1, 0))
    return torch.empty_like(repeated).scatter_(1, order, repeated)
