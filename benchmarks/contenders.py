"""Each decoder, set up for the same search: length normalisation, stop at b finished.

The peers get batches sorted by length too. They take one length cap per batch, so they get
beamcli's cap for its longest line.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Translate = Callable[[list[str]], list[str]]


@dataclass(frozen=True)
class Task:
    model: str
    ctranslate2_model: str
    prompt: str
    beam: int
    cores: int
    dtype: str = "float32"
    device: str = "cpu"
    cap: int | None = None  # on every output's tokens
    strategy: Any = "beam"  # beamcli's alone


def load_beamcli(task: Task, fast: bool = False, batch_size: int | None = None) -> Translate:
    import beamcli

    dtype: Any = "fastest" if fast else task.dtype
    decoder = beamcli.load(task.model, device=task.device, dtype=dtype, threads=task.cores)
    prune = decoder.fast_prune if fast else None
    options = beamcli.DecodeOptions(
        plain=True,
        beam=task.beam,
        strategy=task.strategy,
        method="length-norm",
        stop="beam",
        prune=prune,
        prompt=task.prompt,
        max_length=task.cap,
        batch_size=batch_size,
    )
    return lambda lines: [result.text for result in decoder.decode(lines, options)]


def open_ctranslate2(task: Task, workers: int, **settings: Any) -> tuple[Any, Any]:
    """-> its tokenizer and its translator"""
    import sys

    # Its converters import torch if they can, which its users need not pay for in time or memory.
    sys.modules.update(dict.fromkeys(["torch", "transformers"]))  # type: ignore[arg-type]
    import ctranslate2
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(f"{task.ctranslate2_model}/tokenizer.json")
    return tokenizer, ctranslate2.Translator(
        task.ctranslate2_model,
        device=task.device,
        compute_type=task.dtype,
        inter_threads=workers,
        intra_threads=task.cores // workers,
        **settings,
    )


def load_ctranslate2(task: Task, workers: int, batch_size: int) -> Translate:
    tokenizer, translator = open_ctranslate2(task, workers, max_queued_batches=-1)

    def translate(lines: list[str]) -> list[str]:
        pending: dict[int, Any] = {}
        for batch, cap in _batches([len(tokenizer.encode(line)) for line in lines], batch_size):
            results = translator.translate_batch(
                [tokenizer.encode(task.prompt + lines[index]).tokens for index in batch],
                beam_size=task.beam,
                max_decoding_length=(task.cap or cap) - 1,
                asynchronous=True,
            )
            pending.update(zip(batch, results, strict=True))
        outputs = (pending[index].result().hypotheses[0] for index in range(len(lines)))
        return [tokenizer.decode(list(map(tokenizer.token_to_id, tokens))) for tokens in outputs]

    return translate


def load_transformers(task: Task, batch_size: int) -> Translate:
    import torch
    import transformers

    torch.set_num_threads(task.cores)
    tokenizer = transformers.AutoTokenizer.from_pretrained(task.model)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(task.model, dtype=task.dtype)
    model.to(task.device)
    search = {"num_beams": task.beam, "early_stopping": True} if task.beam > 1 else {}

    @torch.inference_mode()
    def translate(lines: list[str]) -> list[str]:
        texts: dict[int, str] = {}
        for batch, cap in _batches(list(map(len, tokenizer(lines).input_ids)), batch_size):
            prompted = [task.prompt + lines[index] for index in batch]
            inputs = tokenizer(prompted, padding=True, return_tensors="pt").to(task.device)
            outputs = model.generate(**inputs, **search, max_new_tokens=(task.cap or cap) - 1)
            decoded = tokenizer.batch_decode(
                outputs, skip_special_tokens=True, clean_up_tokenization_spaces=False
            )
            texts.update(zip(batch, decoded, strict=True))
        return [texts[index] for index in range(len(lines))]

    return translate


def convert_models(task: Task) -> None:
    from ctranslate2.converters import TransformersConverter

    converter = TransformersConverter(task.model, copy_files=["tokenizer.json"])
    converter.convert(task.ctranslate2_model, force=True)
    load_beamcli(task)  # fills its cache


def _batches(lengths: list[int], size: int) -> list[tuple[list[int], int]]:
    """Indices, longest first, with each batch's length cap."""
    order = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    batches = [order[start : start + size] for start in range(0, len(order), size)]
    return [(batch, 3 * lengths[batch[0]] + 10) for batch in batches]
