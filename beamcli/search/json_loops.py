"""Leading a hypothesis out of a loop in JSON. It is for a line whose first search never ended.

A value that loops must end at once. After a loop of whole values, no list or object gets another
entry unless the schema needs one.
"""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

_NUMBER = re.compile(rb"\d{25}$")  # more digits than a float has
_IN_STRING, _VARIED = 40, 0.6  # of so many tokens of a string, a loop has fewer different pairs
_RUN, _REPEATS = 32, 3  # a run of so many tokens that comes so often is a loop of values


class History(NamedTuple):
    tokens: tuple[int, ...] = ()
    runs: tuple[int, ...] = ()  # the hash of the run that ends at each token
    in_looping_value: bool = False
    is_closing: bool = False


class LoopExits:
    def __init__(self, texts: Sequence[bytes]) -> None:
        self._texts, self._alone = texts, {text: token for token, text in enumerate(texts)}
        self._ends_string = np.array([text.startswith(b'"') for text in texts])
        self._ends_number = np.array([text[:1] in b",]}" for text in texts])  # or the end token
        self._has_comma = np.array([b"," in text for text in texts])

    def after(self, history: History, token: int) -> History:
        tokens = (*history.tokens[-_IN_STRING:], token)
        runs, text = (*history.runs, hash(tokens[-_RUN:])), b"".join(self._texts[t] for t in tokens)
        is_dull = len(tokens) > _IN_STRING and len(set(pairwise(tokens))) < _VARIED * _IN_STRING
        in_looping_value = bool(_NUMBER.search(text)) or (is_dull and b'"' not in text)
        repeats_values = runs.count(runs[-1]) >= _REPEATS and (b"," in text or b'"' in text)
        return History(tokens, runs, in_looping_value, history.is_closing or repeats_values)

    def narrowed(self, allowed: np.ndarray, history: History) -> np.ndarray:
        """Of the tokens that the grammar allows. Some always remain."""
        brackets = sum(allowed[self._alone[text]] for text in (b"]", b"}") if text in self._alone)
        left = allowed
        if history.in_looping_value and not (left := allowed & self._ends_string).any():
            left = allowed & self._ends_number
        if history.is_closing:
            comma = self._alone.get(b",")
            is_needed = comma is not None and left[comma] and brackets != 1  # a string allows both
            left = left & ~self._has_comma
            if is_needed:
                left[comma] = True
        return left if left.any() else allowed
