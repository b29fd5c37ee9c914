"""Making a model read given outputs, to learn what it makes of them.

Shapes: B sources, N targets, T tokens of the longest, S source tokens.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from beamcli.engine.backend import Backend, Encoded
from beamcli.engine.interface import Plan
from beamcli.results import Hypothesis
from beamcli.search.bonuses import coverage


@dataclass(frozen=True)
class Forcing:
    backend: Backend
    plan: Plan
    encoded: Encoded
    text_mask: Tensor  # [B,S]
    expected_lengths: Tensor  # [B]

    @property
    def _in_one_pass(self) -> bool:
        needs_attention = self.plan.ranking.method.coverage_weight  # which only a step tells
        return "teacher_force" in self.backend.capabilities.methods and not needs_attention

    def score(
        self, targets: Sequence[Sequence[list[int]]], before_chunk: Callable[[], None]
    ) -> list[list[Hypothesis]]:
        """Each source's targets, in chunks of similar length."""
        flat = [(owner, ids) for owner, listed in enumerate(targets) for ids in listed]
        order = sorted(range(len(flat)), key=lambda index: -len(flat[index][1]))
        budget, found = self.backend.budget, dict[int, Hypothesis]()
        copied = 0 if budget.shares_prompts else self.text_mask.size(1)  # for each target
        sizes = [max(len(flat[index][1]), copied) for index in order]
        for chunk in chunks(sizes, budget.forced_tokens if self._in_one_pass else budget.tokens):
            before_chunk()
            owners, ids = zip(*(flat[index] for index in order[chunk]), strict=True)
            found.update(zip(order[chunk], self._score_chunk(owners, ids), strict=True))
        in_order = (found[index] for index in range(len(flat)))
        return [[next(in_order) for _ in listed] for listed in targets]

    def _score_chunk(self, owners: Sequence[int], targets: Sequence[list[int]]) -> list[Hypothesis]:
        """The longest target comes first."""
        device, width, start = self.backend.device, len(targets[0]), self.plan.search.start_id
        rows = torch.tensor(owners, device=device)
        encoded = [encoding.select(rows) for encoding in self.encoded]
        padded = [[start, *ids] + [start] * (width - len(ids)) for ids in targets]
        tokens = torch.tensor(padded, device=device)  # [N,T+1]
        lengths = torch.tensor(list(map(len, targets)), device=device)
        mask = torch.arange(width, device=device) < lengths[:, None]

        logprobs = torch.zeros_like(mask, dtype=torch.float32)
        bonus: Tensor | float = 0.0
        if self._in_one_pass:
            logprobs[mask] = self._in_a_pass(encoded, tokens, mask)
        else:
            bonus = self._step_by_step(encoded, self.text_mask[rows], tokens, mask, logprobs)
        totals, method = logprobs.sum(1), self.plan.ranking.method
        scores = method.score(totals, lengths.float(), self.expected_lengths[rows]) + bonus
        columns = scores.tolist(), totals.tolist(), targets, logprobs.tolist()
        return [Hypothesis.of_tokens(*row) for row in zip(*columns, strict=True)]

    def _in_a_pass(self, encoded: Encoded, tokens: Tensor, mask: Tensor) -> Tensor:
        lead = tokens.new_tensor(self.plan.search.lead_ids).expand(len(tokens), -1)
        read, wanted = (pad(mask, (lead.size(1), 0), value=value) for value in (True, False))
        return self.backend.teacher_force(encoded, torch.cat([lead, tokens], 1), read)[wanted[read]]

    def _step_by_step(
        self, encoded: Encoded, text_mask: Tensor, tokens: Tensor, mask: Tensor, logprobs: Tensor
    ) -> Tensor:
        """Fills `logprobs` [N,T]. -> the method's coverage penalty [N]"""
        stepper = self.backend.start_stepper(encoded, self.plan)
        weight = self.plan.ranking.method.coverage_weight
        received = torch.zeros_like(text_mask, dtype=torch.float32)
        rows = torch.arange(len(tokens), device=tokens.device)
        for position, count in enumerate(mask.sum(0).tolist()):
            if count < len(rows):
                rows = rows[:count]
                stepper.keep(rows)
            last = tokens[:count, position, None]
            step = stepper.step(last, torch.zeros_like(last), rows, position)
            logprobs[:count, position] = step[rows, tokens[:count, position + 1]]
            if weight:
                received[:count] += stepper.attention()[:, 0]
        return weight * coverage(received, text_mask)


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
