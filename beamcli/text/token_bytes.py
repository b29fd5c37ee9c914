"""A vocabulary as the bytes that its tokens write, which is how llguidance sees it."""

import re
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

_BYTE_PIECE = re.compile("<0x([0-9A-F]{2})>")
# GPT-2's alphabet: a printable byte stands for itself, and the others follow from U+0100 on.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_ALPHABET = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(256 + place): byte for place, byte in enumerate(sorted({*range(256)} - {*_PRINTABLE}))
}


def token_bytes(
    pieces: Sequence[str], texts: Sequence[str], unusable: Collection[int | None]
) -> list[bytes]:
    """`texts` are what the tokens add to an output. Only its piece shows a part of a character."""

    def written(piece: str, text: str) -> bytes:
        if "\ufffd" not in text or "\ufffd" in piece:
            return b"" if "\0" in text else text.encode()  # no reader would take a NUL back
        if byte := _BYTE_PIECE.fullmatch(piece):
            return bytes.fromhex(byte[1])
        return bytes(map(_ALPHABET.__getitem__, piece)) if {*piece} <= _ALPHABET.keys() else b""

    pairs = enumerate(zip(pieces, texts, strict=True))
    return [b"" if token in unusable else written(*pair) for token, pair in pairs]


class TokenBytes:
    """After the real tokens comes one for each byte, by which a matcher can read any text."""

    bos_token_id = None  # these three are what llguidance reads

    def __init__(self, written: list[bytes], end_id: int) -> None:
        self.written, self.eos_token_id = written, end_id
        self.tokens = [text or b"\xff<unused>" for text in written]  # its mark of a special token
        self.tokens += [bytes([byte]) for byte in range(255)]

    def __reduce__(self) -> tuple[Any, ...]:
        return TokenBytes, (self.written, self.eos_token_id)

    def __call__(self, text: bytes) -> list[int]:
        return [len(self.written) + byte for byte in text]

    def matcher(self, grammar: str) -> Any:
        from llguidance import LLMatcher

        return LLMatcher(self._tokenizer, grammar, log_level=0)

    def mask(self, matcher: Any) -> Any:
        """-> numpy's booleans, for the `tokens` that may come next"""
        import numpy as np

        bits = np.frombuffer(matcher.compute_bitmask(), np.uint8)
        mask = np.unpackbits(bits, count=len(self.tokens), bitorder="little").view(bool)
        mask[self.eos_token_id] = matcher.is_accepting()
        return mask & (not matcher.is_error())  # one that has met a limit would let anything end

    @cached_property
    def _tokenizer(self) -> Any:
        from llguidance import LLTokenizer, TokenizerWrapper

        return LLTokenizer(TokenizerWrapper(self))
