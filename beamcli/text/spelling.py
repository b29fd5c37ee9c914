"""Sentences that are already tokenised: pieces or ids, with spaces between."""

from collections.abc import Sequence

from beamcli.errors import InputError
from beamcli.options import Spelling
from beamcli.text.tokenizers import Tokenizer


class _Tokenised(Tokenizer):
    def __init__(self, tokenizer: Tokenizer, as_ids: bool, ending: list[int]) -> None:
        super().__init__(tokenizer.data)
        self._pieces, self._ending = tokenizer.pieces(), ending
        self._names = list(map(str, range(tokenizer.size))) if as_ids else self._pieces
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

    def pieces(self) -> list[str]:
        return self._pieces


def spelt(tokenizer: Tokenizer, spelling: Spelling, ending: list[int]) -> Tokenizer:
    return tokenizer if spelling == "text" else _Tokenised(tokenizer, spelling == "ids", ending)
