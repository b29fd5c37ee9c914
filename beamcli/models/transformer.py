"""The built-in encoder-decoder Transformer, shared by the sample model and converted checkpoints.

Shapes: B sentences, K beams, N live beams, S source tokens, T target tokens, D width,
V vocabulary.
"""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from beamcli.models.beam_cache import append_slots, make_room
from beamcli.models.config import SpeechConfig, TransformerConfig
from beamcli.models.layers import (
    DecoderLayer,
    DenseKeys,
    EncoderLayer,
    LogSoftmax,
    NoBias,
    Positions,
    RelativeBias,
    make_norm,
    spread,
)


def _hide(bias: Tensor, visible: Tensor) -> Tensor:
    return torch.where(visible, bias, float("-inf")).contiguous()


def _in_use(values: Tensor, used: Tensor | None) -> Tensor:
    return values if used is None else values[used]


def places_of(tokens: Tensor) -> Tensor:
    return torch.arange(tokens.size(1), device=tokens.device).expand_as(tokens)


def offsets_of(tokens: Tensor) -> Tensor:
    """Key position minus query position, [1,T,T]."""
    position = torch.arange(tokens.size(1), device=tokens.device)
    return (position[None, :] - position[:, None])[None]


class Transformer(nn.Module):
    """Meets the model contract, with every optional method.

    memory: the encoder's states and padding bias, then each layer's keys and values of them.
    state: the cache's ancestry and slot positions, the last query of the source, then each layer's
    cache.
    """

    __jit_ignored_attributes__ = ("config",)

    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.embedding = nn.Parameter(torch.empty(config.vocabulary_size, config.width))
        self.source_embedding = self.embedding
        if config.source_vocabulary_size:
            shape = config.source_vocabulary_size, config.width
            self.source_embedding = nn.Parameter(torch.empty(shape))
        self.encoder_positions, self.decoder_positions = Positions(config), Positions(config)
        self.encoder_bias = NoBias() if config.positions else RelativeBias(config, True)
        self.encoder = nn.ModuleList(EncoderLayer(config) for _ in range(config.encoder_layers))
        self.encoder_norm = nn.Identity() if config.post_norm else make_norm(config)
        self.decoder_bias = NoBias() if config.positions else RelativeBias(config, False)
        self.decoder = nn.ModuleList(DecoderLayer(config) for _ in range(config.decoder_layers))
        self.decoder_norm = nn.Identity() if config.post_norm else make_norm(config)
        self.output = nn.Linear(config.width, config.vocabulary_size, config.biased)
        if config.tied_output:
            self.output.weight = self.embedding
        self.log_softmax = LogSoftmax()
        self.output_scale = config.output_scale
        self.config = config

    def encode(self, source: Tensor, mask: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        # On a GPU, finding the padding would cost more than multiplying it.
        used: Tensor | None = mask if source.is_cpu else None
        hidden = torch.embedding(self.source_embedding, _in_use(source, used))
        hidden = self.encoder_positions(hidden, _in_use(places_of(source), used))
        return self.encode_vectors(hidden, self.source_bias(source, mask), mask, used)

    def encode_vectors(
        self, hidden: Tensor, bias: Tensor, mask: Tensor, used: Tensor | None
    ) -> tuple[list[Tensor], list[Tensor]]:
        for layer in self.encoder:
            hidden = layer(hidden, DenseKeys(bias, used, None))
        hidden = self.encoder_norm(hidden)

        memory = [spread(hidden, used), _hide(hidden.new_zeros([1]), mask[:, None, None, :])]
        state = [mask.new_zeros([len(mask), 1, 0]), mask[:, :0].long(), memory[0][:, :0]]
        for decoder_layer in self.decoder:
            keys_values = decoder_layer.read_source(hidden, used)  # type: ignore[operator]
            memory.append(keys_values)
            state.append(keys_values[:, :, :, :0])  # a cache of no slots
        return memory, state

    def step(
        self, tokens: Tensor, position: Tensor, memory: list[Tensor], state: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        column = tokens[:, None]
        rows = torch.arange(len(tokens), device=tokens.device)
        return self.step_beams(column, torch.zeros_like(column), rows, position, memory, state)

    def step_beams(
        self,
        tokens: Tensor,  # [B,K]
        parents: Tensor,  # [B,K]
        rows: Tensor,  # [N]
        position: Tensor,  # [B]
        memory: list[Tensor],
        state: list[Tensor],
    ) -> tuple[Tensor, list[Tensor]]:
        ancestry = state[0].gather(1, parents[:, :, None].expand(-1, -1, state[0].size(2)))
        ancestry, positions, caches = make_room(ancestry, state[1], state[3:])
        ancestry, positions = append_slots(ancestry, positions, position)
        bias = _hide(self.decoder_bias((positions - position[:, None])[:, None]), ancestry[:, None])

        # The beams are the queries. Empty places take part in attention, but in no matrix product.
        used: Tensor | None = None
        if len(rows) < tokens.numel():
            used = torch.zeros_like(tokens, dtype=torch.bool)
            used.view(-1).index_fill_(0, rows, 1)
        hidden = self.embed(
            _in_use(tokens, used), _in_use(position[:, None].expand_as(tokens), used)
        )
        query = state[2]
        for index, layer in enumerate(self.decoder):
            cache = caches[index][:, :, :, : positions.size(1)]
            source = DenseKeys(memory[1], used, memory[index + 2])
            hidden = layer(hidden, DenseKeys(bias, used, cache), source)
            query = source.query
        state = [ancestry, positions, query] + caches  # noqa: RUF005 (TorchScript)
        return self.logits(hidden).flatten(0, -2), state

    def attention(self, memory: list[Tensor], state: list[Tensor]) -> Tensor:
        return self.weigh_source(state[2], memory[-1], memory[1])

    def encoder_states(self, memory: list[Tensor]) -> Tensor:
        return memory[0]

    def embeddings(self) -> Tensor:
        return self.embedding

    def teacher_force(
        self,
        inputs: Tensor,
        outputs: Tensor,
        mask: Tensor,
        memory: list[Tensor],
        state: list[Tensor],
    ) -> Tensor:
        hidden, wanted = self._read_all(inputs, mask, memory), outputs[mask][:, None]
        size = 96 if hidden.is_cpu else 4096  # a piece's logits stay in a CPU's cache
        found: list[Tensor] = []
        for start in range(0, len(hidden), size):
            logprobs = self.log_softmax(self.logits(hidden[start : start + size]))
            found.append(logprobs.gather(1, wanted[start : start + size])[:, 0])
        return torch.cat(found)

    def forward(self, source: Tensor, mask: Tensor, inputs: Tensor) -> Tensor:
        """For training: the logits [B,T,V] that follow each of the decoder's inputs [B,T]."""
        return self.logits(self._read_all(inputs, None, self.encode(source, mask)[0]))

    def _read_all(self, tokens: Tensor, used: Tensor | None, memory: list[Tensor]) -> Tensor:
        bias = self.target_bias(offsets_of(tokens))
        hidden = self.embed(_in_use(tokens, used), _in_use(places_of(tokens), used))
        for index, layer in enumerate(self.decoder):
            source = DenseKeys(memory[1], used, memory[index + 2])
            hidden = layer(hidden, DenseKeys(bias, used, None), source)
        return hidden

    def embed(self, tokens: Tensor, positions: Tensor) -> Tensor:
        return self.decoder_positions(torch.embedding(self.embedding, tokens), positions)

    def source_bias(self, source: Tensor, mask: Tensor) -> Tensor:
        """Of the encoder's attention, [B,H,S,S], with the padding hidden. H may be 1."""
        return _hide(self.encoder_bias(offsets_of(source)), mask[:, None, None, :])

    def target_bias(self, offsets: Tensor) -> Tensor:
        """Key position minus query position [1,Q,T] -> [1,H,Q,T], with the future hidden."""
        return _hide(self.decoder_bias(offsets), offsets <= 0)

    def weigh_source(self, query: Tensor, source: Tensor, source_bias: Tensor) -> Tensor:
        """The last layer's attention, [B,K,S]."""
        last = self.decoder[-1].cross_attention
        return last.weights(query, source, source_bias)  # type: ignore

    def logits(self, hidden: Tensor) -> Tensor:
        return self.output(self.decoder_norm(hidden) * self.output_scale)


class SpeechTransformer(Transformer):
    """Its `encode` takes spectrograms [B,2S,bins]. Each convolution is a product on windows."""

    def __init__(self, config: SpeechConfig) -> None:
        super().__init__(config)
        self.encoder_positions = Positions(replace(config, positions=config.frames))
        depths = config.mel_bins, config.width
        self.convolutions = nn.ModuleList(nn.Linear(3 * depth, config.width) for depth in depths)

    def encode(self, source: Tensor, mask: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        hidden = source.to(self.embedding.dtype)
        for stride, convolution in enumerate(self.convolutions, 1):
            windows = F.pad(hidden, [0, 0, 1, 1]).unfold(1, 3, stride)  # [B,S,depth,3]
            hidden = F.gelu(convolution(windows.mT.flatten(2)))
        hidden = self.encoder_positions(hidden, places_of(mask))
        return self.encode_vectors(hidden, hidden.new_zeros(1, 1, 1, mask.size(1)), mask, None)


def build_transformer(config: TransformerConfig, weights: dict[str, Tensor]) -> Transformer:
    """A model for decoding that holds the given tensors themselves, not copies."""
    with torch.device("meta"):
        model = (
            SpeechTransformer(config) if isinstance(config, SpeechConfig) else Transformer(config)
        )
    embedding, weights = weights["embedding"], dict(weights)
    if config.tied_output:
        weights["output.weight"] = embedding
    if not config.source_vocabulary_size:
        weights["source_embedding"] = embedding
    if config.positions:
        weights |= {
            f"{stack}_bias.zero": embedding.new_zeros(1) for stack in ("encoder", "decoder")
        }
    model.load_state_dict(weights, assign=True)
    # Assigning made separate parameters of those that are one.
    if config.tied_output:
        model.output.weight = model.embedding
    if not config.source_vocabulary_size:
        model.source_embedding = model.embedding
    return model.requires_grad_(False).eval()
