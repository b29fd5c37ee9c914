"""Making a model read given outputs, to learn what it makes of them.

Shapes: N targets, T tokens of the longest, M tokens of all, S source tokens, V vocabulary.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from beamcli.models.contract import Model, select_rows, start_stepper, teacher_force


class Targets(NamedTuple):
    """Longest first."""

    inputs: Tensor  # [N,T]: the start token, then all tokens but the last
    outputs: Tensor  # [N,T]
    mask: Tensor  # [N,T]
    memory: list[Tensor]  # each target's source's
    state: list[Tensor]

    @staticmethod
    def of(
        ids: Sequence[list[int]],
        owners: Tensor,
        start_id: int,
        memory: list[Tensor],
        state: list[Tensor],
    ) -> "Targets":
        width, device = len(ids[0]), owners.device
        rows = [[start_id, *own] + [start_id] * (width - len(own)) for own in ids]
        tokens = torch.tensor(rows, device=device)
        lengths = torch.tensor(list(map(len, ids)), device=device)
        mask = torch.arange(width, device=device) < lengths[:, None]
        own_memory, own_state = select_rows(memory, owners), select_rows(state, owners)
        return Targets(tokens[:, :-1], tokens[:, 1:], mask, own_memory, own_state)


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


def in_one_pass(model: Model, targets: Targets) -> Tensor:
    """-> each token's log-probability [N,T], and 0 in the padding"""
    logits = teacher_force(model, targets.inputs, targets.mask, targets.memory, targets.state)
    own = _logprobs_of(logits, targets.outputs[targets.mask])
    return own.new_zeros(targets.mask.shape).masked_scatter_(targets.mask, own)


def step_by_step(model: Model, targets: Targets, received: Tensor | None) -> Tensor:
    """The same, for any model. Adds the attention that each source token gets to `received`."""
    stepper = start_stepper(model, targets.memory, targets.state)
    logprobs = torch.zeros_like(targets.mask, dtype=torch.float32)
    rows = torch.arange(len(logprobs), device=logprobs.device)
    for position, count in enumerate(targets.mask.sum(0).tolist()):
        if count < len(rows):
            rows = rows[:count]
            stepper.keep(rows)
        tokens = targets.inputs[:count, position, None]
        logits = stepper.step(tokens, torch.zeros_like(tokens), rows, position)
        logprobs[:count, position] = _logprobs_of(logits, targets.outputs[:count, position])
        if received is not None:
            received[:count] += stepper.attention()[:, 0]
    return logprobs


def _logprobs_of(logits: Tensor, tokens: Tensor) -> Tensor:
    return logits.log_softmax(1, dtype=torch.float32).gather(1, tokens[:, None])[:, 0]
