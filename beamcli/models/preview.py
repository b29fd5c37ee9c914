"""A cheaper output layer: a product of low rank previews all logits, and the best are made exact.

The idea is that of Shim et al. (2017). Here the weights are first whitened by the decoder's states,
which misses far fewer tokens. Those states come from the model's own samples after random tokens,
so they need no text, and favour no language.

Shapes: N rows, D width, R rank, V vocabulary.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from beamcli.kernels import structs
from beamcli.kernels.cpu import CpuKernels, address
from beamcli.models.slots import RowStepper

SAMPLES, _STEPS = 96, 16
_RANK, _EXACT, _PIECE = 128, 768, 8192  # the last two in tokens
_SHRINKAGE = 0.02  # for directions that the samples missed

Fit = dict[str, Tensor]


def would_pay(weight: Tensor) -> bool:
    """The exact logits cost the same for any vocabulary. C keeps a byte for each on its stack."""
    vocabulary, width = weight.shape
    return 30_000 <= vocabulary <= 300_000 and width >= 4 * _RANK and width % 32 == 0


def random_tokens(vocabulary: int, *shape: int) -> Tensor:
    """By Zipf's law, since vocabularies tend to list their common tokens first."""
    return (
        vocabulary ** torch.rand(shape, generator=torch.Generator().manual_seed(len(shape)))
    ).long() - 1


def sampled_states(
    stepper: RowStepper, output: Callable[[Tensor], Tensor], tokens: Tensor
) -> Tensor:
    """What the output layer reads while the model goes on from these tokens [N]."""
    states, rows, chance = (
        list[Tensor](),
        torch.arange(len(tokens)),
        torch.Generator().manual_seed(0),
    )

    def watched(hidden: Tensor) -> Tensor:
        states.append(hidden)
        return output(hidden)

    stepper.output = watched
    for position in range(_STEPS):
        sums = stepper.step_rows(tokens, rows, rows, position).exp_().cumsum_(1)
        draws = torch.rand(len(rows), 1, generator=chance) * sums[:, -1:]
        tokens = torch.searchsorted(sums, draws)[:, 0].clamp(max=sums.size(1) - 1)
    return torch.cat(states)


def fit_preview(weight: Tensor, states: Tensor) -> Fit:
    """-> the states' mean [D], and a projection of rank R as `down` [R,D] and `up` [D,R]"""
    covariance, width = states.double().T.cov(), weight.size(1)
    root = torch.linalg.cholesky(
        covariance + _SHRINKAGE * covariance.trace() / width * torch.eye(width)
    )
    some = weight[:: -(-len(weight) // 16_384)].float()
    variances, vectors = torch.linalg.eigh(root.T @ some.T.cov().double() @ root)
    # Both factors get a like share of each direction's size, since both are rounded to 8 bits.
    vectors, balance = vectors[:, -_RANK:], variances[-_RANK:] ** 0.25
    down, up = (vectors * balance).T @ root.inverse(), root @ vectors / balance
    return {
        "mean": states.mean(0),
        "down": down.float().contiguous(),
        "up": up.float().contiguous(),
    }


class Preview:
    """Its logits are those of the weights less their mean row, which does not change a softmax."""

    def __init__(
        self, kernels: CpuKernels, weight: Tensor, bias: Tensor | None, end_id: int, fit: Fit
    ) -> None:
        pieces = weight.split(_PIECE)  # so that no copy of all the weights is made in floats
        centre = torch.stack([piece.float().sum(0) for piece in pieces]).sum(0) / len(weight)
        reduce = kernels.pack(torch.cat([fit["up"].T, fit["mean"][None]]), None, int8=False)
        parts = []
        for piece in pieces:
            centred = piece - centre
            scales = centred.abs().amax(1, keepdim=True).clamp(min=1e-30) / 127
            parts.append((reduce.multiply(centred), scales, centred.div_(scales).round_().char()))
        reduced, self._scales, self._weights = (
            torch.cat(part) for part in zip(*parts, strict=True)
        )
        self._bias = torch.zeros(len(weight)) if bias is None else bias.float()
        self._down = kernels.pack(fit["down"], -fit["down"] @ fit["mean"], int8=False)
        self._up = kernels.pack(reduced[:, :-1], reduced[:, -1] + self._bias, int8=True)
        self._library, self._sizes = kernels.library, (*weight.shape, _EXACT, end_id)

    def __call__(self, states: Tensor) -> Tensor:
        """[N,D] -> logits [N,V]"""
        logits = self._up.multiply(self._down.multiply(states))
        addresses = map(address, (self._scales, self._bias, states, logits))
        task = structs.Preview(*self._sizes, self._weights.data_ptr(), *addresses)
        self._library.refine(task, len(states))
        return logits
