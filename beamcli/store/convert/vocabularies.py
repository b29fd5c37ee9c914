"""Each family's tokenizer, with its languages and the tokens that frame its sentences."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

import tokenizers

from beamcli.errors import ModelError
from beamcli.store.convert.folder import Folder, naming
from beamcli.text.tokenizers import (
    LANGUAGE_TAG,
    ExtendedTokenizer,
    HuggingFaceTokenizer,
    MappedTokenizer,
    SentencePieceTokenizer,
    Tokenizer,
    TokenizerPair,
)

Vocabulary = tuple[Tokenizer, dict[str, Any]]  # with fields of the metadata

# These checkpoints do not store their languages' ids, which follow the pieces in this order.
_MBART_25 = """ar_AR cs_CZ de_DE en_XX es_XX et_EE fi_FI fr_XX gu_IN hi_IN it_IT ja_XX kk_KZ ko_KR
lt_LT lv_LV my_MM ne_NP nl_XX ro_RO ru_RU si_LK tr_TR vi_VN zh_CN"""
_MBART_50 = f"""{_MBART_25} af_ZA az_AZ bn_IN fa_IR he_IL hr_HR id_ID ka_GE km_KH mk_MK ml_IN mn_MN
mr_IN pl_PL ps_AF pt_XX sv_SE sw_KE ta_IN te_IN th_TH tl_XX uk_UA ur_PK xh_ZA gl_ES sl_SI"""
_M2M = {
    "m2m100": """af am ar ast az ba be bg bn br bs ca ceb cs cy da de el en es et fa ff fi fr fy
    ga gd gl gu ha he hi hr ht hu hy id ig ilo is it ja jv ka kk km kn ko lb lg ln lo lt lv mg mk
    ml mn mr ms my ne nl no ns oc or pa pl ps pt ro ru sd si sk sl so sq sr ss su sv sw ta th tl tn
    tr uk ur uz vi wo xh yi yo zh zu""",
    "wmt21": "en ha is ja cs ru zh de",
}
_FAIRSEQ_SPECIAL = ["<s>", "<pad>", "</s>", "<unk>"]
_NLLB_CODE, _MBART_CODE = re.compile("[a-z]{2,3}_[A-Za-z]+"), re.compile("[a-z]{2}_[A-Z]{2}")
# These frame a sentence, so they are not looked for in its text.
_MARK = re.compile(rf"</?s>|<pad>|<unk>|__[a-z]+__|{_MBART_CODE.pattern}|{LANGUAGE_TAG.pattern}")
_MASK = "<mask>"
_WHOLE, _FAIRSEQ_PIECES = "tokenizer.json", "sentencepiece.bpe.model"


def t5_vocabulary(folder: Folder, settings: dict[str, Any]) -> Vocabulary:
    if folder.has("spiece.model") and not folder.has(_WHOLE):  # the latter has the added tokens too
        with naming("spiece.model"):
            base = SentencePieceTokenizer(folder.read("spiece.model"))
        count = folder.settings("tokenizer_config.json", True).get("extra_ids", 100)
        count = count if base.size + count <= settings["vocab_size"] else 0
        sentinels = {base.size + count - 1 - n: f"<extra_id_{n}>" for n in range(count)}
        return extended(folder, base, settings, sentinels), {}
    return _whole(folder, settings), {}


def byte_level(folder: Folder, settings: dict[str, Any]) -> Tokenizer:
    """From vocab.json and merges.txt."""
    ids = folder.settings("vocab.json")
    with naming("merges.txt"):
        lines = folder.read("merges.txt").decode().splitlines()
        merges = [tuple(line.split(" ")) for line in lines if line and line[:8] != "#version"]
        spaced = folder.settings("tokenizer_config.json", True).get("add_prefix_space", False)
        built = tokenizers.ByteLevelBPETokenizer(ids, merges, spaced)
        tokenizer = _within(json.loads(built.to_str()), settings)
    return extended(folder, tokenizer, settings)


def whole_or_byte_level(folder: Folder, settings: dict[str, Any]) -> Tokenizer:
    has_parts = folder.has("merges.txt") and not folder.has(_WHOLE)
    return (byte_level if has_parts else _whole)(folder, settings)


def bart_vocabulary(folder: Folder, settings: dict[str, Any]) -> Vocabulary:
    begin = settings.get("bos_token_id", 0)
    return whole_or_byte_level(folder, settings), {"before_source": [begin], "special_ids": [begin]}


def marian_vocabulary(folder: Folder, settings: dict[str, Any]) -> Vocabulary:
    separate = folder.settings("tokenizer_config.json", True).get("separate_vocabs")
    source = _mapped(folder, "source.spm", _listed(folder, "vocab.json"))
    pieces = _listed(folder, "target_vocab.json") if separate else source.pieces()
    known = source.pieces()
    tags = {tag[1]: known.index(tag[0]) for tag in map(LANGUAGE_TAG.fullmatch, known) if tag}
    target = _mapped(folder, "target.spm", pieces)
    target = target if separate else extended(folder, target, settings)
    return TokenizerPair.of(extended(folder, source, settings), target), {
        "plain_punctuation": True,
        "languages": tags,
        "before_source": ["target_lang?"] if tags else [],  # a line may have its own tag
        "after_source": [known.index("</s>")],
        "source_pad_id": known.index("<pad>"),
    }


def m2m_vocabulary(folder: Folder, settings: dict[str, Any]) -> Vocabulary:
    config = folder.settings("tokenizer_config.json", True)
    if folder.has("vocab.json"):
        codes = _M2M[config.get("language_codes", "m2m100")].split()
        pieces = _listed(folder, "vocab.json")
        base = _mapped(folder, _FAIRSEQ_PIECES, pieces + [f"__{code}__" for code in codes])
        tokenizer = extended(folder, base, settings)
        languages = {code: index for index, code in enumerate(codes, len(pieces))}
    else:
        tokenizer, languages = _nllb(folder, settings)
    return tokenizer, _multilingual(
        config, settings, languages, config.get("legacy_behaviour", False)
    )


def _nllb(folder: Folder, settings: dict[str, Any]) -> tuple[Tokenizer, dict[str, int]]:
    """Its language codes are added tokens."""
    listed = () if folder.has(_WHOLE) else added_tokens(folder).values()
    if codes := [token["content"] for token in listed if _NLLB_CODE.fullmatch(token["content"])]:
        base = _mapped(folder, _FAIRSEQ_PIECES, _fairseq_pieces(folder))
        tokenizer = extended(folder, base, settings)
    else:
        tokenizer = _whole(folder, settings)
        added = (token["content"] for token in json.loads(tokenizer.data)["added_tokens"])
        codes = list(filter(_NLLB_CODE.fullmatch, added))
    return tokenizer, _ids(tokenizer, codes)


def _fairseq_pieces(folder: Folder) -> list[str]:
    with naming(_FAIRSEQ_PIECES):
        return _FAIRSEQ_SPECIAL + SentencePieceTokenizer(folder.read(_FAIRSEQ_PIECES)).pieces()[3:]


def mbart_vocabulary(folder: Folder, settings: dict[str, Any]) -> Vocabulary:
    config = folder.settings("tokenizer_config.json", True)
    kind = config.get("tokenizer_class") or settings.get("tokenizer_class")
    if folder.has(_WHOLE):
        tokenizer = _whole(folder, settings)
        is_50 = "50" in kind if kind else "sl_SI" in tokenizer.pieces()
    else:
        pieces = _fairseq_pieces(folder)
        is_50 = "50" in kind if kind else settings["vocab_size"] > len(pieces) + 50
        pieces += [*(_MBART_50 if is_50 else _MBART_25).split(), _MASK]
        tokenizer = extended(folder, _mapped(folder, _FAIRSEQ_PIECES, pieces), settings)
    codes = filter(_MBART_CODE.fullmatch, tokenizer.pieces())
    fields = _multilingual(config, settings, _ids(tokenizer, codes), code_last=not is_50)
    return tokenizer, fields if is_50 else fields | {"before_target": ["target_lang"]}


def _multilingual(
    config: dict[str, Any], settings: dict[str, Any], languages: dict[str, int], code_last: bool
) -> dict[str, Any]:
    """`config` is the tokenizer's. A checkpoint for one direction names its languages."""
    if not languages:
        raise ModelError("its tokenizer has no language codes")
    end, by_id = settings.get("eos_token_id", 2), {token: code for code, token in languages.items()}
    forced = settings.get("forced_bos_token_id", settings.get("decoder_start_token_id", end))
    source, target = config.get("src_lang"), by_id.get(forced, config.get("tgt_lang"))
    return {
        "plain_punctuation": True,
        "languages": languages,
        "source_lang": source if source in languages else None,
        "target_lang": target if target in languages else None,
        "before_source": [] if code_last else ["source_lang"],
        "after_source": [end, "source_lang"] if code_last else [end],
        "before_target": [end, "target_lang"],
        "special_ids": [settings.get("bos_token_id", 0)],
    }


def _whole(folder: Folder, settings: dict[str, Any]) -> Tokenizer:
    stored = folder.read(_WHOLE)
    with naming(_WHOLE):
        tokenizer = HuggingFaceTokenizer(stored)
        fits = tokenizer.size <= settings["vocab_size"]
        return tokenizer if fits else _within(json.loads(stored), settings)


def _within(stored: dict[str, Any], settings: dict[str, Any]) -> Tokenizer:
    """Without a <mask> that the weights lack, as in the BARTs that summarise."""
    mask = {"id": settings["vocab_size"], "content": _MASK}
    stored["added_tokens"] = [
        token for token in stored["added_tokens"] if mask.items() - [*token.items()]
    ]
    ids = stored["model"].get("vocab")
    if isinstance(ids, dict) and ids.get(_MASK) == mask["id"]:
        del ids[_MASK]
    return HuggingFaceTokenizer(json.dumps(stored).encode())


def extended(
    folder: Folder, base: Tokenizer, settings: dict[str, Any], implied: Mapping[int, str] = {}
) -> Tokenizer:
    """With the added tokens that a checkpoint without tokenizer.json lists in other files."""
    pieces = base.pieces()
    entries: dict[int, dict[str, Any]] = {i: {"content": text} for i, text in implied.items()}
    if _MASK in pieces:  # the tokenizers of BART and mBART add it without being told
        entries[pieces.index(_MASK)] = {"content": _MASK, "lstrip": True}
    entries |= added_tokens(folder)

    def is_usable(token: int, text: str) -> bool:
        if 0 <= token < len(pieces):
            return pieces[token] == text and not _MARK.fullmatch(text)
        return 0 <= token < settings["vocab_size"]  # or else the weights lack it

    texts = {i: entry["content"] for i, entry in sorted(entries.items())}
    added = {text: token for token, text in texts.items() if text and is_usable(token, text)}
    strips = ([t for t, i in added.items() if entries[i].get(s)] for s in ("lstrip", "rstrip"))
    return ExtendedTokenizer.of(base, added, *strips) if added else base


def added_tokens(folder: Folder) -> dict[int, dict[str, Any]]:
    """By id, each with its "content" and perhaps "lstrip" and "rstrip"."""
    with naming("added_tokens.json"):
        ids = folder.settings("added_tokens.json", True)
        entries = {int(token): {"content": text} for text, token in ids.items()}
    with naming("tokenizer_config.json"):
        listed = folder.settings("tokenizer_config.json", True).get("added_tokens_decoder", {})
        entries |= {int(token): dict(entry) for token, entry in dict(listed).items()}
        if not all(isinstance(entry.get("content"), str) for entry in entries.values()):
            raise ValueError("an added token has no text")
    return entries


def _listed(folder: Folder, name: str) -> list[str]:
    """A file of ids by piece -> the pieces by id"""
    ids = folder.settings(name)
    with naming(name):
        pieces = dict(zip(ids.values(), ids, strict=True))
        if max(pieces) > 2 * len(pieces):
            raise ValueError("most of its ids are missing")
        return [pieces.get(index, "") for index in range(max(pieces) + 1)]


def _mapped(folder: Folder, name: str, pieces: list[str]) -> Tokenizer:
    with naming(name):
        return MappedTokenizer.of(folder.read(name), pieces)


def _ids(tokenizer: Tokenizer, codes: Iterable[str]) -> dict[str, int]:
    wanted = set(codes)
    return {piece: index for index, piece in enumerate(tokenizer.pieces()) if piece in wanted}
