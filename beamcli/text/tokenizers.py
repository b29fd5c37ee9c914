"""The kinds of tokenizer that an archive can hold. Each is built from the bytes of one file."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar


class Tokenizer(ABC):
    file_name: ClassVar[str]

    def __init__(self, data: bytes) -> None:
        self.data = data

    @abstractmethod
    def encode(self, text: str) -> list[int]:
        """Adds no special tokens."""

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

    def decode(self, ids: Sequence[int]) -> str:
        return self._processor.decode(list(ids)) if ids else ""

    def pieces(self) -> list[str]:
        return self._processor.id_to_piece(list(range(len(self._processor))))


class HuggingFaceTokenizer(Tokenizer):
    file_name = "tokenizer.json"

    def __init__(self, data: bytes) -> None:
        import tokenizers

        super().__init__(data)
        self._tokenizer = tokenizers.Tokenizer.from_buffer(data)
        # A checkpoint may carry these settings over from its training.
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()

    def encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False).ids

    def decode(self, ids: Sequence[int]) -> str:
        # T5 counts its sentinels as special, yet they are part of the answer.
        return self._tokenizer.decode(list(ids), skip_special_tokens=False)

    def pieces(self) -> list[str]:
        size = self._tokenizer.get_vocab_size()
        return [self._tokenizer.id_to_token(index) or "" for index in range(size)]


TOKENIZERS: dict[str, type[Tokenizer]] = {
    kind.file_name: kind for kind in (SentencePieceTokenizer, HuggingFaceTokenizer)
}
