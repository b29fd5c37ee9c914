"""From output token ids to one line of text."""

import re
from collections.abc import Iterable, Sequence

from beamcli.text.tokenizers import Tokenizer

# A tab, and all that `str.splitlines` breaks at: each would shift a reader's rows or columns.
_SEPARATORS = re.compile("\r\n|[\t\n\v\f\r\x1c-\x1e\x85\u2028\u2029]")


class TargetDecoder:
    def __init__(self, tokenizer: Tokenizer, silent_ids: Iterable[int]) -> None:
        self._tokenizer = tokenizer
        self._silent_ids = frozenset(silent_ids)

    def text(self, ids: Sequence[int]) -> str:
        size = self._tokenizer.size  # an output layer may be padded beyond the vocabulary
        spoken = [token for token in ids if token < size and token not in self._silent_ids]
        return _SEPARATORS.sub(" ", self._tokenizer.decode(spoken)).strip(" ")

    def token_texts(self, ids: Sequence[int]) -> list[str]:
        """What each token adds to the text. A character split over tokens goes to the last."""
        whole = self.text(ids)
        texts, shown = [], 0
        for count in range(1, len(ids) + 1):
            prefix = self.text(ids[:count])
            end = max(len(prefix), shown) if whole.startswith(prefix) else shown
            texts.append(whole[shown:end])
            shown = end
        return texts
