"""T5, Flan-T5 and mT5: RMS normalisation, no biases, relative positions."""

from typing import Any

import torch
from torch import Tensor

from beamcli.models.config import TransformerConfig
from beamcli.models.transformer import Transformer
from beamcli.store.convert.weights import Renamer, activation


def convert_t5(settings: dict[str, Any], weights: dict[str, Tensor]) -> Transformer:
    """`settings` is the checkpoint's config.json."""
    names = Renamer(weights, biased=False)
    tables = "shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight"
    # A merged adapter may untie the output layer, which keeps its scale.
    is_tied = _was_trained_tied(settings) and settings.get("tie_word_embeddings", True)
    embedding = names.tied(*tables, *["lm_head.weight"] * is_tied)
    output = embedding if is_tied else weights.get("lm_head.weight", embedding)
    config = _config(settings, len(embedding), tied_output=torch.equal(output, embedding))
    names.ours |= {"embedding": embedding, "output.weight": output}

    def sublayer(ours: str, theirs: str, kind: str, inputs: list[str], output: str) -> None:
        names.fuse(f"{ours}.norm", theirs, "layer_norm")
        names.fuse(f"{ours}.projection", f"{theirs}.{kind}", *inputs)
        names.fuse(f"{ours}.output", f"{theirs}.{kind}", output)

    widening = ["wi_0", "wi_1"] if config.gated else ["wi"]
    for stack, layers in ("encoder", config.encoder_layers), ("decoder", config.decoder_layers):
        names.fuse(f"{stack}_norm", stack, "final_layer_norm")
        first = f"{stack}.block.0.layer.0.SelfAttention"
        names.fuse(f"{stack}_bias", first, "relative_attention_bias")
        for index in range(layers):
            ours, theirs = f"{stack}.{index}", f"{stack}.block.{index}.layer"
            sublayer(f"{ours}.attention", f"{theirs}.0", "SelfAttention", ["q", "k", "v"], "o")
            if stack == "decoder":
                sublayer(f"{ours}.cross_attention", f"{theirs}.1", "EncDecAttention", ["q"], "o")
                names.fuse(f"{ours}.source_projection", f"{theirs}.1.EncDecAttention", "k", "v")
            last = 2 if stack == "decoder" else 1
            sublayer(f"{ours}.feed_forward", f"{theirs}.{last}", "DenseReluDense", widening, "wo")
    return names.build(config)


def _was_trained_tied(settings: dict[str, Any]) -> bool:
    """transformers 5 writes tie_word_embeddings as true for untied models too."""
    is_tied = settings.get("scale_decoder_outputs", settings.get("tie_word_embeddings", True))
    return is_tied and settings["model_type"] != "mt5"


def _config(settings: dict[str, Any], vocabulary_size: int, tied_output: bool) -> TransformerConfig:
    is_mt5 = settings["model_type"] == "mt5"
    feed_forward = settings.get("feed_forward_proj", "gated-gelu" if is_mt5 else "relu")
    # In T5 "gated-gelu" has always meant the tanh approximation.
    name = "gelu_new" if feed_forward == "gated-gelu" else feed_forward.removeprefix("gated-")
    return TransformerConfig(
        vocabulary_size=vocabulary_size,
        width=settings["d_model"],
        heads=settings["num_heads"],
        head_width=settings["d_kv"],
        feed_forward_width=settings["d_ff"],
        encoder_layers=settings["num_layers"],
        decoder_layers=settings.get("num_decoder_layers") or settings["num_layers"],
        activation=activation(name),
        gated=feed_forward.startswith("gated-"),
        tied_output=tied_output,
        output_scale=settings["d_model"] ** -0.5 if _was_trained_tied(settings) else 1.0,
        norm_epsilon=settings.get("layer_norm_epsilon", 1e-6),
        position_buckets=settings.get("relative_attention_num_buckets", 32),
        max_distance=settings.get("relative_attention_max_distance", 128),
    )
