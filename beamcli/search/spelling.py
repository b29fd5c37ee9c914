"""Telling whether hypotheses spell the same text, whatever their tokens.

A text's key is a polynomial hash of its characters, without the spaces at its ends. Like rules.py,
this module uses tensors only through their methods.

Shapes: N hypotheses, R room for an output's tokens, V vocabulary.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from beamcli.search.rules import NO_TOKEN, HardRule, RuleStep, Tabled

if TYPE_CHECKING:
    from torch import Tensor

_BASE, _MODULUS = 0x9E3779B97F4A7C15, 1 << 64  # a tensor's sums and products wrap round at this


class Spelling(Tabled):
    def __init__(self, texts: Sequence[str]) -> None:
        """`texts` are what each token adds. One that is part of a character stands for itself."""
        self._texts = [f"{t}\0{token}" if "\ufffd" in t else t for token, t in enumerate(texts)]
        super().__init__(
            [[_hashed(text), _hashed(text.lstrip(" "))] for text in (*self._texts, "")],
            [bool(text.strip(" ")) for text in (*self._texts, "")],
        )

    def on(self, tensor: Tensor) -> Spelling:
        self.start(tensor)
        return self

    def key(self, ids: Sequence[int]) -> int:
        return _hashed("".join(self._texts[token] for token in ids).strip(" "))[0]

    def keys(self, ids: Tensor, length: Tensor) -> Tensor:
        """Of the first `length` tokens of each hypothesis, [...,R] -> [...]"""
        hashes, has_text = self._tables
        spare = len(has_text) - 1
        ids = ids.where(ids.new_ones(ids.size(-1)).cumsum(0) <= length, spare).clamp(max=spare)
        so_far = has_text[ids].cumsum(-1)
        before = so_far - has_text[ids]
        at_an_end = (before == 0) | (before == so_far[..., -1:])
        codes, powers = hashes[ids, at_an_end.long()].unbind(-1)
        shifts = powers.cumprod(-1)
        return codes[..., 0] + (codes[..., 1:] * shifts[..., :-1]).sum(-1)


@dataclass(frozen=True)
class NoCopy(HardRule):
    """A sentence's copy (key, token) forbids that token after the text with that key."""

    spelling: Spelling

    def forbidden(self, step: RuleStep) -> Tensor:
        keys, tokens = step.sentences.copies.unbind(2)
        written = self.spelling.on(step.position).keys(step.written, step.position)
        return tokens.where(keys == written[:, None], NO_TOKEN)


def _hashed(text: str) -> tuple[int, int]:
    """-> its key, and the factor of the key of any text after it"""
    key, power = 0, 1
    for character in text:
        key, power = (key + ord(character) * power) % _MODULUS, power * _BASE % _MODULUS
    return key - _MODULUS * (key >> 63), power - _MODULUS * (power >> 63)
