"""Small decoder-only checkpoints with random weights, saved by transformers."""

import tokenizers
import torch
import transformers

SPECIAL = ["<pad>", "</s>", "<s>", "<|im_start|>", "<|im_end|>"]
CHAT = (
    "{{ bos_token }}{% for message in messages %}<|im_start|>{{ message.role }}\n"
    "{{ message.content | trim }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
LINES = [
    "the cat sat on the mat and the dog ran to the red door of the old house by the sea",
    "the cat sat on a hat",
    "a",
    "the dog and the cat ran to the sea, and the old man sat by the door. " * 3 + "the end",
]
_SIZES = {"hidden_size": 48, "intermediate_size": 67, "num_hidden_layers": 3}
_SIZES |= {"num_attention_heads": 6, "num_key_value_heads": 2, "max_position_embeddings": 256}
_SCALED = {"factor": 4.0, "original_max_position_embeddings": 64, "rope_theta": 500.0}
_LLAMA3 = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0} | _SCALED
_GEMMA = {"head_dim": 16, "query_pre_attn_scalar": 5, "sliding_window": 7}
_GEMMA3_ROTATIONS = {
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e4},
    "sliding_attention": {"rope_type": "default", "rope_theta": 100.0},
}
FAMILIES = {
    "llama": _SIZES | {"rope_parameters": _LLAMA3, "attention_bias": True, "mlp_bias": True},
    "mistral": _SIZES | {"sliding_window": 9, "head_dim": 64},
    "qwen2": _SIZES | {"use_sliding_window": True, "sliding_window": 6, "max_window_layers": 1},
    "qwen3": _SIZES | {"head_dim": 20, "rope_parameters": {"rope_type": "yarn"} | _SCALED},
    "gemma2": _SIZES | _GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 6.0},
    "gemma3_text": _SIZES
    | _GEMMA
    | {"rope_parameters": _GEMMA3_ROTATIONS}
    | {"layer_types": ["sliding_attention", "full_attention", "sliding_attention"]},
    "gpt2": {"n_embd": 48, "n_head": 4, "n_layer": 2, "n_positions": 128},
}


def make_tokenizer(chat_template=None):
    built = tokenizers.ByteLevelBPETokenizer()
    built.train_from_iterator(LINES * 2, 300, special_tokens=SPECIAL, show_progress=False)
    inner = tokenizers.Tokenizer.from_str(built.to_str())
    start = [("<s>", SPECIAL.index("<s>"))]
    inner.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=start)
    names = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>"}
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, chat_template=chat_template, **names
    )


def save_language_model(folder, family, chat_template=None, **changes):
    """-> transformers' model and tokenizer"""
    tokenizer = make_tokenizer(chat_template)
    ids = {"vocab_size": len(tokenizer), "pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 2}
    config = transformers.AutoConfig.for_model(family, **ids | FAMILIES[family] | changes)
    # Only the eager attention has Gemma's cap.
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    generator = torch.Generator().manual_seed(1)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            is_scale = weight.dim() == 1 and "bias" not in name and "gemma" not in family
            weight.normal_(float(is_scale), 0.25, generator=generator)
    model.eval().save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model, tokenizer
