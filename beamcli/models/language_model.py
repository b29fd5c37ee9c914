"""The built-in decoder-only Transformer. Its caches, and the ways to run it, are in prompts.py.

Shapes: N rows, D width, H heads, G groups of heads that share keys and values, E head width,
V vocabulary.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from beamcli.models.config import LanguageConfig
from beamcli.models.layers import ACTIVATIONS, RMSNorm

# A layer's number, its queries [N,H,E], keys and values [N,G,E] -> [N,H*E], or None to stop there
Attend = Callable[[int, Tensor, Tensor, Tensor], Tensor | None]


def best_end_first(logits: Tensor, end_ids: Tensor) -> None:
    """In place. The search knows only the first end token, so that gets the highest logit."""
    if len(end_ids) > 1:
        logits.index_copy_(
            1, end_ids, logits.index_select(1, end_ids).sort(1, descending=True).values
        )


def _norm(config: LanguageConfig, width: int) -> nn.Module:
    return (nn.LayerNorm if config.layer_norm else RMSNorm)(width, config.norm_epsilon)


class Rotation(nn.Module):
    """Rotary positions (Su et al., 2021), scaled linearly, as in Llama 3, or as in YaRN."""

    bits: Tensor

    def __init__(self, settings: dict[str, Any], width: int) -> None:
        super().__init__()
        kind, base, factor = (
            settings["rope_type"],
            settings["rope_theta"],
            settings.get("factor", 1),
        )
        pairs = torch.arange(width // 2, dtype=torch.float32, device="cpu")
        frequencies, self.scale = 1 / base ** (2 * pairs / width), 1.0
        trained = settings.get("original_max_position_embeddings", 0)
        kept = torch.zeros_like(pairs)  # each frequency's share that is not slowed by the factor
        if kind == "llama3":
            low, high = settings["low_freq_factor"], settings["high_freq_factor"]
            kept = (trained * frequencies / math.tau - low) / (high - low)
        elif kind == "yarn":
            first, last = (  # the pairs that turn so often within the trained length
                width * math.log(trained / (turns * math.tau)) / (2 * math.log(base))
                for turns in (settings.get("beta_fast", 32), settings.get("beta_slow", 1))
            )
            first, last = max(math.floor(first), 0), min(math.ceil(last), width - 1)
            kept = 1 - (pairs - first) / (last - first or 0.001)
            self.scale = settings.get("attention_factor", 1 + 0.1 * math.log(max(factor, 1)))
        kept = kept.clamp(0, 1)
        frequencies = frequencies / factor * (1 - kept) + frequencies * kept
        # As integers, so that casting the model to a narrow type leaves them.
        self.register_buffer("bits", frequencies.view(torch.int32), persistent=False)

    def forward(self, positions: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """-> what multiplies a vector, and the vector with its halves swapped, [N,1,E] each"""
        # In doubles, whose last bits may depend on a row's place without harm
        angles = (positions[:, None, None] * self.bits.view(torch.float32)).double()
        cosines, sines = ((wave * self.scale).to(dtype) for wave in (angles.cos(), angles.sin()))
        return torch.cat([cosines, cosines], 2), torch.cat([-sines, sines], 2)


class Layer(nn.Module):
    def __init__(self, config: LanguageConfig) -> None:
        super().__init__()

        def linear(name: str, inputs: int, outputs: int) -> nn.Linear:
            return nn.Linear(inputs, outputs, name in config.biased)

        def norm(is_used: bool, width: int = config.width) -> nn.Module | None:
            return _norm(config, width) if is_used else None

        width, inner, head = config.width, config.feed_forward_width, config.head_width
        self.attention_norm, self.feed_forward_norm = _norm(config, width), _norm(config, width)
        self.projection = linear("projection", width, (config.heads + 2 * config.groups) * head)
        self.query_norm, self.key_norm = norm(config.head_norm, head), norm(config.head_norm, head)
        self.output = linear("output", config.heads * head, width)
        self.widening = linear("widening", width, inner * (1 + config.gated))
        self.activation = ACTIVATIONS[config.activation]()
        self.narrowing = linear("narrowing", inner, width)
        self.output_norm, self.narrowing_norm = norm(config.output_norm), norm(config.output_norm)
        self._config = config

    def parts(self, hidden: Tensor, turn: tuple[Tensor, Tensor] | None) -> tuple[Tensor, ...]:
        """-> the queries, keys and values"""
        heads, groups, width = self._config.heads, self._config.groups, self._config.head_width
        parts = self.projection(self.attention_norm(hidden)).view(len(hidden), -1, width)
        turned, values = parts[:, :-groups], parts[:, -groups:]
        if self.query_norm and self.key_norm:
            normed = self.query_norm(turned[:, :heads]), self.key_norm(turned[:, heads:])
            turned = torch.cat(normed, 1)
        if turn:
            turned = (turned * turn[0]).add_(turned.roll(width // 2, 2).mul_(turn[1]))
        return turned[:, :heads], turned[:, heads:], values

    def finish(self, hidden: Tensor, attended: Tensor) -> Tensor:
        added = self.output(attended)
        hidden = (self.output_norm(added) if self.output_norm else added).add_(hidden)
        inner = self.widening(self.feed_forward_norm(hidden))
        if self._config.gated:
            gate, linear = inner.chunk(2, 1)
            added = self.narrowing(self.activation(gate).mul_(linear))
        else:
            added = self.narrowing(self.activation(inner))
        return (self.narrowing_norm(added) if self.narrowing_norm else added).add_(hidden)


class LanguageModel(nn.Module):
    scale: Tensor
    end_ids: Tensor

    def __init__(self, config: LanguageConfig) -> None:
        super().__init__()
        self.config = config
        self.embedding = nn.Parameter(torch.empty(config.vocabulary_size, config.width))
        shape = config.positions, config.width
        self.positions = nn.Parameter(torch.empty(shape)) if config.positions else None
        rotations = () if config.positions else (config.rotation, config.window_rotation)
        self.rotations = nn.ModuleList(Rotation(each, config.head_width) for each in rotations)
        self.layers: Any = nn.ModuleList(Layer(config) for _ in config.windows)
        self.norm = _norm(config, config.width)
        self.output = nn.Linear(config.width, config.vocabulary_size, bias=False)
        # `scale` has the type of the activations.
        for name, values in ("scale", [float(config.embedding_scale)]), ("end_ids", config.end_ids):
            self.register_buffer(name, torch.tensor(values, device="cpu"), persistent=False)

    def forward(self, tokens: Tensor, positions: Tensor, attend: Attend) -> Tensor:
        """[N], [N] -> [N,D]"""
        hidden = F.embedding(tokens, self.embedding) * self.scale
        if self.positions is not None:  # a batch may step past the table, after a line has ended
            hidden += F.embedding(positions.clamp(max=len(self.positions) - 1), self.positions)
        turns = [rotation(positions, hidden.dtype) for rotation in self.rotations] or [None] * 2
        for index, (layer, window) in enumerate(zip(self.layers, self.config.windows, strict=True)):
            attended = attend(index, *layer.parts(hidden, turns[window > 0]))
            if attended is None:
                break
            hidden = layer.finish(hidden, attended)
        return hidden

    def logits(self, hidden: Tensor) -> Tensor:
        logits = self.output(self.norm(hidden))
        if cap := self.config.logit_cap:
            logits = logits.div_(cap).tanh_().mul_(cap)
        best_end_first(logits, self.end_ids)
        return logits

    def embeddings(self) -> Tensor:
        return self.embedding


def build_language_model(config: LanguageConfig, weights: dict[str, Tensor]) -> LanguageModel:
    """A model that holds the given tensors themselves, not copies."""
    with torch.device("meta"):
        model = LanguageModel(config)
    tied = {"output.weight": weights["embedding"]} if config.tied_output else {}
    model.load_state_dict(weights | tied, assign=True)
    if config.tied_output:
        model.output.weight = model.embedding
    return model.requires_grad_(False).eval()
