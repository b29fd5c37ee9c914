"""The parts of scoring that need torch.

Shapes: N targets, T tokens of the longest, S source tokens.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from beamcli.kernels.arrays import as_tensor
from beamcli.models.steppers import mean_probability, padded
from beamcli.models.stepping import Rows, Stepper
from beamcli.search.bonuses import coverage
from beamcli.search.methods import Method


def of_an_ensemble(members: Sequence[list[float]]) -> list[float]:
    return mean_probability(list(map(torch.tensor, members))).tolist()


def step_by_step(
    stepper: Stepper, sequences: Sequence[list[int]], lead: int, text_mask: Tensor, weight: float
) -> tuple[list[float], list[float]]:
    """The longest sequence comes first. -> as `teacher_force`, and each one's coverage penalty"""
    tokens, mask = padded(sequences, 0, text_mask.device)
    logprobs = torch.zeros_like(mask[:, 1:], dtype=torch.float32)
    received = torch.zeros_like(text_mask, dtype=torch.float32)
    for position, count in enumerate(mask[:, 1:].sum(0).tolist()):
        owners = torch.arange(count, device=tokens.device)
        last, positions = tokens[:count, position].contiguous(), torch.full_like(owners, position)
        step = as_tensor(stepper.step(Rows(last, torch.zeros_like(owners), owners, positions)))
        logprobs[:count, position] = step[owners, tokens[:count, position + 1]]
        if weight and position >= lead:
            received[:count] += stepper.attention()
    return logprobs[mask[:, 1:]].tolist(), (weight * coverage(received, text_mask)).tolist()


def scores_by(method: Method, device: torch.device, *columns: Sequence[float]) -> list[float]:
    """Given the totals, the lengths and the expected lengths."""
    return method.score(*torch.tensor(columns, dtype=torch.float32, device=device)).tolist()
