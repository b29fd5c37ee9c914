"""BART, mBART, Marian and M2M100 (with NLLB): one layout of weights, with small differences."""

from typing import Any

import torch
from torch import Tensor

from beamcli.errors import ModelError
from beamcli.models.config import TransformerConfig
from beamcli.models.transformer import Transformer
from beamcli.store.convert.weights import Renamer, activation

_LEARNT_POSITIONS = ("bart", "mbart")  # these also normalise their embeddings
_POST_NORM = ("bart", "marian")
_FEED_FORWARD = {"norm": "final_layer_norm", "projection": "fc1", "output": "fc2"}
_UNUSED_POSITIONS = 2  # fairseq counts positions from the one after its padding id


def convert_bart(settings: dict[str, Any], weights: dict[str, Tensor]) -> Transformer:
    """`settings` is the checkpoint's config.json."""
    for name in list(weights):
        weights[name.removeprefix("model.")] = weights.pop(name)
    names, family = Renamer(weights, biased=True), settings["model_type"]
    source_table, target_table = (
        f"{stack}.embed_tokens.weight" for stack in ("encoder", "decoder")
    )
    # A file may hold a stale copy of a table that its config ties, so the config decides.
    is_tied = settings.get("tie_word_embeddings", True)
    if not settings.get("share_encoder_decoder_embeddings", True):
        embedding = (names.tied if is_tied else names.first)(target_table, "lm_head.weight")
        source = weights.get(source_table, embedding)
    elif is_tied:
        source = embedding = names.tied(
            "shared.weight", target_table, source_table, "lm_head.weight"
        )
    else:
        embedding = names.first(target_table, "shared.weight", source_table)
        source = weights.get(source_table, embedding)
    output = embedding if is_tied else weights.get("lm_head.weight", embedding)
    source_size = 0 if torch.equal(source, embedding) else len(source)
    config = bart_config(settings, len(embedding), source_size, torch.equal(output, embedding))
    bias = weights.get("final_logits_bias", output.new_zeros(len(output))).flatten()
    names.ours |= {"embedding": embedding, "source_embedding": source}
    names.ours |= {"output.weight": output, "output.bias": bias.to(output.dtype)}

    for stack in "encoder", "decoder":
        if family in _LEARNT_POSITIONS:
            table = weights[f"{stack}.embed_positions.weight"][_UNUSED_POSITIONS:].clone()
            names.fuse(f"{stack}_positions.norm", stack, "layernorm_embedding")
        else:
            table = _sinusoids(config, settings).to(embedding.dtype)
        names.ours[f"{stack}_positions.table"] = table
    rename_layers(names, config)
    return names.build(config)


def rename_layers(names: Renamer, config: TransformerConfig) -> None:
    def attention(ours: str, layer: str, theirs: str, *inputs: str) -> None:
        names.fuse(f"{ours}.norm", layer, f"{theirs}_layer_norm")
        names.fuse(f"{ours}.projection", f"{layer}.{theirs}", *inputs)
        names.fuse(f"{ours}.output", f"{layer}.{theirs}", "out_proj")

    for stack, layers in ("encoder", config.encoder_layers), ("decoder", config.decoder_layers):
        if not config.post_norm:
            names.fuse(f"{stack}_norm", stack, "layer_norm")
        for index in range(layers):
            ours, layer = f"{stack}.{index}", f"{stack}.layers.{index}"
            attention(f"{ours}.attention", layer, "self_attn", "q_proj", "k_proj", "v_proj")
            if stack == "decoder":
                attention(f"{ours}.cross_attention", layer, "encoder_attn", "q_proj")
                names.fuse(f"{ours}.source_projection", f"{layer}.encoder_attn", "k_proj", "v_proj")
            for part, theirs in _FEED_FORWARD.items():
                names.fuse(f"{ours}.feed_forward.{part}", layer, theirs)


def bart_config(
    settings: dict[str, Any], size: int, source_size: int, tied: bool
) -> TransformerConfig:
    width, heads = settings["d_model"], settings["decoder_attention_heads"]
    family = settings["model_type"]
    for name in ("attention_heads", "ffn_dim"):
        if settings[f"encoder_{name}"] != settings[f"decoder_{name}"]:
            raise ModelError(
                f"its encoder_{name} and decoder_{name} differ, which is not supported"
            )
    is_m2m = family == "m2m_100"
    return TransformerConfig(
        vocabulary_size=size,
        source_vocabulary_size=source_size,
        width=width,
        heads=heads,
        head_width=width // heads,
        feed_forward_width=settings["decoder_ffn_dim"],
        encoder_layers=settings["encoder_layers"],
        decoder_layers=settings["decoder_layers"],
        activation=activation(settings.get("activation_function", "relu" if is_m2m else "gelu")),
        tied_output=tied,
        attention_scale=(width // heads) ** -0.5,
        norm_epsilon=1e-5,
        biased=True,
        post_norm=family in _POST_NORM,
        positions=settings.get("max_position_embeddings", 1024),
        embedding_scale=width**0.5 if settings.get("scale_embedding", is_m2m) else 1.0,
        embedding_norm=family in _LEARNT_POSITIONS,
    )


def _sinusoids(config: TransformerConfig, settings: dict[str, Any]) -> Tensor:
    """All sines, then all cosines. Marian and fairseq space their wavelengths differently."""
    half, first = config.width // 2, 0
    spacing = half
    if settings["model_type"] == "m2m_100":
        spacing, first = half - 1, settings.get("pad_token_id", 1) + 1
    rates = 10_000 ** (-torch.arange(half, dtype=torch.float64) / spacing)
    angles = torch.arange(first, first + config.positions)[:, None] * rates
    return torch.cat([angles.sin(), angles.cos()], 1)
