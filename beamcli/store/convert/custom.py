"""A custom model's tokenizer and metadata, from the options of `export`."""

import json
from pathlib import Path

import tokenizers

from beamcli.declaration import flag_name
from beamcli.errors import UsageError
from beamcli.io.inputs import InputFile
from beamcli.options import ExportOptions
from beamcli.store.convert.folder import naming
from beamcli.store.metadata import Metadata
from beamcli.text.tokenizers import (
    HuggingFaceTokenizer,
    SentencePieceTokenizer,
    Tokenizer,
    TokenizerPair,
)

_USUAL_NAMES = {
    "pad_id": ("<pad>", "[pad]", "<blank>"),
    "start_id": ("<s>", "<bos>", "<sos>", "[bos]", "[sos]", "[cls]"),
    "end_id": ("</s>", "<eos>", "[eos]", "[sep]"),
    "unknown_id": ("<unk>", "[unk]"),
}


def metadata_and_tokenizer(name: str, options: ExportOptions) -> tuple[Metadata, Tokenizer]:
    assert options.tokenizer is not None
    source = target = tokenizer = _read_tokenizer(Path(options.tokenizer), options.encoding)
    if options.target_tokenizer is not None:
        target = _read_tokenizer(Path(options.target_tokenizer), options.encoding)
        tokenizer = TokenizerPair.of(source, target)
    ids, source_ids = _special_ids(target, options), _special_ids(source, options)
    pad_id, start_id, end_id = ids["pad_id"], ids["start_id"], ids["end_id"]
    starts = [source_ids["start_id"]] if options.source_marks == "both" else []
    metadata = Metadata(
        name=name,
        tokenizer=tokenizer.file_name,
        pad_id=pad_id,
        start_id=start_id,
        end_id=end_id,
        unknown_id=_find(target, "unknown_id"),
        forbidden_ids=sorted({pad_id, start_id} - {end_id}),
        source_pad_id=source_ids["pad_id"],
        before_source=[*starts],
        after_source=[] if options.source_marks == "none" else [source_ids["end_id"]],
        max_source_length=options.max_length,
        max_target_length=options.max_length,
    )
    return metadata, tokenizer


def _special_ids(tokenizer: Tokenizer, options: ExportOptions) -> dict[str, int]:
    ids: dict[str, int] = {}
    for option in ("end_id", "start_id", "pad_id"):
        given = getattr(options, option)
        token = _find(tokenizer, option) if given is None else given
        if token is None and option == "pad_id":  # padding is masked, so any token will do
            token = ids["end_id"]
        if token is None:
            names = " or ".join(_USUAL_NAMES[option][:2])
            raise UsageError(f"the tokenizer has no {names}; give {flag_name(option)}")
        if not 0 <= token < tokenizer.size:
            raise UsageError(f"{flag_name(option)} must be from 0 to {tokenizer.size - 1}")
        ids[option] = token
    return ids


def _find(tokenizer: Tokenizer, role: str) -> int | None:
    pieces = [piece.lower() for piece in tokenizer.pieces()]
    return next((pieces.index(name) for name in _USUAL_NAMES[role] if name in pieces), None)


def _read_tokenizer(path: Path, encoding: str) -> Tokenizer:
    suffix = path.suffix.lower()
    if suffix == ".vocab" or path.name == "vocab.json":
        raise UsageError(
            f"{path} does not say how text is cut; give the SentencePiece .model or the "
            "tokenizer.json, or a .txt with one token on each line"
        )
    if suffix == ".txt":
        return _word_list(path, encoding)
    with naming(str(path)):
        data = path.read_bytes()
        if suffix != ".json":
            return SentencePieceTokenizer(data)
        return HuggingFaceTokenizer(json.dumps(json.loads(data)).encode())


def _word_list(path: Path, encoding: str) -> Tokenizer:
    """One token on each line, in the order of the ids. Text is then split at white space."""
    file, ids = InputFile(path, encoding), {}
    lines = [line.strip() for line in file.lines()]
    while lines and not lines[-1]:
        lines.pop()
    for index, word in enumerate(lines):
        if len(word.split()) != 1 or word in ids:
            raise file.error("each line must hold one token alone, and each token once", index + 1)
        ids[word] = index
    unknown = next((word for word in ids if word.lower() in _USUAL_NAMES["unknown_id"]), None)
    if unknown is None:
        raise file.error("a list of tokens needs <unk>, for the words that it lacks", None)
    built = tokenizers.Tokenizer(tokenizers.models.WordLevel(ids, unknown))
    built.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return HuggingFaceTokenizer(built.to_str().encode())
