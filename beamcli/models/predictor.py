"""The length predictor of Yang, Huang and Ma (2018).

Shapes: B sentences, D the encoder's width.
"""

from typing import Self

import safetensors.torch
from torch import Tensor, nn
from torch.nn.functional import softplus


class LengthPredictor(nn.Module):
    def __init__(self, width: int, hidden_width: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(width, hidden_width)
        self.output = nn.Linear(hidden_width, 1)

    def forward(self, mean_states: Tensor) -> Tensor:
        """[B,D] -> output tokens per source token, [B]"""
        return softplus(self.output(self.hidden(mean_states).tanh()))[:, 0]

    def to_bytes(self) -> bytes:
        return safetensors.torch.save(self.state_dict())

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        weights = safetensors.torch.load(data)
        hidden_width, width = weights["hidden.weight"].shape
        predictor = cls(width, hidden_width)
        predictor.load_state_dict(weights)
        return predictor.requires_grad_(False)
