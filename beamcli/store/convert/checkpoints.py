"""Turning a Hugging Face name or folder into an archive."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from beamcli.errors import ModelError, last_line
from beamcli.models.layers import TransformerConfig
from beamcli.models.transformer import Transformer
from beamcli.store.convert import vocabularies
from beamcli.store.convert.bart import convert_bart
from beamcli.store.convert.folder import PICKLES, SAFETENSORS, SMALL_FILES, Folder
from beamcli.store.convert.t5 import convert_t5
from beamcli.store.hub import download
from beamcli.store.metadata import Metadata
from beamcli.store.saving import save_archive
from beamcli.text.tokenizers import Tokenizer

log = logging.getLogger(__name__)


class Family(NamedTuple):
    convert: Callable[[dict[str, Any], dict[str, Tensor]], Transformer]
    vocabulary: Callable[[Folder, dict[str, Any]], vocabularies.Vocabulary]
    ids: tuple[int, int, int]  # the padding, start and end that a config may leave out


FAMILIES = {
    "t5": Family(convert_t5, vocabularies.t5_vocabulary, (0, 0, 1)),
    "mt5": Family(convert_t5, vocabularies.t5_vocabulary, (0, 0, 1)),
    "marian": Family(convert_bart, vocabularies.marian_vocabulary, (58100, 58100, 0)),
    "m2m_100": Family(convert_bart, vocabularies.m2m_vocabulary, (1, 2, 2)),
    "mbart": Family(convert_bart, vocabularies.mbart_vocabulary, (1, 2, 2)),
    "bart": Family(convert_bart, vocabularies.bart_vocabulary, (1, 2, 2)),
}
_SHOWN_SETTINGS = (
    *("num_beams", "length_penalty", "early_stopping", "no_repeat_ngram_size"),
    *("min_length", "max_length", "min_new_tokens", "max_new_tokens", "repetition_penalty"),
    *("do_sample", "temperature", "top_k", "top_p", "num_beam_groups", "diversity_penalty"),
    *("encoder_no_repeat_ngram_size", "renormalize_logits", "begin_suppress_tokens"),
)


def convert_checkpoint(source: str, archive: Path) -> None:
    local = Path(source).is_dir()
    # The config alone comes first, so that an unsupported model costs no long download.
    folder = Folder(Path(source) if local else download(source, ["config.json"]))
    revision = "" if local else folder.path.name
    try:
        settings = folder.settings("config.json")
        model_type = settings.get("model_type")
        if str(model_type) not in FAMILIES:
            raise ModelError(f"its model type is {model_type!r}; supported: {', '.join(FAMILIES)}")
        family = FAMILIES[settings["model_type"]]
        log.info("converting %s to %s", source, archive)
        if not local:
            download(source, SMALL_FILES + SAFETENSORS, revision)
            if not folder.matching(SAFETENSORS):
                download(source, PICKLES, revision)
        settings |= folder.settings("generation_config.json", optional=True)
        tokenizer, fields = family.vocabulary(folder, settings)
        model = family.convert(settings, folder.weights())
        fields |= {"name": folder.path.resolve().name if local else source, "revision": revision}
        metadata = _metadata(settings, family, model.config, tokenizer, fields)
    except KeyError as error:
        raise ModelError(f"cannot convert {source}: the checkpoint lacks {error}") from error
    except (ModelError, RuntimeError, TypeError, ValueError) as error:
        raise ModelError(f"cannot convert {source}: {last_line(error)}") from error
    save_archive(archive, model, metadata, tokenizer)


def _metadata(
    settings: dict[str, Any],
    family: Family,
    config: TransformerConfig,
    tokenizer: Tokenizer,
    fields: dict[str, Any],
) -> Metadata:
    pieces, size = tokenizer.pieces(), config.vocabulary_size
    for side, rows in (tokenizer, size), (tokenizer.source, config.source_vocabulary_size or size):
        if side.size > rows:
            raise ModelError(f"its tokenizer has {side.size} tokens, but its weights {rows}")
    names = "pad_token_id", "decoder_start_token_id", "eos_token_id"
    pad_id, start_id, end_id = map(settings.get, names, family.ids)
    if isinstance(end_id, list) and len(set(end_id)) == 1:
        end_id = end_id[0]
    if "forced_bos_token_id" in settings:
        fields.setdefault("before_target", [start_id, settings["forced_bos_token_id"]])
    bad = [
        *settings.get("bad_words_ids", []),
        *([token] for token in settings.get("suppress_tokens", [])),
    ]
    forbidden = {pad_id, *(ids[0] for ids in bad if len(ids) == 1), *range(len(pieces), size)}
    limit = config.positions or settings.get("n_positions", 512)  # T5 was trained on that length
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
        generation={name: settings[name] for name in _SHOWN_SETTINGS if name in settings},
        **fields,
    )
