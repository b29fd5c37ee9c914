"""Decoder-only checkpoints: Llama, Mistral, Qwen 2 and 3, Gemma 2 and 3, and GPT-2."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from beamcli.errors import ModelError
from beamcli.models.config import LanguageConfig
from beamcli.models.language_model import LanguageModel, build_language_model
from beamcli.store.convert.weights import Renamer, activation
from beamcli.store.library import GENERATES

Settings = dict[str, Any]
_QWEN = {"max_position_embeddings": 32768, "sliding_window": 4096, "max_window_layers": 28}
_GEMMA = {
    **{"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256},
    **{"hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26},
    **{"query_pre_attn_scalar": 256, "sliding_window": 4096, "tie_word_embeddings": True},
    **{"hidden_activation": "gelu_pytorch_tanh", "bos_token_id": 2, "eos_token_id": 1},
}
_GEMMA2 = {"final_logit_softcapping": 30, "attn_logit_softcapping": 50, "sliding_window_pattern": 2}
_GEMMA3 = {"max_position_embeddings": 131072, "sliding_window_pattern": 6, "rope_theta": 1e6}
# By model type: transformers' values for what a config leaves out
DEFAULTS: dict[str, Settings] = {
    "llama": {"max_position_embeddings": 2048, "bos_token_id": 1, "eos_token_id": 2},
    "mistral": {
        **{"max_position_embeddings": 131072, "bos_token_id": 1, "eos_token_id": 2},
        **{"sliding_window": 4096, "num_key_value_heads": 8},
    },
    "qwen2": _QWEN,
    "qwen3": _QWEN | {"head_dim": 128},
    "gemma2": _GEMMA | _GEMMA2 | {"max_position_embeddings": 8192},
    "gemma3": _GEMMA | _GEMMA3 | {"vocab_size": 262208},
    "gemma3_text": _GEMMA | _GEMMA3 | {"vocab_size": 262208},
    "gpt2": {"n_positions": 1024, "tie_word_embeddings": True, "eos_token_id": 50256},
}
# Settings that we do not implement, each with the value that asks for nothing
_UNSUPPORTED = {
    **dict.fromkeys(["quantization_config", "use_bidirectional_attention", "rope_interleaved"]),
    **dict.fromkeys(["scale_attn_by_inverse_layer_idx", "add_cross_attention", "per_layer_config"]),
    **dict.fromkeys(["mscale", "mscale_all_dim", "dual_chunk_attention_config"]),
    **{"partial_rotary_factor": 1, "truncate": True},
}
_ROTATIONS = ("default", "linear", "llama3", "yarn")
_PREFIX = re.compile(r"^(model\.|language_model\.|transformer\.)+")


def full_settings(stored: Settings) -> Settings:
    """`stored` is config.json with its nulls, since one of them can turn off a default."""
    settings = DEFAULTS[stored["model_type"]] | (stored.get("text_config") or {})
    settings |= {
        name: v for name, v in stored.items() if v is not None or "text_config" not in stored
    }
    return {name: value for name, value in settings.items() if value is not None}


def language_config(settings: Settings, end_ids: Sequence[int]) -> LanguageConfig:
    """It needs no weights, so that an unsupported setting is refused before they are fetched."""
    _refuse_unsupported(settings)
    kind = settings["model_type"]
    heads = settings.get("architectures", ["ForCausalLM"])
    if not any(GENERATES.search(name) for name in heads):
        raise ModelError(f"it is a {heads[0]}, which does not generate text")
    common = {"vocabulary_size": settings["vocab_size"], "end_ids": list(end_ids)}
    common["tied_output"] = settings.get("tie_word_embeddings", False)
    if kind == "gpt2":
        return _gpt2_config(settings, common)
    width, count = settings["hidden_size"], settings["num_attention_heads"]
    is_gemma = "gemma" in kind
    head_width = settings.get("head_dim", width // count)
    biased = ["projection", "output"] if settings.get("attention_bias") else []
    biased = {"qwen2": ["projection"], "mistral": []}.get(kind, biased)
    return LanguageConfig(
        **common,
        width=width,
        heads=count,
        groups=settings.get("num_key_value_heads") or count,
        head_width=head_width,
        feed_forward_width=settings["intermediate_size"],
        windows=_windows(settings),
        activation=activation(
            settings.get("hidden_activation" if is_gemma else "hidden_act", "silu")
        ),
        attention_scale=(settings["query_pre_attn_scalar"] if is_gemma else head_width) ** -0.5,
        norm_epsilon=settings.get("rms_norm_eps", 1e-6),
        head_norm=kind in ("qwen3", "gemma3", "gemma3_text"),
        output_norm=is_gemma,
        biased=biased + ["widening", "narrowing"] * bool(settings.get("mlp_bias")),
        rotation=_rotation(settings, "full_attention"),
        window_rotation=_rotation(settings, "sliding_attention"),
        embedding_scale=width**0.5 if is_gemma else 1.0,
        # Gemma 3 ignores this cap, and the first one too if it can also read images.
        logit_cap=settings.get("final_logit_softcapping", 0)
        if is_gemma and kind != "gemma3"
        else 0,
        attention_cap=settings.get("attn_logit_softcapping", 0) if kind == "gemma2" else 0,
    )


def _gpt2_config(settings: Settings, common: Settings) -> LanguageConfig:
    width, heads = settings["n_embd"], settings["n_head"]
    return LanguageConfig(
        **common,
        width=width,
        heads=heads,
        groups=heads,
        head_width=width // heads,
        feed_forward_width=settings.get("n_inner", 4 * width),
        windows=[0] * settings["n_layer"],
        activation=activation(settings.get("activation_function", "gelu_new")),
        attention_scale=(width // heads) ** -0.5 if settings.get("scale_attn_weights", True) else 1,
        norm_epsilon=settings.get("layer_norm_epsilon", 1e-5),
        gated=False,
        layer_norm=True,
        biased=["projection", "output", "widening", "narrowing"],
        positions=settings["n_positions"],
    )


def _refuse_unsupported(settings: Settings) -> None:
    for name, neutral in _UNSUPPORTED.items():
        if (settings.get(name, neutral) or None) != neutral:
            raise ModelError(f"its config sets {name}, which beamcli does not implement")


def _windows(settings: Settings) -> list[int]:
    kind, layers = settings["model_type"], range(settings["num_hidden_layers"])
    is_used = kind != "llama" and ("qwen" not in kind or settings.get("use_sliding_window"))
    window = settings.get("sliding_window", 0) if is_used else 0
    if kind in ("llama", "mistral"):
        return [window for _ in layers]
    if types := settings.get("layer_types"):
        if unknown := set(types) - {"full_attention", "sliding_attention"}:
            raise ModelError(
                f"its layer_types has {min(unknown)}, which beamcli does not implement"
            )
        return [window * (name == "sliding_attention") for name in types]
    if "qwen" in kind:
        return [window * (layer >= settings["max_window_layers"]) for layer in layers]
    return [window * bool((layer + 1) % settings["sliding_window_pattern"]) for layer in layers]


def _rotation(settings: Settings, layer_type: str) -> Settings:
    """From the spelling of transformers 5, or from that of earlier versions."""
    stored, base = settings.get("rope_parameters", {}), settings.get("rope_theta", 10_000)
    stored = stored.get(layer_type, stored)
    if "gemma3" in settings["model_type"] and layer_type == "sliding_attention":
        base = settings.get("rope_local_base_freq", 10_000)
    else:
        stored = stored | settings.get("rope_scaling", {})
    found = {name: value for name, value in stored.items() if value is not None}
    found = {"rope_type": found.pop("type", "default"), "rope_theta": base} | found
    _refuse_unsupported(found)
    if found["rope_type"] not in _ROTATIONS:
        raise ModelError(
            f"its rope_type is {found['rope_type']!r}; beamcli implements {', '.join(_ROTATIONS)}"
        )
    if found["rope_type"] == "default":
        return {name: found[name] for name in ("rope_type", "rope_theta")}
    limit = settings["max_position_embeddings"]
    trained = found.setdefault("original_max_position_embeddings", limit)
    return {"factor": limit / trained} | found


def convert_language_model(config: LanguageConfig, stored: dict[str, Tensor]) -> LanguageModel:
    """The weights keep their number type."""
    weights = {_PREFIX.sub("", name): weight for name, weight in stored.items()}
    stored.clear()  # so that the parts of a fused layer are freed
    names, is_gpt2 = Renamer(weights, biased=False), bool(config.positions)
    table = "wte.weight" if is_gpt2 else "embed_tokens.weight"
    ours = {"embedding": names.tied(table, *["lm_head.weight"] * config.tied_output)}
    ours |= {} if config.tied_output else {"output.weight": weights["lm_head.weight"]}
    ours |= {"positions": weights["wpe.weight"]} if is_gpt2 else {}

    def take(name: str, *parts: str) -> None:
        is_norm = name.endswith("norm")
        has_bias = config.layer_norm if is_norm else name.rpartition(".")[2] in config.biased
        for kind in ("weight", "bias")[: 1 + has_bias]:
            pieces = [weights.pop(f"{part}.{kind}") for part in parts]
            weight = torch.cat(pieces) if pieces[1:] else pieces[0]
            if is_norm and config.output_norm:  # Gemma stores the weight less 1
                weight = weight.float() + 1
            ours[f"{name}.{kind}"] = weight.t() if is_gpt2 else weight  # GPT-2's are input first

    take("norm", "ln_f" if is_gpt2 else "norm")
    for index in range(len(config.windows)):
        for name, parts in _layer_names(config).items():
            layer = f"{'h' if is_gpt2 else 'layers'}.{index}"
            take(f"layers.{index}.{name}", *(f"{layer}.{part}" for part in parts.split()))
    return build_language_model(config, ours)


def _layer_names(config: LanguageConfig) -> dict[str, str]:
    """Ours, each with the parts of theirs."""
    if config.positions:
        return {
            **{"attention_norm": "ln_1", "projection": "attn.c_attn", "output": "attn.c_proj"},
            **{"feed_forward_norm": "ln_2", "widening": "mlp.c_fc", "narrowing": "mlp.c_proj"},
        }
    names = {
        "attention_norm": "input_layernorm",
        "projection": "self_attn.q_proj self_attn.k_proj self_attn.v_proj",
        "output": "self_attn.o_proj",
        "feed_forward_norm": "post_attention_layernorm",
        "widening": "mlp.gate_proj mlp.up_proj",
        "narrowing": "mlp.down_proj",
    }
    if config.head_norm:
        names |= {"query_norm": "self_attn.q_norm", "key_norm": "self_attn.k_norm"}
    if config.output_norm:
        names["output_norm"] = "post_attention_layernorm"
        names["feed_forward_norm"] = "pre_feedforward_layernorm"
        names["narrowing_norm"] = "post_feedforward_layernorm"
    return names
