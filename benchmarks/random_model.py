"""Checkpoints with random weights that never end an output, and sentences for them."""

import json
import random
from pathlib import Path

import tokenizers
import torch
from safetensors.torch import save_file

_SPECIAL = ["<pad>", "</s>", "<unk>"]


def write_checkpoint(folder: Path, width: int, layers: int, vocabulary: int) -> None:
    """A width of 1024 with 6 layers is Transformer-big (Vaswani et al., 2017)."""
    heads, inner = max(1, width // 64), 4 * width
    shapes = {"shared": (vocabulary, width)}
    for stack, kinds in (
        ("encoder", ["SelfAttention"]),
        ("decoder", ["SelfAttention", "EncDecAttention"]),
    ):
        shapes[f"{stack}.final_layer_norm"] = (1, width)
        shapes[f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias"] = (32, heads)
        for layer in (f"{stack}.block.{index}.layer" for index in range(layers)):
            for index, kind in enumerate(kinds):
                shapes |= {f"{layer}.{index}.{kind}.{part}": (width, width) for part in "qkvo"}
            shapes[f"{layer}.{len(kinds)}.DenseReluDense.wi"] = (inner, width)
            shapes[f"{layer}.{len(kinds)}.DenseReluDense.wo"] = (width, inner)
            shapes |= {f"{layer}.{i}.layer_norm": (1, width) for i in range(len(kinds) + 1)}
    config = {"model_type": "t5", "architectures": ["T5ForConditionalGeneration"]}
    sizes = {"d_model": width, "d_kv": width // heads, "d_ff": inner, "num_heads": heads}
    sizes |= {"num_layers": layers, "vocab_size": vocabulary, "decoder_start_token_id": 0}
    _write(folder, shapes, {**config, **sizes})


def write_language_model(folder: Path, width: int, layers: int, vocabulary: int) -> None:
    shapes = {"model.embed_tokens": (vocabulary, width), "model.norm": (1, width)}
    for layer in (f"model.layers.{index}" for index in range(layers)):
        shapes |= {f"{layer}.self_attn.{part}_proj": (width, width) for part in "qkvo"}
        shapes |= {f"{layer}.mlp.{part}_proj": (3 * width, width) for part in ("gate", "up")}
        shapes[f"{layer}.mlp.down_proj"] = (width, 3 * width)
        shapes |= {f"{layer}.{at}_layernorm": (1, width) for at in ("input", "post_attention")}
    config = {"model_type": "llama", "architectures": ["LlamaForCausalLM"]}
    sizes = {"hidden_size": width, "intermediate_size": 3 * width, "vocab_size": vocabulary}
    sizes |= {"num_hidden_layers": layers, "num_attention_heads": max(1, width // 64)}
    sizes |= {"tie_word_embeddings": True, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 0}
    _write(folder, shapes, {**config, **sizes})


def _write(folder: Path, shapes: dict[str, tuple[int, int]], config: dict[str, object]) -> None:
    """The first of the shapes is the embedding's."""
    embedding, (vocabulary, width) = next(iter(shapes.items()))
    folder.mkdir(exist_ok=True)
    torch.manual_seed(0)
    weights = {
        f"{name}.weight": torch.ones(width)
        if rows == 1
        else torch.randn(rows, columns) / columns**0.5
        for name, (rows, columns) in shapes.items()
    }
    # With logits of 0, the special tokens are never among the best.
    weights[f"{embedding}.weight"].mul_(4)[: len(_SPECIAL)] = 0
    save_file(weights, folder / "model.safetensors", {"format": "pt"})

    (folder / "config.json").write_text(json.dumps(config))
    words = [*_SPECIAL, *map(str, range(len(_SPECIAL), vocabulary))]
    model = tokenizers.models.WordLevel({word: index for index, word in enumerate(words)}, "<unk>")
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "$A </s>", None, [("</s>", 1)]
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    roles = dict(zip(["pad_token", "eos_token", "unk_token"], _SPECIAL, strict=True))
    roles["tokenizer_class"] = "PreTrainedTokenizerFast"
    (folder / "tokenizer_config.json").write_text(json.dumps(roles))


def sentences(count: int, vocabulary: int) -> list[str]:
    """Of 10 to 40 tokens."""
    chance, words = random.Random(0), range(len(_SPECIAL), vocabulary)
    return [
        " ".join(map(str, chance.choices(words, k=chance.randint(10, 40)))) for _ in range(count)
    ]
