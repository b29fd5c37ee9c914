"""The built-in encoder-decoder Transformer, shared by the sample model and converted checkpoints.

Shapes: B sentences, K beams, S source tokens, T target tokens, D width, V vocabulary.
"""

import torch
from torch import Tensor, nn

from beamcli.models.beam_cache import append_slots, make_room
from beamcli.models.layers import (
    DecoderLayer,
    EncoderLayer,
    RelativeBias,
    RMSNorm,
    TransformerConfig,
)


def _hide(bias: Tensor, visible: Tensor) -> Tensor:
    return torch.where(visible, bias, float("-inf")).contiguous()


def _offsets(tokens: Tensor) -> Tensor:
    """Key position minus query position, [1,T,T]."""
    position = torch.arange(tokens.size(1), device=tokens.device)
    return (position[None, :] - position[:, None])[None]


class Transformer(nn.Module):
    """Meets the model contract, `step_beams` included.

    memory: the source padding bias, then each layer's cross-attention keys and values.
    state: the cache's ancestry and slot positions, then each layer's cache.
    """

    __jit_ignored_attributes__ = ("config",)

    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.embedding = nn.Parameter(torch.empty(config.vocabulary_size, config.width))
        self.encoder_bias = RelativeBias(config, bidirectional=True)
        self.encoder = nn.ModuleList(EncoderLayer(config) for _ in range(config.encoder_layers))
        self.encoder_norm = RMSNorm(config)
        self.decoder_bias = RelativeBias(config, bidirectional=False)
        self.decoder = nn.ModuleList(DecoderLayer(config) for _ in range(config.decoder_layers))
        self.decoder_norm = RMSNorm(config)
        self.output = nn.Linear(config.width, config.vocabulary_size, bias=False)
        if config.tied_output:
            self.output.weight = self.embedding
        self.output_scale = config.output_scale
        self.config = config

    def encode(self, source: Tensor, mask: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        hidden = torch.embedding(self.embedding, source)  # [B,S,D]
        visible = mask[:, None, None, :]
        bias = _hide(self.encoder_bias(_offsets(source)), visible)
        for layer in self.encoder:
            hidden = layer(hidden, bias)
        hidden = self.encoder_norm(hidden)

        memory = [_hide(hidden.new_zeros([1]), visible)]
        state = [mask.new_zeros([len(source), 1, 0]), source.new_zeros([len(source), 0])]
        for decoder_layer in self.decoder:
            keys_values = decoder_layer.read_source(hidden)  # type: ignore[operator]
            memory.append(keys_values)
            state.append(keys_values[:, :, :, :0])  # a cache of no slots
        return memory, state

    def step(
        self, tokens: Tensor, position: Tensor, memory: list[Tensor], state: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        column = tokens[:, None]
        logits, state = self.step_beams(column, torch.zeros_like(column), position, memory, state)
        return logits[:, 0], state

    def step_beams(
        self,
        tokens: Tensor,  # [B,K]
        parents: Tensor,  # [B,K]
        position: Tensor,  # [B]
        memory: list[Tensor],
        state: list[Tensor],
    ) -> tuple[Tensor, list[Tensor]]:
        ancestry = state[0].gather(1, parents[:, :, None].expand(-1, -1, state[0].size(2)))
        ancestry, positions, caches = make_room(ancestry, state[1], state[2:])
        ancestry, positions = append_slots(ancestry, positions, position)
        bias = _hide(self.decoder_bias((positions - position[:, None])[:, None]), ancestry[:, None])

        hidden = torch.embedding(self.embedding, tokens)  # [B,K,D]: the beams are the queries
        for index, layer in enumerate(self.decoder):
            cache = caches[index][:, :, :, : positions.size(1)]
            hidden = layer(hidden, bias, memory[index + 1], memory[0], cache)
        return self._logits(hidden), [ancestry, positions] + caches  # noqa: RUF005 (TorchScript)

    def forward(self, source: Tensor, mask: Tensor, inputs: Tensor) -> Tensor:
        """Teacher forcing: the logits [B,T,V] that follow each of the decoder's inputs [B,T]."""
        memory, _ = self.encode(source, mask)
        offsets = _offsets(inputs)
        bias = _hide(self.decoder_bias(offsets), offsets <= 0)
        hidden = torch.embedding(self.embedding, inputs)
        for index, layer in enumerate(self.decoder):
            hidden = layer(hidden, bias, memory[index + 1], memory[0], None)
        return self._logits(hidden)

    def _logits(self, hidden: Tensor) -> Tensor:
        return self.output(self.decoder_norm(hidden) * self.output_scale)


def build_transformer(config: TransformerConfig, weights: dict[str, Tensor]) -> Transformer:
    """A model for decoding that holds the given tensors themselves, not copies."""
    with torch.device("meta"):
        model = Transformer(config)
    if config.tied_output:
        weights = {**weights, "output.weight": weights["embedding"]}
    model.load_state_dict(weights, assign=True)
    if config.tied_output:
        model.output.weight = model.embedding  # assigning made them two parameters
    return model.requires_grad_(False).eval()
