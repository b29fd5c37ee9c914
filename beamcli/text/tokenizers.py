"""The kinds of tokenizer that an archive can hold. Each is built from the bytes of one file."""

import base64
import hashlib
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any, ClassVar, Self

from beamcli.errors import InputError
from beamcli.options import Spelling

LANGUAGE_TAG = re.compile(r">>(\w+)<<")  # how OPUS-MT names the target language in a source


class Tokenizer(ABC):
    file_name: ClassVar[str]

    def __init__(self, data: bytes) -> None:
        self.data = data

    @abstractmethod
    def encode(self, text: str) -> list[int]:
        """A target's. Adds no special tokens."""

    def encode_plain(self, text: str) -> list[int]:
        """Even the name of a special token is cut as any other text."""
        return self.encode(text)

    def encode_all(self, texts: Sequence[str]) -> list[list[int]]:
        """As `encode_plain`."""
        return list(map(self.encode_plain, texts))

    @property
    def source(self) -> "Tokenizer":
        """The one for sources."""
        return self

    @abstractmethod
    def decode(self, ids: Sequence[int]) -> str: ...

    @abstractmethod
    def pieces(self) -> list[str]:
        """The vocabulary, in the order of its ids."""

    @cached_property
    def size(self) -> int:
        return len(self.pieces())

    @cached_property
    def fingerprint(self) -> str:
        """Equal for tokenizers whose ids mean the same. Stored records hold it: do not change."""
        return hashlib.sha256(json.dumps(self.pieces()).encode()).hexdigest()[:8]


class SentencePieceTokenizer(Tokenizer):
    file_name = "sentencepiece.model"

    def __init__(self, data: bytes) -> None:
        import sentencepiece

        super().__init__(data)
        self._processor = sentencepiece.SentencePieceProcessor()
        self._processor.load_from_serialized_proto(data)

    def encode(self, text: str) -> list[int]:
        return self._processor.encode(text)

    def split(self, text: str) -> list[str]:
        return self._processor.encode(text, out_type=str)

    def decode(self, ids: Sequence[int]) -> str:
        return self._processor.decode(list(ids)) if ids else ""

    def pieces(self) -> list[str]:
        return self._processor.id_to_piece(list(range(len(self._processor))))


class HuggingFaceTokenizer(Tokenizer):
    file_name = "tokenizer.json"

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self._tokenizer = self._load()

    def _load(self, is_plain: bool = False) -> Any:
        import tokenizers

        loaded = tokenizers.Tokenizer.from_buffer(self.data)
        # A checkpoint may carry these settings over from its training.
        loaded.no_truncation()
        loaded.no_padding()
        loaded.encode_special_tokens = is_plain
        return loaded

    @cached_property
    def _plain(self) -> Any:
        return self._load(is_plain=True)

    @cached_property
    def _special_ids(self) -> set[int]:
        return {
            i for i, token in self._tokenizer.get_added_tokens_decoder().items() if token.special
        }

    def start_ids(self) -> list[int]:
        """The special tokens that it would put before a text."""
        found = self._tokenizer.encode("a")
        return found.ids[: [*found.special_tokens_mask, 0].index(0)]

    def encode_plain(self, text: str) -> list[int]:
        return self.encode_all([text])[0]

    def encode_all(self, texts: Sequence[str]) -> list[list[int]]:
        if len(texts) == 1:  # a batch would start the library's threads
            lists = [self.encode(texts[0])]
        else:
            found = self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)
            lists = [encoding.ids for encoding in found]
        return [
            ids
            if self._special_ids.isdisjoint(ids)
            else self._plain.encode(text, add_special_tokens=False).ids
            for text, ids in zip(texts, lists, strict=True)
        ]

    def encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False).ids

    def decode(self, ids: Sequence[int]) -> str:
        # T5 counts its sentinels as special, yet they are part of the answer.
        return self._tokenizer.decode(list(ids), skip_special_tokens=False)

    def pieces(self) -> list[str]:
        return [piece or "" for piece in map(self._tokenizer.id_to_token, range(self.size))]

    @cached_property
    def size(self) -> int:
        return self._tokenizer.get_vocab_size()


class MappedTokenizer(Tokenizer):
    """SentencePiece cuts the text, and a list numbers the pieces, as in Marian and fairseq."""

    file_name = "mapped.json"

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        stored = json.loads(data)
        self._cutter = SentencePieceTokenizer(base64.b64decode(stored["sentencepiece"]))
        self._pieces: list[str] = stored["pieces"]
        self._ids = {piece: index for index, piece in enumerate(self._pieces)}
        self._unknown = self._ids["<unk>"]
        self._has_tags = any(map(LANGUAGE_TAG.fullmatch, self._pieces))

    @classmethod
    def of(cls, sentencepiece: bytes, pieces: list[str]) -> Self:
        stored = {"sentencepiece": base64.b64encode(sentencepiece).decode(), "pieces": pieces}
        return cls(json.dumps(stored).encode())

    def encode(self, text: str) -> list[int]:
        tags = []
        if self._has_tags and (tag := LANGUAGE_TAG.match(text)):
            if tag[0] not in self._ids:
                raise InputError(
                    f"the model has no language {tag[0]}; `beamcli info` lists its own"
                )
            tags, text = [tag[0]], text[tag.end() :]
        return [self._ids.get(piece, self._unknown) for piece in tags + self._cutter.split(text)]

    def decode(self, ids: Sequence[int]) -> str:
        return "".join(self._pieces[token] for token in ids).replace("▁", " ").lstrip(" ")

    def pieces(self) -> list[str]:
        return self._pieces


class ExtendedTokenizer(Tokenizer):
    """A tokenizer with added tokens, which are found in the text before it is cut."""

    file_name = "extended.json"

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        stored = json.loads(data)
        self._base, self._added = _unpacked(*stored["base"]), dict[str, int](stored["added"])
        self._pieces = [*self._base.pieces()]
        self._pieces += [""] * (max(self._added.values()) + 1 - len(self._pieces))
        for text, token in self._added.items():
            self._pieces[token] = text
        self._lstrip, self._rstrip = (frozenset(stored[side]) for side in ("lstrip", "rstrip"))
        # With any ids between the base's and the added ones, which write nothing
        self._added_ids = {*self._added.values(), *range(self._base.size, len(self._pieces))}
        longest_first = sorted(self._added, key=len, reverse=True)
        self._pattern = re.compile(f"({'|'.join(map(re.escape, longest_first))})")

    @classmethod
    def of(
        cls,
        base: Tokenizer,
        added: dict[str, int],
        lstrip: Iterable[str] = (),
        rstrip: Iterable[str] = (),
    ) -> Self:
        """The tokens in `lstrip` take in the spaces before them, and those in `rstrip` after."""
        strips = {"lstrip": sorted(lstrip), "rstrip": sorted(rstrip)}
        return cls(json.dumps({"base": _packed(base), "added": added, **strips}).encode())

    @cached_property
    def fingerprint(self) -> str:
        """Records that were stored without the added tokens still mean the same."""
        return self._base.fingerprint

    def encode(self, text: str) -> list[int]:
        ids: list[int] = []
        parts = ["", *self._pattern.split(text), ""]  # plain text, between added tokens
        for before, plain, after in zip(parts[::2], parts[1::2], parts[2::2], strict=False):
            plain = plain.lstrip() if before in self._rstrip else plain
            plain = plain.rstrip() if after in self._lstrip else plain
            ids += self._base.encode(plain) if plain else []
            ids += [self._added[after]] if after else []
        return ids

    def encode_plain(self, text: str) -> list[int]:
        return self._base.encode_plain(text)

    def decode(self, ids: Sequence[int]) -> str:
        text = ""
        for is_added, group in groupby(ids, self._added_ids.__contains__):
            run = list(group)
            if is_added:
                text += "".join(self._pieces[token] for token in run)
            else:  # the base drops the space at the start of what it decodes
                has_space = bool(text) and self._pieces[run[0]].startswith("▁")
                part = self._base.decode(run)
                text += f" {part.lstrip(' ')}" if has_space else part
        return text

    def pieces(self) -> list[str]:
        return self._pieces


class Wrapper(Tokenizer):
    """It has another tokenizer's vocabulary and writes as that does, but reads in its own way."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        super().__init__(tokenizer.data)
        self._tokenizer = tokenizer

    @cached_property
    def size(self) -> int:
        return self._tokenizer.size

    def decode(self, ids: Sequence[int]) -> str:
        return self._tokenizer.decode(ids)

    def pieces(self) -> list[str]:
        return self._tokenizer.pieces()


class TokenizerPair(Wrapper):
    """One for sources, and one for targets."""

    file_name = "pair.json"

    def __init__(self, data: bytes) -> None:
        self.data = data
        self._source, self._tokenizer = (_unpacked(*side) for side in json.loads(data))

    @classmethod
    def of(cls, source: Tokenizer, target: Tokenizer) -> Self:
        return cls(json.dumps([_packed(source), _packed(target)]).encode())

    @property
    def source(self) -> Tokenizer:
        return self._source

    @cached_property
    def fingerprint(self) -> str:
        return self._tokenizer.fingerprint

    def encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text)

    def encode_plain(self, text: str) -> list[int]:
        return self._tokenizer.encode_plain(text)


_SIMPLE = SentencePieceTokenizer, HuggingFaceTokenizer, MappedTokenizer
TOKENIZERS: dict[str, type[Tokenizer]] = {
    kind.file_name: kind for kind in (*_SIMPLE, ExtendedTokenizer, TokenizerPair)
}


def _packed(tokenizer: Tokenizer) -> tuple[str, str]:
    return tokenizer.file_name, base64.b64encode(tokenizer.data).decode()


def _unpacked(file_name: str, data: str) -> Tokenizer:
    return TOKENIZERS[file_name](base64.b64decode(data))


class Literal(Wrapper):
    """For a user's text, in which the name of one of these special tokens is only text."""

    def __init__(self, tokenizer: Tokenizer, special_ids: Iterable[int]) -> None:
        super().__init__(tokenizer)
        self._special_ids = frozenset(special_ids)

    @cached_property
    def source(self) -> "Literal":
        return Literal(self._tokenizer.source, self._special_ids)

    @cached_property
    def _pieces(self) -> list[str]:
        return self._tokenizer.pieces()

    def has_names(self, text: str, ids: Iterable[int]) -> bool:
        """Whether some of these, its tokens, are special ones that it names."""
        return any(self._pieces[token] in text for token in self._special_ids.intersection(ids))

    def encode(self, text: str) -> list[int]:
        ids = self._tokenizer.encode(text)
        return self._tokenizer.encode_plain(text) if self.has_names(text, ids) else ids

    def encode_all(self, texts: Sequence[str]) -> list[list[int]]:
        return self._tokenizer.encode_all(texts)


class _Tokenised(Wrapper):
    def __init__(self, tokenizer: Tokenizer, as_ids: bool, ending: list[int]) -> None:
        super().__init__(tokenizer)
        self._ending = ending
        self._names = list(map(str, range(tokenizer.size))) if as_ids else tokenizer.pieces()
        self._ids = {name: index for index, name in enumerate(self._names)}
        # Another tokenizer may have kept a piece that this vocabulary lacks.
        self._unknown = None if as_ids else self._ids.get("<unk>")

    def encode(self, text: str) -> list[int]:
        ids = []
        for name in text.split():
            if (token := self._ids.get(name, self._unknown)) is None:
                raise InputError(
                    f"{name[:40]!r} is none of the model's {len(self._names):,} tokens"
                )
            ids.append(token)
        for token in reversed(self._ending):  # they are added again
            ids = ids[:-1] if ids[-1:] == [token] else ids
        return ids

    def decode(self, ids: Sequence[int]) -> str:
        return " ".join(self._names[token] for token in ids)


def spelt(tokenizer: Tokenizer, spelling: Spelling, ending: list[int]) -> Tokenizer:
    return tokenizer if spelling == "text" else _Tokenised(tokenizer, spelling == "ids", ending)
