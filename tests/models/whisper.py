"""A small Whisper with random weights, which hears two seconds at once, and sounds for it."""

import numpy as np
import soundfile
import torch
import transformers as tf

from tests.io.recordings import RATE
from tests.models.language_models import make_tokenizer

_MARKS = ["startoftranscript", "en", "de", "translate", "transcribe", "notimestamps"]


def save_whisper(folder):
    """-> transformers' model, tokenizer and feature extractor"""
    tokenizer, names = make_tokenizer(), [f"<|{mark}|>" for mark in _MARKS]
    tokenizer.add_special_tokens({"additional_special_tokens": names})
    marks = tokenizer.convert_tokens_to_ids(names)
    start, english, german, translate, transcribe, untimed = marks
    ids = {"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 2, "decoder_start_token_id": start}
    sizes = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 2, "num_mel_bins": 8}
    sizes |= {"max_source_positions": 100, "max_target_positions": 64}
    for side in "encoder", "decoder":
        sizes |= {f"{side}_attention_heads": 2, f"{side}_ffn_dim": 24}
    config = tf.WhisperConfig(**ids, **sizes, vocab_size=len(tokenizer))
    model = tf.WhisperForConditionalGeneration(config).eval()
    model.generation_config = tf.GenerationConfig(
        **ids,
        lang_to_id={"<|en|>": english, "<|de|>": german},
        task_to_id={"transcribe": transcribe, "translate": translate},
        no_timestamps_token_id=untimed,
        is_multilingual=True,
        suppress_tokens=[0, *marks],
        begin_suppress_tokens=[1, 40],
    )
    generator = torch.Generator().manual_seed(2)
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            is_scale = weight.dim() == 1 and "bias" not in name
            weight.data.normal_(float(is_scale), 0.5, generator=generator)
    parts = model, tokenizer, tf.WhisperFeatureExtractor(feature_size=8, chunk_length=2)
    for part in parts:
        part.save_pretrained(folder)
    return parts


def save_sound(path, seed=0, seconds=1.0):
    times = np.arange(int(seconds * RATE)) / RATE
    soundfile.write(path, 0.4 * np.sin(2 * np.pi * (200 + 900 * seed) * times * (1 + times)), RATE)
    return str(path)
