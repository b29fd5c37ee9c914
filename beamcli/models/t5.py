"""T5 and Flan-T5 checkpoints, in the terms of the built-in Transformer."""

from typing import Any

import torch
from torch import Tensor

from beamcli.errors import ModelError
from beamcli.models.layers import TransformerConfig
from beamcli.models.metadata import Metadata
from beamcli.models.transformer import Transformer, build_transformer
from beamcli.text.tokenizers import Tokenizer

_ACTIVATIONS = {"relu": "relu", "gelu": "gelu", "gelu_new": "gelu_tanh", "silu": "silu"}


def convert_t5(
    settings: dict[str, Any], weights: dict[str, Tensor], tokenizer: Tokenizer
) -> tuple[Transformer, Metadata]:
    """`settings` is the checkpoint's config.json."""
    embedding = weights["shared.weight"]
    # The weights tell: transformers 5 writes tie_word_embeddings as true for untied models too.
    output = weights.get("lm_head.weight", embedding)
    config = _config(settings, len(embedding), tied_output=torch.equal(output, embedding))
    renamed = {"embedding": embedding, "output.weight": output, **_stacks(config, weights)}
    # Some checkpoints keep a few layers in a wider type than the rest.
    dtypes = {weight.dtype for weight in renamed.values()}
    dtype = dtypes.pop() if len(dtypes) == 1 else torch.float32
    model = build_transformer(config, {name: weight.to(dtype) for name, weight in renamed.items()})
    return model, _metadata(settings, config, tokenizer)


def _config(settings: dict[str, Any], vocabulary_size: int, tied_output: bool) -> TransformerConfig:
    feed_forward = settings.get("feed_forward_proj", "relu")
    # In T5 "gated-gelu" has always meant the tanh approximation.
    activation = "gelu_new" if feed_forward == "gated-gelu" else feed_forward.removeprefix("gated-")
    if activation not in _ACTIVATIONS:
        raise ModelError(f"the feed-forward type {feed_forward!r} is not supported")
    scaled = settings.get("scale_decoder_outputs", settings.get("tie_word_embeddings", True))
    return TransformerConfig(
        vocabulary_size=vocabulary_size,
        width=settings["d_model"],
        heads=settings["num_heads"],
        head_width=settings["d_kv"],
        feed_forward_width=settings["d_ff"],
        encoder_layers=settings["num_layers"],
        decoder_layers=settings.get("num_decoder_layers") or settings["num_layers"],
        activation=_ACTIVATIONS[activation],
        gated=feed_forward.startswith("gated-"),
        tied_output=tied_output,
        output_scale=settings["d_model"] ** -0.5 if scaled else 1.0,
        norm_epsilon=settings.get("layer_norm_epsilon", 1e-6),
        position_buckets=settings.get("relative_attention_num_buckets", 32),
        max_distance=settings.get("relative_attention_max_distance", 128),
    )


def _stacks(config: TransformerConfig, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """The encoder's and decoder's weights under our names, with their projections fused."""
    renamed = {}

    def fuse(ours: str, theirs: str, *parts: str) -> None:
        renamed[f"{ours}.weight"] = torch.cat([weights[f"{theirs}.{p}.weight"] for p in parts])

    def sublayer(ours: str, theirs: str, kind: str, inputs: list[str], output: str) -> None:
        fuse(f"{ours}.norm", theirs, "layer_norm")
        fuse(f"{ours}.projection", f"{theirs}.{kind}", *inputs)
        fuse(f"{ours}.output", f"{theirs}.{kind}", output)

    widening = ["wi_0", "wi_1"] if config.gated else ["wi"]
    for stack, layers in ("encoder", config.encoder_layers), ("decoder", config.decoder_layers):
        fuse(f"{stack}_norm", stack, "final_layer_norm")
        fuse(f"{stack}_bias", f"{stack}.block.0.layer.0.SelfAttention", "relative_attention_bias")
        for index in range(layers):
            ours, theirs = f"{stack}.{index}", f"{stack}.block.{index}.layer"
            sublayer(f"{ours}.attention", f"{theirs}.0", "SelfAttention", ["q", "k", "v"], "o")
            if stack == "decoder":
                sublayer(f"{ours}.cross_attention", f"{theirs}.1", "EncDecAttention", ["q"], "o")
                fuse(f"{ours}.source_projection", f"{theirs}.1.EncDecAttention", "k", "v")
            last = 2 if stack == "decoder" else 1
            sublayer(f"{ours}.feed_forward", f"{theirs}.{last}", "DenseReluDense", widening, "wo")
    return renamed


def _metadata(
    settings: dict[str, Any], config: TransformerConfig, tokenizer: Tokenizer
) -> Metadata:
    pieces = tokenizer.pieces()
    if len(pieces) > config.vocabulary_size:
        raise ModelError(
            f"its tokenizer has {len(pieces)} tokens, but its weights {config.vocabulary_size}"
        )
    pad_id = settings.get("pad_token_id", 0)
    start_id = settings.get("decoder_start_token_id")
    limit = settings.get("n_positions", 512)  # the length that T5 was trained on
    return Metadata(
        tokenizer=tokenizer.file_name,
        pad_id=pad_id,
        start_id=pad_id if start_id is None else start_id,
        end_id=settings.get("eos_token_id", 1),
        unknown_id=pieces.index("<unk>") if "<unk>" in pieces else None,
        forbidden_ids=[pad_id, *range(len(pieces), config.vocabulary_size)],
        max_source_length=limit,
        max_target_length=limit,
    )
