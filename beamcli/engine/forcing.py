"""Making a model read given outputs, to learn what it makes of them.

Shapes: B sources, N targets, T tokens of the longest, S source tokens.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from beamcli.engine.batching import Budget
from beamcli.engine.encoding import Encoding
from beamcli.search.bonuses import coverage
from beamcli.search.methods import Method
from beamcli.search.state import Found


class Encoded(NamedTuple):
    encoding: Encoding
    own_tokens: Tensor  # [B,S]
    expected_lengths: Tensor  # [B]

    def select(self, rows: Tensor) -> "Encoded":
        return Encoded(
            self.encoding.select(rows), self.own_tokens[rows], self.expected_lengths[rows]
        )


class Forcing:
    def __init__(self, method: Method, start_ids: list[int], sources: Encoded) -> None:
        self._method, self._sources = method, sources
        *self._lead_ids, self._start_id = start_ids
        # Only a step tells its attention.
        self._in_one_pass = sources.encoding.can_teacher_force and not method.coverage_weight

    def score(
        self, targets: Sequence[list[list[int]]], budget: Budget, before_chunk: Callable[[], None]
    ) -> list[list[Found]]:
        """Each source's targets, in chunks of similar length."""
        flat = [(owner, ids) for owner, own in enumerate(targets) for ids in own]
        order = sorted(range(len(flat)), key=lambda index: -len(flat[index][1]))
        # Each target has its own copy of its source's memory.
        sizes = [max(len(flat[index][1]), self._sources.own_tokens.size(1)) for index in order]
        limit = budget.forced_tokens if self._in_one_pass else budget.tokens
        found: dict[int, Found] = {}
        for chunk in chunks(sizes, limit):
            before_chunk()
            owners, ids = zip(*(flat[index] for index in order[chunk]), strict=True)
            found.update(zip(order[chunk], self._score_chunk(owners, ids), strict=True))
        in_order = (found[index] for index in range(len(flat)))
        return [[next(in_order) for _ in own] for own in targets]

    def _score_chunk(self, owners: Sequence[int], ids: Sequence[list[int]]) -> list[Found]:
        """The longest target comes first."""
        device, width = self._sources.own_tokens.device, len(ids[0])
        sources = self._sources.select(torch.tensor(owners, device=device))
        rows = [[self._start_id, *own] + [self._start_id] * (width - len(own)) for own in ids]
        tokens = torch.tensor(rows, device=device)  # [N,T+1]
        lengths = torch.tensor(list(map(len, ids)), device=device)
        mask = torch.arange(width, device=device) < lengths[:, None]

        logprobs = torch.zeros_like(mask, dtype=torch.float32)
        bonus: Tensor | float = 0.0
        if self._in_one_pass:
            logprobs[mask] = self._in_a_pass(sources.encoding, tokens, mask)
        else:
            bonus = self._step_by_step(sources, tokens, mask, logprobs)
        totals = logprobs.sum(1)
        scores = self._method.score(totals, lengths.float(), sources.expected_lengths) + bonus
        columns = scores.tolist(), totals.tolist(), ids, logprobs.tolist()
        return [
            Found(score, total, own, padded[: len(own)], capped=False, group=0)
            for score, total, own, padded in zip(*columns, strict=True)
        ]

    def _in_a_pass(self, encoding: Encoding, tokens: Tensor, mask: Tensor) -> Tensor:
        lead = tokens.new_tensor(self._lead_ids).expand(len(tokens), -1)
        read, wanted = (pad(mask, (lead.size(1), 0), value=own) for own in (True, False))
        return encoding.teacher_force(torch.cat([lead, tokens], 1), read)[wanted[read]]

    def _step_by_step(
        self, sources: Encoded, tokens: Tensor, mask: Tensor, logprobs: Tensor
    ) -> Tensor:
        """Fills `logprobs` [N,T]. -> the method's coverage penalty [N]"""
        stepper = sources.encoding.start_stepper(self._lead_ids)
        received = torch.zeros_like(sources.own_tokens, dtype=torch.float32)
        rows = torch.arange(len(tokens), device=tokens.device)
        for position, count in enumerate(mask.sum(0).tolist()):
            if count < len(rows):
                rows = rows[:count]
                stepper.keep(rows)
            last = tokens[:count, position, None]
            own = stepper.step(last, torch.zeros_like(last), rows, position)
            logprobs[:count, position] = own[rows, tokens[:count, position + 1]]
            if self._method.coverage_weight:
                received[:count] += stepper.attention()[:, 0]
        return self._method.coverage_weight * coverage(received, sources.own_tokens)


def chunks(sizes: Sequence[int], limit: int) -> Iterator[slice]:
    """Runs whose sizes add up to at most `limit`, or of one item."""
    start = total = 0
    for index, size in enumerate(sizes):
        if total and total + size > limit:
            yield slice(start, index)
            start, total = index, 0
        total += size
    if total:
        yield slice(start, len(sizes))
