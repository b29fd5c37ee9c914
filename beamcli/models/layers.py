"""The Transformer's building blocks. All of them compile with TorchScript.

Shapes: B sentences, Q queries per sentence, N queries in use, M keys, D model width, H heads,
E head width.
"""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from beamcli.models.config import TransformerConfig

ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": lambda: nn.ReLU(inplace=True),
    "gelu": nn.GELU,
    "gelu_tanh": lambda: nn.GELU(approximate="tanh"),
    "silu": nn.SiLU,
}


class RMSNorm(nn.Module):
    def __init__(self, width: int, epsilon: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))
        self.epsilon = epsilon

    def forward(self, hidden: Tensor) -> Tensor:
        return torch.rms_norm(hidden, [hidden.size(-1)], self.weight, self.epsilon)


def make_norm(config: TransformerConfig) -> nn.Module:
    return (nn.LayerNorm if config.biased else RMSNorm)(config.width, config.norm_epsilon)


class Positions(nn.Module):
    """What a stack does to its tokens' vectors first."""

    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        shape = config.positions, config.width
        self.table = nn.Parameter(torch.zeros(shape)) if config.positions else None
        self.norm = make_norm(config) if config.embedding_norm else nn.Identity()
        self.scale = config.embedding_scale

    def forward(self, vectors: Tensor, positions: Tensor) -> Tensor:
        table = self.table
        if table is not None:  # a padded batch may step past the table, after all have ended
            vectors = vectors * self.scale + F.embedding(positions.clamp(max=len(table) - 1), table)
        return self.norm(vectors)


class NoBias(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.zero = nn.Parameter(torch.zeros(1))  # follows the model's device and dtype

    def forward(self, offset: Tensor) -> Tensor:
        return self.zero.expand_as(offset[:, None])


class RelativeBias(nn.Module):
    """A learnt attention bias per head and bucket of distances (Raffel et al., 2020)."""

    def __init__(self, config: TransformerConfig, bidirectional: bool) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(config.position_buckets, config.heads))
        self.reach = config.max_distance
        self.buckets = _distance_buckets(config.position_buckets, self.reach, bidirectional)

    def forward(self, offset: Tensor) -> Tensor:
        """Key position minus query position [B,Q,M] -> bias [B,H,Q,M]."""
        by_offset = self.weight[self.buckets]
        index = offset.clamp(-self.reach, self.reach) + self.reach
        return F.embedding(index, by_offset).permute(0, 3, 1, 2)


def _distance_buckets(count: int, reach: int, bidirectional: bool) -> list[int]:
    """The bucket of each offset in -reach..reach: exact when near, logarithmic when far."""
    offset = torch.arange(-reach, reach + 1, device="cpu")
    per_side = count // 2 if bidirectional else count
    distance = offset.abs() if bidirectional else (-offset).clamp(min=0)
    near = per_side // 2
    spread = torch.log(distance.clamp(min=near) / near) / math.log(reach / near)
    far = (near + (spread * (per_side - near)).long()).clamp(max=per_side - 1)
    bucket = torch.where(distance < near, distance, far)
    return (bucket + per_side * (offset > 0) if bidirectional else bucket).tolist()


class LogSoftmax(nn.Module):
    def forward(self, logits: Tensor) -> Tensor:
        return logits.log_softmax(1, dtype=torch.float32)


def spread(rows: Tensor, used: Tensor | None) -> Tensor:
    """[N,...] -> [B,Q,...], with a copy of the row before where `used` [B,Q] is false."""
    if used is None:
        return rows
    sources = (used.flatten().cumsum(0) - 1).clamp(min=0)
    return rows.index_select(0, sources).unflatten(0, used.shape)


def heads_first(parts: Tensor, used: Tensor | None) -> Tensor:
    """[B,Q,parts,H,E] or [N,parts,H,E] -> [B,parts,H,Q,E]"""
    return spread(parts, used).permute(0, 2, 3, 1, 4)


class DenseKeys:
    """What a layer attends to. Any object with `attend` will do: see also slots.py."""

    def __init__(self, bias: Tensor, used: Tensor | None, stored: Tensor | None) -> None:
        self.bias = bias  # [B,H,Q,M]
        self.used = used  # [B,Q]: the places of the N queries, unless all are in use
        self.stored = stored  # [B,2,H,M,E]: keys and values of the source, or a cache
        self.query = bias  # [B,H,Q,E] after `attend`; TorchScript needs a tensor from the start

    def attend(self, parts: Tensor, scale: float) -> Tensor:
        """The queries, with their keys and values in self-attention -> [B,Q,H*E] or [N,H*E]"""
        parts, keys_values = heads_first(parts, self.used), self.stored
        if keys_values is None:
            keys_values = parts[:, 1:]
        elif parts.size(1) > 1:
            keys_values[:, :, :, -parts.size(3) :] = parts[:, 1:]
        self.query = parts[:, 0]
        return self.mix(keys_values, scale)

    def mix(self, keys_values: Tensor, scale: float) -> Tensor:
        keys, values = keys_values.unbind(1)
        mixed = F.scaled_dot_product_attention(self.query, keys, values, self.bias, scale=scale)
        mixed, used = mixed.transpose(1, 2).flatten(2), self.used
        return mixed if used is None else mixed[used]


class Sublayer(nn.Module):
    """A residual block: `fuse` gives its `parts` in one product, and `merge` adds its result."""

    def __init__(self, config: TransformerConfig, inner: int, parts: int) -> None:
        super().__init__()
        self.norm = make_norm(config)
        self.projection = nn.Linear(config.width, parts * inner, config.biased)
        self.output = nn.Linear(inner, config.width, config.biased)
        self.post_norm = config.post_norm

    def fuse(self, hidden: Tensor) -> Tensor:
        return self.projection(hidden if self.post_norm else self.norm(hidden))

    def merge(self, hidden: Tensor, inner: Tensor) -> Tensor:
        hidden = hidden + self.output(inner)
        return self.norm(hidden) if self.post_norm else hidden


class Attention(Sublayer):
    """Its parts are the first of query, key and value."""

    def __init__(self, config: TransformerConfig, parts: int) -> None:
        super().__init__(config, config.heads * config.head_width, parts)
        self.shape = [-1, config.heads, config.head_width]
        self.scale = config.attention_scale

    def weights(self, query: Tensor, keys_values: Tensor, bias: Tensor) -> Tensor:
        """The mean over the heads, [B,Q,M]."""
        scores = query @ keys_values[:, 0].transpose(2, 3) * self.scale + bias
        return scores.float().softmax(3).mean(1)

    def forward(self, hidden: Tensor, keys: DenseKeys) -> Tensor:
        """hidden is [B,Q,D], or [N,D] for the queries in use."""
        parts = torch.unflatten(self.fuse(hidden), -1, self.shape)
        return self.merge(hidden, keys.attend(parts, self.scale))


class FeedForward(Sublayer):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__(config, config.feed_forward_width, 2 if config.gated else 1)
        self.activation = ACTIVATIONS[config.activation]()
        self.gated = config.gated

    def forward(self, hidden: Tensor) -> Tensor:
        inner = self.fuse(hidden)
        if self.gated:
            gate, linear = inner.chunk(2, -1)
            return self.merge(hidden, self.activation(gate.contiguous()) * linear)
        return self.merge(hidden, self.activation(inner))


class EncoderLayer(nn.Module):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.attention = Attention(config, parts=3)
        self.feed_forward = FeedForward(config)

    def forward(self, hidden: Tensor, source: DenseKeys) -> Tensor:
        return self.feed_forward(self.attention(hidden, source))


class DecoderLayer(nn.Module):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.attention = Attention(config, parts=3)
        self.cross_attention = Attention(config, parts=1)
        self.source_projection = nn.Linear(
            config.width, 2 * config.heads * config.head_width, config.biased
        )
        self.feed_forward = FeedForward(config)

    def read_source(self, encoded: Tensor, used: Tensor | None) -> Tensor:
        """[B,S,D] or [N,D] -> cross-attention keys and values [B,2,H,S,E]"""
        parts = self.source_projection(encoded).unflatten(-1, self.cross_attention.shape)
        return heads_first(parts, used).contiguous()

    def forward(self, hidden: Tensor, target: DenseKeys, source: DenseKeys) -> Tensor:
        return self.feed_forward(self.cross_attention(self.attention(hidden, target), source))
