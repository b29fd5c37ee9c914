"""A language model's tokenizer, with its special tokens and its chat template."""

import json
from typing import Any

from beamcli.errors import ModelError
from beamcli.store.convert.folder import Folder, naming
from beamcli.store.convert.vocabularies import Vocabulary, added_tokens, byte_level, extended
from beamcli.text.tokenizers import HuggingFaceTokenizer, SentencePieceTokenizer, Tokenizer

_ROLES = ("bos_token", "eos_token", "unk_token", "pad_token")
_ENDS_OF_TURNS = ("<end_of_turn>", "<|eot_id|>", "<|im_end|>")  # which some configs leave out


def chat_vocabulary(folder: Folder, settings: dict[str, Any]) -> Vocabulary:
    """Its fields also have "end_ids"."""
    config = folder.settings("special_tokens_map.json", True)
    config |= folder.settings("tokenizer_config.json", True)
    names = {role: _content(config[role]) for role in _ROLES if role in config}
    tokenizer, special_ids, before = _tokenizer(folder, settings, config)
    ids = {piece: token for token, piece in enumerate(tokenizer.pieces())}
    template = chat_template(folder, config)

    ends = settings.get("eos_token_id", [])
    ends = [ends] if isinstance(ends, int) else list(ends)
    if template or not ends:
        turns = [names.get("eos_token"), *(name for name in _ENDS_OF_TURNS if name in template)]
        ends += (ids[name] for name in turns if name in ids)
    ends = [token for token in dict.fromkeys(ends) if token < tokenizer.size]
    if not ends:
        raise ModelError("it names no end token; set eos_token_id in its config.json")
    start = ids.get(names.get("bos_token", ""), settings.get("bos_token_id", ends[0]))
    special_ids |= {ids[name] for name in names.values() if name in ids}
    return tokenizer, {
        "end_ids": ends,
        "start_id": start,
        "before_source": [start] * config.get("add_bos_token", True) if before is None else before,
        "after_source": [],
        "special_ids": sorted({*special_ids, *ends}),
        "chat_template": template,
        "template_tokens": names,
    }


def _tokenizer(
    folder: Folder, settings: dict[str, Any], config: dict[str, Any]
) -> tuple[Tokenizer, set[int], list[int] | None]:
    """-> also its special tokens, and those that it puts before a text if it says so itself"""
    if not folder.has("tokenizer.json") and (
        folder.has("merges.txt") or folder.has("tokenizer.model")
    ):
        special = {token for token, entry in added_tokens(folder).items() if entry.get("special")}
        if folder.has("merges.txt"):
            if settings["model_type"] != "gpt2":  # the others split their text in ways of their own
                raise ModelError("it has no tokenizer.json; save its tokenizer with transformers")
            return (
                byte_level(folder, settings),
                special,
                None if config.get("add_bos_token") else [],
            )
        with naming("tokenizer.model"):
            base = SentencePieceTokenizer(folder.read("tokenizer.model"))
        return extended(folder, base, settings), special, None
    with naming("tokenizer.json"):
        stored = json.loads(folder.read("tokenizer.json"))
        # Gemma 3's tokenizer has a token for images, which its text models lack.
        added = [token for token in stored["added_tokens"] if token["id"] < settings["vocab_size"]]
        tokenizer = HuggingFaceTokenizer(json.dumps(stored | {"added_tokens": added}).encode())
    return tokenizer, {token["id"] for token in added if token["special"]}, tokenizer.start_ids()


def chat_template(folder: Folder, config: dict[str, Any]) -> str:
    if folder.has("chat_template.jinja"):
        with naming("chat_template.jinja"):
            return folder.read("chat_template.jinja").decode("utf-8-sig")
    stored = (folder.settings("chat_template.json", True) | config).get("chat_template", "")
    if isinstance(stored, list):
        return next((entry["template"] for entry in stored if entry["name"] == "default"), "")
    return stored


def _content(token: str | dict[str, str]) -> str:
    return token if isinstance(token, str) else token["content"]
