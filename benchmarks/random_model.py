"""A T5 checkpoint with random weights that never ends an output, and sentences for it."""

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
    torch.manual_seed(0)
    weights = {
        f"{name}.weight": torch.ones(width)
        if rows == 1
        else torch.randn(rows, columns) / columns**0.5
        for name, (rows, columns) in shapes.items()
    }
    # With logits of 0, the special tokens are never among the best.
    weights["shared.weight"].mul_(4)[: len(_SPECIAL)] = 0
    save_file(weights, folder / "model.safetensors", {"format": "pt"})

    config = {"model_type": "t5", "architectures": ["T5ForConditionalGeneration"]}
    sizes = {"d_model": width, "d_kv": width // heads, "d_ff": inner, "num_heads": heads}
    sizes |= {"num_layers": layers, "vocab_size": vocabulary, "decoder_start_token_id": 0}
    (folder / "config.json").write_text(json.dumps(config | sizes))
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
