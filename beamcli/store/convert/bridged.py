"""The archive of a checkpoint that transformers runs. It holds all but the weights."""

from pathlib import Path
from typing import Any

import tokenizers

from beamcli.errors import ModelError
from beamcli.models.bridge import as_question, cache_name
from beamcli.store import library
from beamcli.store.convert.chat_vocabulary import chat_template
from beamcli.store.convert.folder import Folder
from beamcli.store.metadata import BRIDGED, CONVERSION, Metadata
from beamcli.text.templates import SOURCE, as_chat
from beamcli.text.tokenizers import HuggingFaceTokenizer

_LIMITS = ("max_position_embeddings", "n_positions", "max_seq_len")
_USUAL_LIMIT, _USUAL_SECONDS = 1024, 30


def describe_checkpoint(
    source: str, folder: Folder, tokenizer_folder: Path | None, settings: dict[str, Any]
) -> tuple[Metadata, HuggingFaceTokenizer]:
    """`settings` holds its config and generation config. The weights are fetched last."""
    kind, config, model_class = library.read_config(folder.path, settings.get("model_type"))
    cache_name(model_class)
    theirs = library.load_tokenizer(tokenizer_folder or folder.path)
    tokenizer, decoder_only = _portable(theirs), not config.is_encoder_decoder
    template = getattr(theirs, "chat_template", None) or chat_template(folder, {})
    try:
        processor = library.load_processor(folder.path, kind, decoder_only)
    except ModelError:
        if not (kind == "image" and decoder_only and template):
            raise
        processor = None  # it still answers text, and its first image repeats the error
    decoder = config.get_text_config(decoder=True)
    fields = _tokens(theirs, tokenizer, settings, decoder, decoder_only)
    details = {"kind": kind, "decoder_only": decoder_only, "end_ids": fields.pop("end_ids")}
    if kind == "audio":
        seconds = getattr(processor, "chunk_length", _USUAL_SECONDS)
        details |= {"sampling_rate": processor.sampling_rate, "seconds": seconds}
    if decoder_only:
        template = getattr(processor, "chat_template", None) or template
        fields["chat_template"] = template["default"] if isinstance(template, dict) else template
    if decoder_only and processor:
        details["prompt_end"] = (as_question(processor, "a", None) or "a")[-1:]
    elif decoder_only and kind == "image":
        chat = as_chat(SOURCE, (), fields["chat_template"], fields["template_tokens"])
        details["prompt_end"] = chat[-1:]

    is_local = Path(source).is_dir()
    Folder(library.with_weights(source, folder.path.name)).weight_files()
    details |= {"checkpoint": str(Path(source).resolve()) if is_local else source.partition("@")[0]}
    details |= {"files": library.digest(folder.path)}
    writes = _limit(decoder, "max_target_positions", "max_decoder_position_embeddings")
    encoder = getattr(config, "encoder", config)
    reads = writes if decoder_only else _limit(encoder, "max_encoder_position_embeddings")
    metadata = Metadata(
        **fields,
        tokenizer=tokenizer.file_name,
        architecture=BRIDGED,
        config=details,
        modality=kind if kind in ("audio", "image") else "text",
        max_source_length=reads,
        max_target_length=writes + 1 - len(fields.get("before_target", [0])),
        conversion=CONVERSION,
    )
    return metadata, tokenizer


def _portable(theirs: Any) -> HuggingFaceTokenizer:
    """As a tokenizer.json, so that the text side of beamcli needs no transformers."""
    if hasattr(theirs, "backend_tokenizer"):
        built = theirs.backend_tokenizer
    elif type(theirs).__name__ == "ByT5Tokenizer":  # three special tokens, and then the bytes
        shown = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
        stand_ins = (letter for letter in shown if ord(letter) > 255)  # for unprintable bytes
        letters = [chr(byte) if chr(byte) in shown else next(stand_ins) for byte in range(256)]
        pieces = [*theirs.convert_ids_to_tokens([0, 1, 2]), *letters]
        built = tokenizers.ByteLevelBPETokenizer({p: i for i, p in enumerate(pieces)}, [])
        built.add_special_tokens(
            [theirs.convert_ids_to_tokens(i) for i in sorted(theirs.added_tokens_decoder)]
        )
    else:
        raise ModelError(
            f"its tokenizer is {type(theirs).__name__}, which beamcli does not support"
        )
    return HuggingFaceTokenizer(built.to_str().encode())


def _tokens(
    theirs: Any,
    tokenizer: HuggingFaceTokenizer,
    settings: dict[str, Any],
    decoder: Any,
    decoder_only: bool,
) -> dict[str, Any]:
    def named(*names: str) -> Any:
        places = (
            [settings.get(n), getattr(decoder, n, None), getattr(theirs, n, None)] for n in names
        )
        return next((value for values in places for value in values if value is not None), None)

    size, ends = decoder.vocab_size, named("eos_token_id", "sep_token_id")
    if ends is None or not theirs("a", add_special_tokens=False).input_ids:
        raise ModelError("it has no tokenizer or no end token; name a tokenizer with --tokenizer")
    ends = list(dict.fromkeys([ends] if isinstance(ends, int) else ends))
    starts = ("decoder_start_token_id",) * (not decoder_only) + ("bos_token_id", "eos_token_id")
    start = named(*starts)
    framed, plain = theirs("a").input_ids, theirs("a", add_special_tokens=False).input_ids
    place = framed.index(plain[0])
    bad = [*settings.get("bad_words_ids", []), *([i] for i in settings.get("suppress_tokens", []))]
    forbidden = {*ends[1:], *range(tokenizer.size, size), *(ids[0] for ids in bad if len(ids) == 1)}
    special = {i for i, token in theirs.added_tokens_decoder.items() if token.special}
    fields = {
        "end_ids": ends,
        "end_id": ends[0],
        "start_id": start if isinstance(start, int) else ends[0],
        "pad_id": ends[0] if decoder_only else named("pad_token_id", "eos_token_id"),
        "unknown_id": theirs.unk_token_id if theirs.unk_token == "<unk>" else None,
        "before_source": framed[:place],
        "after_source": [] if decoder_only else framed[place + len(plain) :],
        "special_ids": sorted({*special, *theirs.all_special_ids, *ends}),
        "forbidden_ids": sorted(token for token in forbidden - {ends[0]} if token < size),
        "forbidden_sequences": [ids for ids in bad if len(ids) > 1],
        "forbidden_first_ids": [i for i in settings.get("begin_suppress_tokens", []) if i < size],
    }
    if decoder_only:
        names = theirs.special_tokens_map.items()
        return fields | {"template_tokens": {k: v for k, v in names if isinstance(v, str)}}
    first = [settings["forced_bos_token_id"]] if "forced_bos_token_id" in settings else []
    return fields | {"before_target": [fields["start_id"], *first]}


def _limit(config: Any, *names: str) -> int:
    found = (getattr(config, name, None) for name in (*names, *_LIMITS))
    return next((value for value in found if isinstance(value, int) and value > 1), _USUAL_LIMIT)
