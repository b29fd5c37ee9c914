"""Fitting the weights of preview.py.

The output layer's weights are first whitened by the decoder's states, which misses far fewer
tokens. Those states come from the model's own samples after random tokens, so they need no text,
and favour no language.

Shapes: N rows, D width, R rank, V vocabulary.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from beamcli.kernels.arrays import as_tensor
from beamcli.kernels.library import Library, Linear
from beamcli.models.packing import Blocks, as_block
from beamcli.models.preview import RANK
from beamcli.models.stepping import Rows

SAMPLES, _STEPS = 96, 16
_PIECE = 8192  # tokens
_SHRINKAGE = 0.02  # for directions that the samples missed


def random_tokens(vocabulary: int, *shape: int) -> Tensor:
    """By Zipf's law, since vocabularies tend to list their common tokens first."""
    return (
        vocabulary ** torch.rand(shape, generator=torch.Generator().manual_seed(len(shape)))
    ).long() - 1


def sampled_states(encoding: Any, output: Callable[..., Any], tokens: Tensor) -> Tensor:
    """What the output layer reads while the model goes on from these tokens [N]."""
    states, owners = list[Tensor](), torch.arange(len(tokens))
    chance = torch.Generator().manual_seed(0)

    def watched(hidden: Any, *others: Any) -> Any:
        states.append(as_tensor(hidden).clone())
        return output(hidden, *others)

    stepper = replace(encoding, output=watched).stepper(normalise=True)
    for position in range(_STEPS):
        rows = Rows(tokens.contiguous(), owners * 0, owners, torch.full_like(owners, position))
        sums = as_tensor(stepper.step(rows)).exp_().cumsum_(1)
        draws = torch.rand(len(owners), 1, generator=chance) * sums[:, -1:]
        tokens = torch.searchsorted(sums, draws)[:, 0].clamp(max=sums.size(1) - 1)
    return torch.cat(states)


def _projection(weight: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
    """Of rank R, as [R,D] and [D,R]"""
    covariance, width = states.double().T.cov(), weight.size(1)
    root = torch.linalg.cholesky(
        covariance + _SHRINKAGE * covariance.trace() / width * torch.eye(width)
    )
    some = weight[:: -(-len(weight) // 16_384)].float()
    variances, vectors = torch.linalg.eigh(root.T @ some.T.cov().double() @ root)
    # Both factors get a like share of each direction's size, since both are rounded to 8 bits.
    vectors, balance = vectors[:, -RANK:], variances[-RANK:] ** 0.25
    down, up = (vectors * balance).T @ root.inverse(), root @ vectors / balance
    return down.float().contiguous(), up.float().contiguous()


def packed_preview(library: Library, weight: Tensor, bias: Tensor | None, states: Tensor) -> Blocks:
    (down, up), mean = _projection(weight, states), states.mean(0)
    pieces = weight.split(_PIECE)  # so that no copy of all the weights is made in floats
    centre = torch.stack([piece.float().sum(0) for piece in pieces]).sum(0) / len(weight)
    reduce = Linear(library, library.packed(torch.cat([up.T, mean[None]]), None, int8=False))
    parts = []
    for piece in pieces:
        centred = piece - centre
        scales = centred.abs().amax(1, keepdim=True).clamp(min=1e-30) / 127
        reduced = as_tensor(reduce.apply(centred))
        parts.append((reduced, scales, centred.div_(scales).round_().char()))
    reduced, scales, weights = (torch.cat(part) for part in zip(*parts, strict=True))
    bias = torch.zeros(len(weight)) if bias is None else bias.float()
    yield "down", library.packed(down, -down @ mean, int8=False)
    yield "up", library.packed(reduced[:, :-1], reduced[:, -1] + bias, int8=True)
    for name, tensor in ("weights", weights), ("scales", scales), ("bias", bias):
        yield name, as_block(tensor)
