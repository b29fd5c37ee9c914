"""The state of a search: its sentences, and their live and finished hypotheses.

Shapes: B sentences, K beams, N list entries, S source tokens, R room for the longest output.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from beamcli.results import Hypothesis
from beamcli.search.candidates import Candidates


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

    @staticmethod
    def start(
        caps: Tensor,
        text_mask: Tensor,
        seeds: Tensor,
        prefixes: Tensor | None = None,
        terms: Tensor | None = None,
        guards: Tensor | None = None,
        heads: Tensor | None = None,
        prompts: Tensor | None = None,
    ) -> "Sentences":
        rows = torch.arange(len(caps), device=caps.device)
        prefixes = rows.new_zeros(len(rows), 0) if prefixes is None else prefixes
        terms = rows.new_zeros(len(rows), 0, 0) if terms is None else terms
        guards = rows.new_zeros(len(rows), 0, 2) if guards is None else guards
        if heads is None:
            heads = torch.arange(terms.size(1), device=caps.device).repeat(len(rows), 1)
        prompts = rows.new_zeros(len(rows), 0) if prompts is None else prompts
        return Sentences(
            rows, caps.float(), text_mask, seeds, prefixes, terms, guards, heads, prompts
        )

    def by_group(self, groups: int) -> "Sentences":
        """Each as many times as it has groups."""
        return Sentences.start(*(tensor.repeat_interleave(groups, 0) for tensor in self[1:]))

    def keep(self, sentences: Tensor | slice) -> "Sentences":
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

    def keep(self, sentences: Tensor | slice) -> "Beams":
        return Beams(*(tensor[sentences] for tensor in self))


class Step(NamedTuple):
    """What one step found."""

    length: Tensor  # [1], as a float
    groups: int  # so many neighbouring rows are in truth one sentence
    sentences: Sentences
    top: Candidates  # the best K
    ends: Tensor  # [B,K]: which of them finish
    ending: Tensor  # the sentences in which any may
    ended: Beams  # those sentences' top candidates, as whole hypotheses
    survivors: Candidates
    attention: Callable[[], Tensor]  # -> [B,K,S], of the beams that the step extended
    held_back: Tensor | None  # [B,K]: those whose end a missing term first puts off


class FinishedPool:
    """Each sentence's best N finished hypotheses. A sentence keeps its row to the end."""

    def __init__(self, caps: Tensor, size: int, room: int) -> None:
        batch, device = len(caps), caps.device
        self._caps = caps
        self.scores = torch.full((batch, size), -math.inf, dtype=torch.float32, device=device)
        self.counts = torch.zeros(batch, dtype=torch.long, device=device)  # all that ever finished
        self._totals = torch.zeros_like(self.scores)
        self._lengths = self.counts.new_zeros(batch, size)
        self._ids = self.counts.new_zeros(batch, size, room)
        self._token_logprobs = self.scores.new_zeros(batch, size, room)

    def add(
        self, rows: Tensor, ended: Beams, length: Tensor, scores: Tensor, fixed: Tensor
    ) -> None:
        """Merge in the hypotheses whose score [rows,K] is finite. At a tie the earlier one wins.

        `fixed` [rows] marks the lists whose first entry stays first.
        """
        size = self.scores.size(1)
        priority = torch.cat([self.scores[rows], scores], 1)
        priority[:, 0].masked_fill_(fixed, math.inf)
        order = priority.argsort(dim=1, descending=True, stable=True)[:, :size]
        for kept, new in (
            (self.scores, scores),
            (self._totals, ended.totals),
            (self._lengths, length.long().expand_as(scores)),
            (self._ids, ended.ids),
            (self._token_logprobs, ended.token_logprobs),
        ):
            kept[rows] = entries(torch.cat([kept[rows], new], 1), order)
        self.counts[rows] += scores.isfinite().sum(1)

    def lists(self, groups: int) -> list[list[Hypothesis]]:
        longest = int(self._lengths.max())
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
    return tensor[torch.arange(len(tensor), device=tensor.device)[:, None], columns]


def last_tokens(prefixes: Tensor, position: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """-> [B,K,count], and which of them exist [count]. The others repeat the first token."""
    places = position + torch.arange(-count, 0, device=position.device)
    return prefixes.index_select(2, places.clamp(min=0)), places >= 0
