"""Turning a Hugging Face name or folder into an archive."""

import json
import logging
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor, nn

from beamcli.errors import ModelError, last_line
from beamcli.models.language_model import LanguageModel
from beamcli.models.transformer import Transformer
from beamcli.store import library
from beamcli.store.convert import adapters, vocabularies
from beamcli.store.convert.bart import convert_bart
from beamcli.store.convert.bridged import describe_checkpoint
from beamcli.store.convert.chat_vocabulary import chat_vocabulary
from beamcli.store.convert.folder import SMALL_FILES, Folder, MissingFile
from beamcli.store.convert.language_models import (
    DEFAULTS,
    convert_language_model,
    full_settings,
    language_config,
)
from beamcli.store.convert.t5 import convert_t5
from beamcli.store.convert.whisper import convert_whisper, whisper_vocabulary
from beamcli.store.foreign import foreign_format
from beamcli.store.hub import download
from beamcli.store.metadata import CONVERSION, Metadata
from beamcli.store.saving import save_archive
from beamcli.store.weight_files import fetch_weights, weight_files
from beamcli.text.tokenizers import Tokenizer

log = logging.getLogger(__name__)


class Family(NamedTuple):
    convert: Callable[[Any, dict[str, Tensor]], Transformer | LanguageModel]
    vocabulary: Callable[[Folder, dict[str, Any]], vocabularies.Vocabulary]
    ids: tuple[int, int, int]  # the padding, start and end that a config may leave out


FAMILIES = {
    "t5": Family(convert_t5, vocabularies.t5_vocabulary, (0, 0, 1)),
    "mt5": Family(convert_t5, vocabularies.t5_vocabulary, (0, 0, 1)),
    "marian": Family(convert_bart, vocabularies.marian_vocabulary, (58100, 58100, 0)),
    "m2m_100": Family(convert_bart, vocabularies.m2m_vocabulary, (1, 2, 2)),
    "mbart": Family(convert_bart, vocabularies.mbart_vocabulary, (1, 2, 2)),
    "bart": Family(convert_bart, vocabularies.bart_vocabulary, (1, 2, 2)),
    "whisper": Family(convert_whisper, whisper_vocabulary, (50257, 50258, 50257)),
    **dict.fromkeys(DEFAULTS, Family(convert_language_model, chat_vocabulary, (0, 0, 0))),
}
# What a config.json of before generation_config.json may hold
_SEARCH_SETTINGS = (
    *("num_beams", "length_penalty", "early_stopping", "no_repeat_ngram_size"),
    *("min_length", "max_length", "min_new_tokens", "max_new_tokens", "repetition_penalty"),
    *("do_sample", "temperature", "top_k", "top_p", "num_beam_groups", "diversity_penalty"),
    *("encoder_no_repeat_ngram_size", "renormalize_logits", "begin_suppress_tokens"),
)
# Generation settings that are built into the archive, or that have no bearing on the text
_SETTLED = re.compile(
    r"_|output_|return_|\w+_token_id$|bad_words|suppress_|use_cache|transformers_|cache_|compile_"
)
_BRIDGED = re.compile(
    r"begin_suppress|forced_decoder|alignment|is_multi|\w+_to_id|max_initial|(task|language)$"
)  # likewise
_TOKENIZER_CLASSES = re.compile(
    "(M?T5|Bart|Roberta|Marian|M2M100|Nllb|MBart(50)?|Llama|Qwen2|Gemma|GPT2|Whisper|PreTrained)"
    "Tokenizer(Fast)?|TokenizersBackend"
)
_ADVICE = (
    "name a checkpoint that has its tokenizer with --tokenizer, such as the one that it was "
    "fine-tuned from"
)


def convert_checkpoint(source: str, archive: Path, tokenizer_source: str | None = None) -> None:
    """`tokenizer_source` is another checkpoint, or a tokenizer's file."""
    is_local = Path(source).is_dir()
    # The weights come last, so that an unsupported model costs no long download.
    folder = Folder(
        Path(source) if is_local else download(source, ["config.json", adapters.CONFIG])
    )
    origin: dict[str, Any] = (
        {"name": folder.path.resolve().name}
        if is_local
        else {"name": source, "revision": folder.path.name}
    )
    merged = archive.with_name(f"{archive.name}.merged")
    is_adapter, is_kept = folder.has(adapters.CONFIG), False
    try:
        if is_adapter:
            log.info("merging %s into its base model", source)
            shutil.rmtree(merged, ignore_errors=True)
            origin["base"] = adapters.merge(source, folder, merged)
        place, folder = (str(merged), Folder(merged)) if is_adapter else (source, folder)
        model, metadata, tokenizer = _converted(place, folder, archive, tokenizer_source)
        is_kept = metadata.is_bridged  # whose weights stay in their folder
    except KeyError as error:
        raise ModelError(f"cannot convert {source}: the checkpoint lacks {error}") from error
    except (ModelError, RuntimeError, TypeError, ValueError) as error:
        is_missing = isinstance(error, MissingFile) or isinstance(error.__context__, MissingFile)
        if is_missing and (told := foreign_format(source)) and not weight_files(folder.path):
            raise ModelError(f"{source} {told}") from None
        raise ModelError(f"cannot convert {source}: {last_line(error)}") from error
    else:
        save_archive(archive, model, replace(metadata, **origin), tokenizer)
    finally:
        if is_adapter and not is_kept:
            shutil.rmtree(merged, ignore_errors=True)


def _converted(
    source: str, folder: Folder, archive: Path, tokenizer_source: str | None
) -> tuple[nn.Module, Metadata, Tokenizer]:
    def fetch(patterns: list[str]) -> None:
        if not Path(source).is_dir():
            download(source, patterns, folder.path.name)

    settings = folder.settings("config.json")
    family = FAMILIES.get(model_type := str(settings.get("model_type")))
    if family is None:
        library.read_config(folder.path, settings.get("model_type"))
    if model_type in DEFAULTS:
        settings = full_settings(json.loads(folder.read("config.json")))
    fetch(SMALL_FILES)
    generation = folder.settings("generation_config.json", optional=True)
    settings |= generation
    names = [*_SEARCH_SETTINGS, *(name for name in generation if not _SETTLED.match(name))]
    generation = {name: settings[name] for name in names if name in settings}
    kind = (settings | folder.settings("tokenizer_config.json", True)).get("tokenizer_class")
    if "ByT5" in str(kind) and tokenizer_source is None:
        family = None  # transformers runs it
    if family is None or model_type == "whisper":
        generation = {name: value for name, value in generation.items() if not _BRIDGED.match(name)}
    if family is None:
        fetch(library.SETTINGS)
        lender = tokenizer_source and (
            Path(tokenizer_source)
            if Path(tokenizer_source).exists()
            else download(tokenizer_source, library.SETTINGS)
        )
        metadata, portable = describe_checkpoint(source, folder, lender or None, settings)
        return nn.Module(), replace(metadata, generation=generation), portable
    if tokenizer_source is None:
        tokenizer, fields = _vocabulary(family, folder, settings, _ADVICE)
    else:
        tokenizer, fields = _borrowed_vocabulary(family, folder, settings, tokenizer_source)
    config = language_config(settings, fields["end_ids"]) if model_type in DEFAULTS else settings
    log.info("converting %s to %s", source, archive)
    if not Path(source).is_dir():
        fetch_weights(source, folder.path.name)
    model = family.convert(config, folder.weights())
    fields["generation"] = generation
    return model, _metadata(settings, family, model, tokenizer, fields), tokenizer


def _borrowed_vocabulary(
    family: Family, folder: Folder, settings: dict[str, Any], source: str
) -> vocabularies.Vocabulary:
    path, advice = Path(source), "give the folder or name of a checkpoint of the same family"
    try:
        if not path.is_file():
            lender = Folder(path if path.is_dir() else download(source, SMALL_FILES))
            return _vocabulary(family, lender, settings, advice)
        names = ["spiece.model", "sentencepiece.bpe.model", "tokenizer.model"]
        files = dict.fromkeys(["tokenizer.json"] if path.suffix == ".json" else names, path)
        lender = Folder(folder.path, {"tokenizer.json": None, **files})
        with suppress(MissingFile):
            vocabulary = family.vocabulary(lender, settings)
            if path in lender.files_read:  # and not only the checkpoint's own files
                return vocabulary
        raise ModelError(f"this model's tokenizer cannot be made from that file alone; {advice}")
    except ModelError as error:
        raise ModelError(f"--tokenizer {source}: {error}") from error


def _vocabulary(
    family: Family, folder: Folder, settings: dict[str, Any], advice: str
) -> vocabularies.Vocabulary:
    try:
        return family.vocabulary(folder, settings)
    except MissingFile as error:
        config = settings | folder.settings("tokenizer_config.json", optional=True)
        if (kind := config.get("tokenizer_class")) and not _TOKENIZER_CLASSES.fullmatch(kind):
            raise ModelError(f"its tokenizer is {kind}, which beamcli does not support") from None
        raise ModelError(f"{error}; {advice}") from None


def _metadata(
    settings: dict[str, Any],
    family: Family,
    model: Transformer | LanguageModel,
    tokenizer: Tokenizer,
    fields: dict[str, Any],
) -> Metadata:
    pieces, size = tokenizer.pieces(), model.config.vocabulary_size
    source_size = getattr(model.config, "source_vocabulary_size", 0) or size
    for side, rows in (tokenizer, size), (tokenizer.source, source_size):
        if side.size > rows:
            raise ModelError(f"its tokenizer has {side.size} tokens, but its weights {rows}")
    names = "pad_token_id", "decoder_start_token_id", "eos_token_id"
    pad_id, start_id, end_id = map(settings.get, names, family.ids)
    limit = model.config.positions or settings.get("n_positions", 512)  # T5 was trained on 512
    unwritten = [pad_id]
    if isinstance(model, LanguageModel):
        (end_id, *unwritten), start_id = fields.pop("end_ids"), fields.pop("start_id")
        pad_id, limit = end_id, model.config.positions or settings["max_position_embeddings"]
    elif "forced_bos_token_id" in settings:
        fields.setdefault("before_target", [start_id, settings["forced_bos_token_id"]])
    if isinstance(end_id, list) and len(set(end_id)) == 1:
        end_id = end_id[0]
    bad = [
        *settings.get("bad_words_ids", []),
        *([token] for token in settings.get("suppress_tokens", [])),
    ]
    blank = (token for token in range(size) if token >= len(pieces) or not pieces[token])
    unwritten += fields.pop("unwritten", [])
    forbidden = {*unwritten, *(ids[0] for ids in bad if len(ids) == 1), *blank}
    tasks = dict(settings.get("task_specific_params", {})).values()
    return Metadata(
        tokenizer=tokenizer.file_name,
        pad_id=pad_id,
        start_id=start_id,
        end_id=end_id,
        unknown_id=pieces.index("<unk>") if "<unk>" in pieces else None,
        forbidden_ids=sorted(forbidden - {end_id}),
        forbidden_sequences=[ids for ids in bad if len(ids) > 1],
        max_source_length=limit,
        max_target_length=limit + 1 - len(fields.get("before_target", [start_id])),
        prompts=[task["prefix"] for task in tasks if isinstance(task, dict) and "prefix" in task],
        conversion=CONVERSION,
        **fields,
    )
