"""The text that a tokenizer would drop or rewrite, as it does an emoji, or 10⁶ to 106."""

import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Literal

from beamcli.errors import InputError
from beamcli.text.sentences import Span
from beamcli.text.tokenizers import Tokenizer
from beamcli.text.words import boundaries

Loss = Literal["unknown", "rewritten"]

# Typography that means the same in ASCII
_PLAIN = {
    **dict.fromkeys("\u2018\u2019\u201a\u201b\u2039\u203a\u00b4", "'"),
    **dict.fromkeys("\u201c\u201d\u201e\u201f\u00ab\u00bb", '"'),
    **dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2015\u2212", "-"),
}


class Losses:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer, self._of_word = tokenizer, lru_cache(1 << 16)(self._loss)

    def find(self, text: str) -> Iterator[tuple[Span, Loss]]:
        """Each word or symbol that does not come back from the tokenizer as it went in."""
        if self._loss(text):
            for start, end in pairwise(boundaries(text)):
                if loss := self._of_word(text[start:end]):
                    yield (start, end), loss

    def with_plain_typography(self, text: str) -> str:
        """Of the same length, with ASCII for the quotes and dashes that the vocabulary lacks."""
        return "".join(_PLAIN[c] if c in _PLAIN and self._of_word(c) else c for c in text)

    def _loss(self, text: str) -> Loss | None:
        try:
            back = _bare(self._tokenizer.decode(self._tokenizer.encode(text)))
        except InputError:  # an unknown language tag, which the source's encoder reports
            return None
        if back == _bare(text):
            return None
        if back != _bare(unicodedata.normalize("NFKC", text)):
            return "unknown"
        # A full-width comma or an ellipsis loses nothing by becoming ASCII.
        is_punctuation = all(unicodedata.category(character)[0] == "P" for character in text)
        return None if is_punctuation else "rewritten"


def _bare(text: str) -> str:
    """Spacing may change, and a model that has only lower case is no fault of the text."""
    return "".join(text.split()).casefold()
