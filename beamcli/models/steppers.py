"""What the steppers that work on tensors share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor

from beamcli.errors import ModelError
from beamcli.kernels.arrays import as_tensor
from beamcli.kernels.plain import Kernels
from beamcli.models.stepping import Rows, Stepper, running_the_model


class TensorStepper(ABC):
    """Its sentences start together. It tells its model which row each new row extends."""

    def __init__(self, normalise: bool, kernels: Kernels | None = None) -> None:
        self._normalise, self._kernels = normalise, kernels or Kernels()
        self._owners: Tensor | None = None  # of the last step's rows

    @abstractmethod
    def logits(self, rows: Rows, previous: Tensor) -> Tensor:
        """`previous` [N] are rows of the last step, or in the first step the sentences."""

    @running_the_model()
    def step(self, rows: Rows) -> Tensor:
        rows = Rows(*map(as_tensor, rows))
        previous = rows.owners
        if self._owners is not None:
            owners, order = self._owners.sort(stable=True)
            previous = order[torch.searchsorted(owners, rows.owners) + rows.parents]
        logits, self._owners = self.logits(rows, previous), rows.owners
        if logits.shape[:-1] != previous.shape:
            raise ModelError(
                f"the model breaks its contract: for {len(previous)} tokens it returned logits "
                f"of shape {list(logits.shape)}, not one row of logits for each"
            )
        return self._kernels.log_softmax(logits) if self._normalise else logits.float()

    def has_other_owners(self, rows: Rows) -> bool:
        """A sentence's rows of the source are all alike, so a mere reordering leaves them."""
        return self._owners is None or not torch.equal(rows.owners, self._owners)

    def attention(self) -> Tensor:
        raise TypeError("this model does not show its attention to a source")


class Ensemble:
    """The mean of the probabilities, which unlike that of their logarithms is a distribution."""

    def __init__(self, steppers: Sequence[Stepper]) -> None:
        self._steppers = steppers

    def step(self, rows: Rows) -> Tensor:
        return mean_probability([as_tensor(stepper.step(rows)) for stepper in self._steppers])

    def attention(self) -> Tensor:
        return torch.stack([stepper.attention() for stepper in self._steppers]).mean(0)


def mean_probability(members: Sequence[Tensor]) -> Tensor:
    width = min(logprobs.size(-1) for logprobs in members)  # output layers' padding may differ
    total = reduce(torch.logaddexp, (logprobs[..., :width] for logprobs in members))
    return total.sub_(math.log(len(members))).clamp_(max=0)


def padded(lists: Sequence[list[int]], filler: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """-> the tokens [B,T], and where they are real"""
    width = max(map(len, lists))
    tokens = torch.tensor([ids + [filler] * (width - len(ids)) for ids in lists], device=device)
    lengths = torch.tensor(list(map(len, lists)), device=device)
    return tokens, torch.arange(width, device=device) < lengths[:, None]
