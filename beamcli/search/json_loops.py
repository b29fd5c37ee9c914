"""Leading a hypothesis out of a loop in JSON. It is for a line whose first search never ended.

A value that loops must end at once. After a loop of whole values, no list or object gets another
entry unless the schema needs one.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_REPEATS, _LEAST_TOKENS, _LONGEST_PERIOD = 3, 16, 80


class History(NamedTuple):
    tokens: tuple[int, ...] = ()  # the last ones
    in_looping_value: bool = False
    is_closing: bool = False


class LoopExits:
    def __init__(self, texts: Sequence[bytes]) -> None:
        self._texts, self._alone = texts, {text: token for token, text in enumerate(texts)}
        self._ends_string = np.array([text.startswith(b'"') for text in texts])
        self._ends_number = np.array([text.startswith((b",", b"]", b"}")) for text in texts])
        self._has_comma = np.array([b"," in text for text in texts])

    def after(self, history: History, token: int) -> History:
        tokens = (*history.tokens[-_REPEATS * _LONGEST_PERIOD :], token)
        for period in range(1, len(tokens) // _REPEATS + 1):
            size = max(_REPEATS * period, _LEAST_TOKENS)
            is_loop = token == tokens[-1 - period] and len(tokens) >= size
            if is_loop and tokens[period - size :] == tokens[-size:-period]:
                repeated = b"".join(self._texts[each] for each in tokens[-period:])
                has_values = b"," in repeated or b'"' in repeated
                return History(tokens, b'"' not in repeated, history.is_closing or has_values)
        return History(tokens, False, history.is_closing)

    def narrowed(self, allowed: np.ndarray, history: History) -> np.ndarray:
        """Of the tokens that the grammar allows. Some always remain."""
        brackets = sum(allowed[self._alone[text]] for text in (b"]", b"}") if text in self._alone)
        in_string, left = brackets == 2, allowed
        if history.in_looping_value and (in_string or not history.is_closing):
            left = allowed & (self._ends_string if in_string else self._ends_number)
        if history.is_closing:
            left = left & ~self._has_comma
            if brackets != 1 and (comma := self._alone.get(b",")) is not None:
                left[comma] = allowed[comma] and not history.in_looping_value
        return left if left.any() else allowed
