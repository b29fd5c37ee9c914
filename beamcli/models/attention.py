"""What each head of a model in torch attends to in the source, while it reads given outputs.

Shapes: B sentences, H heads of a layer, T output tokens, S source tokens, E head width.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from beamcli.models.layers import DenseKeys
from beamcli.models.stepping import Rows, Stepper
from beamcli.models.transformer import Transformer, offsets_of, places_of


def of_transformer(model: Transformer, tokens: Tensor, memory: list[Tensor]) -> Tensor:
    """-> [B,layers x H,T,S], weighted by the values' norms (Kobayashi et al., 2020)"""
    bias, layers = model.target_bias(offsets_of(tokens)), []
    hidden = model.embed(tokens, places_of(tokens))
    for layer, stored in zip(model.decoder, memory[2:], strict=True):
        hidden = layer(
            hidden, DenseKeys(bias, None, None), source := DenseKeys(memory[1], None, stored)
        )
        keys, values = stored.float().unbind(1)  # [B,H,S,E]
        scores = source.query.float() @ keys.mT * model.config.attention_scale + memory[1]
        layers.append((scores + values.norm(dim=3).log()[:, :, None]).softmax(3))
    return torch.cat(layers, 1)


def step_by_step(stepper: Stepper, tokens: Tensor) -> Tensor:
    """-> [B,1,T,S], since a custom model shows one head"""
    owners, steps = torch.arange(len(tokens), device=tokens.device), []
    for position, column in enumerate(tokens.T.contiguous()):
        stepper.step(Rows(column, owners * 0, owners, owners * 0 + position))
        steps.append(stepper.attention())
    return torch.stack(steps, 1)[:, None]


def chosen(weights: Tensor, heads: Sequence[int]) -> list[Any]:
    return list((weights[:, list(heads)] if heads else weights).float().cpu().numpy())
