"""Small checkpoints of the kinds that transformers runs for us, with random weights."""

import numpy as np
import torch
import transformers as tf
from PIL import Image

from tests.models.language_models import CHAT, make_tokenizer

_IDS = {"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 2}
_BART = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 2, "decoder_start_token_id": 2}
_BART |= {f"{side}_attention_heads": 2 for side in ("encoder", "decoder")}
_BART |= {f"{side}_ffn_dim": 24 for side in ("encoder", "decoder")}
_SMALL = {
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}
_VISION = _SMALL | {"image_size": 16, "patch_size": 8}
_QUESTION = (
    "{% for message in messages %}{% for part in message.content %}"
    "{{ part.text if part.type == 'text' else '<image>' }}{% endfor %}\n{% endfor %}:"
)


def _captioner(tokenizer):
    decoder = tf.GPT2Config(
        **_IDS, vocab_size=len(tokenizer), n_embd=24, n_head=2, n_layer=2, n_positions=16
    )
    config = tf.VisionEncoderDecoderConfig.from_encoder_decoder_configs(
        tf.ViTConfig(**_VISION), decoder
    )
    config.decoder_start_token_id, config.eos_token_id, config.pad_token_id = 2, 1, 0
    return tf.VisionEncoderDecoderModel(config), tf.ViTImageProcessor(
        size={"height": 16, "width": 16}
    )


def _llava(tokenizer):
    tokenizer.add_special_tokens({"additional_special_tokens": ["<image>"]})
    text = tf.LlamaConfig(**_IDS | _SMALL, vocab_size=len(tokenizer))
    config = tf.LlavaConfig(
        vision_config=tf.CLIPVisionConfig(**_VISION),
        text_config=text,
        image_token_index=len(tokenizer) - 1,
    )
    images = tf.CLIPImageProcessor(size={"shortest_edge": 16}, crop_size=16)
    settings = {
        "patch_size": 8,
        "vision_feature_select_strategy": "default",
        "num_additional_image_tokens": 1,
    }
    processor = tf.LlavaProcessor(images, tokenizer, chat_template=_QUESTION, **settings)
    return tf.LlavaForConditionalGeneration(config), processor


def _qwen3_5(tokenizer):
    """It has no processor, which would need torchvision."""
    tokenizer.chat_template = CHAT
    text = _IDS | _SMALL | {"vocab_size": len(tokenizer), "num_key_value_heads": 1, "head_dim": 32}
    text |= {"layer_types": ["linear_attention", "full_attention"]}
    text |= {f"linear_{side}_head_dim": 8 for side in ("key", "value")}
    text |= {f"linear_num_{side}_heads": 2 for side in ("key", "value")}
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}
    config = tf.Qwen3_5Config(text_config=text, vision_config=vision | {"out_hidden_size": 16})
    return tf.Qwen3_5ForConditionalGeneration(config), None


def _mistral3(tokenizer):
    tokenizer.chat_template = CHAT
    text = tf.MistralConfig(**_IDS | _SMALL, vocab_size=len(tokenizer), num_key_value_heads=1)
    config = tf.Mistral3Config(text_config=text, vision_config=tf.PixtralVisionConfig(**_VISION))
    return tf.Mistral3ForConditionalGeneration(config), None


def _llama4(tokenizer):
    tokenizer.chat_template = CHAT
    text = _IDS | _SMALL | {"vocab_size": len(tokenizer), "num_key_value_heads": 1, "head_dim": 8}
    text |= {"intermediate_size_mlp": 24, "num_local_experts": 2}
    vision = _VISION | {
        "vision_output_dim": 16,
        "projector_input_dim": 16,
        "projector_output_dim": 16,
    }
    config = tf.Llama4Config(text_config=text, vision_config=vision)
    return tf.Llama4ForConditionalGeneration(config), None


def _text_model(kind, tokenizer):
    ids = _IDS | {"vocab_size": len(tokenizer)}
    bart = ids | _BART | {"forced_eos_token_id": None}
    config = {
        "pegasus": lambda: tf.PegasusConfig(**bart, max_position_embeddings=128),
        "led": lambda: tf.LEDConfig(
            **ids | _BART, attention_window=4, max_encoder_position_embeddings=128
        ),
        "byt5": lambda: tf.T5Config(
            vocab_size=384,
            d_model=16,
            d_kv=4,
            d_ff=24,
            num_layers=1,
            num_heads=2,
            decoder_start_token_id=0,
        ),
        "neox": lambda: tf.GPTNeoXConfig(**ids | _SMALL),
        "phi3": lambda: tf.Phi3Config(
            **ids | _SMALL,
            max_position_embeddings=64,
            original_max_position_embeddings=12,
            rope_parameters={
                "rope_type": "longrope",
                "short_factor": [1.0] * 4,
                "long_factor": [8.0] * 4,
            },
        ),
        "mamba": lambda: tf.MambaConfig(**ids, hidden_size=16, num_hidden_layers=2),
    }[kind]()
    loader = tf.AutoModelForSeq2SeqLM if config.is_encoder_decoder else tf.AutoModelForCausalLM
    return loader.from_config(config), None


def save_bridged(folder, kind):
    """-> transformers' model, tokenizer and processor"""
    tokenizer = tf.ByT5Tokenizer() if kind == "byt5" else make_tokenizer()
    makers = {"captioner": _captioner, "llava": _llava}
    makers |= {"qwen3_5": _qwen3_5, "mistral3": _mistral3, "llama4": _llama4}
    model, processor = makers[kind](tokenizer) if kind in makers else _text_model(kind, tokenizer)
    generator = torch.Generator().manual_seed(2)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if weight.requires_grad:
                weight.normal_(
                    float(weight.dim() == 1 and "bias" not in name), 0.5, generator=generator
                )
    for part in filter(None, (model.eval(), tokenizer, processor)):
        part.save_pretrained(folder)
    return model, tokenizer, processor


def save_picture(path, seed=0):
    Image.fromarray(
        np.random.default_rng(seed).integers(256, size=(16, 24, 3), dtype="uint8")
    ).save(path)
    return str(path)
