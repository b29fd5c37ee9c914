"""Whisper: BART's layers behind two convolutions, and the tokens for its language and task."""

import re
from dataclasses import asdict
from typing import Any

from torch import Tensor

from beamcli.errors import ModelError
from beamcli.models.config import SpeechConfig
from beamcli.models.spectrogram import HOP, RATE
from beamcli.models.transformer import Transformer
from beamcli.store.convert.bart import bart_config, rename_layers
from beamcli.store.convert.folder import Folder
from beamcli.store.convert.vocabularies import Vocabulary, whole_or_byte_level
from beamcli.store.convert.weights import Renamer
from beamcli.text.languages import closest_code

_ENGLISH_ONLY_SIZE = 51864  # of the vocabulary, which has the other languages' tokens all the same
_MARK, _LANGUAGE = re.compile(r"<\|.+\|>"), re.compile(r"<\|[a-z]{2,3}\|>")


def convert_whisper(settings: dict[str, Any], weights: dict[str, Tensor]) -> Transformer:
    for name in list(weights):
        weights[name.removeprefix("model.")] = weights.pop(name)
    for name in [name for name in weights if name.endswith("k_proj.weight")]:
        weights[name.replace("weight", "bias")] = weights[name].new_zeros(len(weights[name]))
    names, is_tied = Renamer(weights, biased=True), settings.get("tie_word_embeddings", True)
    tables = "decoder.embed_tokens.weight", "proj_out.weight"
    embedding = (names.tied if is_tied else names.first)(*tables)
    output = embedding if is_tied else names.first(*reversed(tables))
    names.ours |= {"embedding": embedding, "output.weight": output}
    names.ours["output.bias"] = output.new_zeros(len(output))
    for index, stack in enumerate(("encoder", "decoder")):
        names.ours[f"{stack}_positions.table"] = weights[f"{stack}.embed_positions.weight"]
        names.fuse(ours := f"convolutions.{index}", "encoder", f"conv{index + 1}")
        names.ours[f"{ours}.weight"] = names.ours[f"{ours}.weight"].mT.flatten(1)
    shape = asdict(bart_config(settings, len(embedding), 0, is_tied))
    frames = len(names.ours["encoder_positions.table"])
    heads, layers = shape["heads"], shape["decoder_layers"]
    # A distilled checkpoint may list the heads of its teacher.
    listed = [
        a * heads + b for a, b in settings.get("alignment_heads", []) if a < layers and b < heads
    ]
    shape.update(positions=len(names.ours["decoder_positions.table"]), embedding_scale=1.0)
    config = SpeechConfig(
        **shape,
        mel_bins=names.ours["convolutions.0.weight"].size(1) // 3,
        frames=frames,
        seconds=2 * frames * HOP / RATE,
        sampling_rate=RATE,
        timing_heads=listed or list(range(layers // 2 * heads, layers * heads)),
    )
    rename_layers(names, config)
    return names.build(config)


def whisper_vocabulary(folder: Folder, settings: dict[str, Any]) -> Vocabulary:
    """With the tokens before an output, as transformers' `generate` settles them."""
    tokenizer = whole_or_byte_level(folder, settings)
    ids = {piece: i for i, piece in enumerate(tokenizer.pieces()) if _MARK.fullmatch(piece)}
    start = settings.get("decoder_start_token_id") or ids["<|startoftranscript|>"]
    listed = settings.get("lang_to_id") or {n: i for n, i in ids.items() if _LANGUAGE.fullmatch(n)}
    codes = {token.strip("<|>"): i for token, i in listed.items()}
    fields: dict[str, Any] = {
        "modality": "audio",
        "before_target": [start],
        "special_ids": sorted(ids.values()),
        "unwritten": list(ids.values()),  # such as timestamps, in whose place the attention serves
        "forbidden_first_ids": [
            i for i in settings.get("begin_suppress_tokens", []) if i < tokenizer.size
        ],
    }
    if codes and settings.get("is_multilingual", settings.get("vocab_size") != _ENGLISH_ONLY_SIZE):
        tasks = {task: ids[f"<|{task}|>"] for task in ("transcribe", "translate")}
        is_stated = settings.keys() & {"language", "task"}
        forced = [] if is_stated else [i for _, i in settings.get("forced_decoder_ids", [])]
        language = _chosen("language", codes, settings, forced) or "auto"
        task = _chosen("task", tasks, settings, forced) or "transcribe"
        # The start token stands for `auto`, until the model has named the language.
        fields |= {"languages": {"auto": start} | codes, "source_lang": language}
        fields["before_target"] += ["source_lang", tasks[task]]
    fields["before_target"].append(
        settings.get("no_timestamps_token_id") or ids["<|notimestamps|>"]
    )
    return tokenizer, fields


def _chosen(
    setting: str, known: dict[str, int], settings: dict[str, Any], forced: list[int | None]
) -> str | None:
    if setting not in settings:
        return next((name for name, token in known.items() if token in forced), None)
    given = settings[setting]
    given = given[0] if isinstance(given, list) and len(given) == 1 else given
    name = str(given).lower().strip("<|>")
    if not (own := name if name in known else setting == "language" and closest_code(name, known)):
        raise ModelError(f"its config sets the {setting} {given!r}, which the model does not have")
    return own
