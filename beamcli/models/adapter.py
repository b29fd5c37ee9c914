"""The contract, for a model that has only `forward(source, target) -> logits`."""

import torch
from torch import Tensor, nn

from beamcli.errors import ModelError, UsageError


class ForwardAdapter(nn.Module):
    """Runs the whole model anew in each step. It gives the model no padded source, since nothing
    tells whether the model would mask it."""

    def __init__(self, model: nn.Module, time_first: bool) -> None:
        super().__init__()
        self.model, self.time_first = model, time_first

    def encode(self, source: Tensor, mask: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        return [source, mask.sum(1)], [source[:, :0]]

    def step(
        self, tokens: Tensor, position: Tensor, memory: list[Tensor], state: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        target = torch.cat([state[0], tokens[:, None]], 1)
        order = torch.argsort(memory[1])
        found: list[Tensor] = []
        for rows in self._runs(memory[1], order):
            source = memory[0][rows, : int(memory[1][rows[0]])]
            found.append(self.all_logits(source, target[rows])[:, -1].clone())
        return torch.cat(found)[torch.argsort(order)], [target]

    def _runs(self, lengths: Tensor, order: Tensor) -> list[Tensor]:
        """Rows of one source length, few enough that the logits of all their steps fit."""
        counts: list[int] = torch.bincount(lengths).tolist()
        runs: list[Tensor] = []
        for rows in order.split(counts):
            if len(rows):
                runs.extend(rows.split(64))
        return runs

    def all_logits(self, source: Tensor, target: Tensor) -> Tensor:
        """[B,S], [B,T] -> [B,T,V]"""
        if self.time_first:
            return self.model(source.T, target.T).transpose(0, 1)
        return self.model(source, target)


def with_contract(module: nn.Module, time_first: bool) -> nn.Module:
    if not hasattr(module, "step"):  # an `encode` alone is a common name for something else
        if not hasattr(module, "forward"):
            raise ModelError("the model needs `forward(source, target)`, or `encode` and `step`")
        return ForwardAdapter(module, time_first)
    if not hasattr(module, "encode"):
        raise ModelError(
            "the model has `step` but no `encode`; in TorchScript, mark it with @torch.jit.export"
        )
    if time_first:
        raise UsageError("--time-first is for `forward`; `encode` and `step` are batch-first")
    return module
