"""Expected chrF within a list, for minimum Bayes risk selection (Kumar and Byrne, 2004).

Equal to sacrebleu's sentence chrF, but all pairs' matches come from one matrix product per order.

Shapes: U different texts, C characters of them all.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

_ORDERS, _BETA = 6, 2  # sacrebleu's defaults
_COLUMNS = 4096  # of one product; this bounds the memory of a large list
Integers = NDArray[np.int64]


def expected_chrf(texts: Sequence[str]) -> list[float]:
    """Each text's mean chrF, from 0 to 100, with each text in turn as its reference."""
    numbers: dict[str, int] = {}
    which = [numbers.setdefault("".join(text.split()), len(numbers)) for text in texts]
    sums = (_pairwise_chrf(list(numbers)) * np.bincount(which)).sum(1)
    return (sums / len(texts))[which].tolist()


def _pairwise_chrf(texts: list[str]) -> NDArray[np.float64]:
    """[U,U], with the hypotheses down and the references across."""
    lengths = np.array([len(text) for text in texts])
    characters = np.frombuffer("".join(texts).encode("utf-32-le"), "<u4").astype(np.int64)
    owners = np.repeat(np.arange(len(texts)), lengths)  # [C]
    ends = lengths.cumsum()[owners]
    starts, ngrams = np.arange(len(characters)), np.zeros_like(characters)
    precision = np.zeros((len(texts), len(texts)))
    for order in range(1, _ORDERS + 1):
        whole = starts + order <= ends[starts]
        starts = starts[whole]
        longer = ngrams[whole] << 21 | characters[starts + order - 1]  # a code point has 21 bits
        ngrams = np.unique(longer, return_inverse=True)[1]
        counts = np.maximum(lengths - order + 1, 1)
        precision += _matches(ngrams, owners[starts], len(texts)) / counts[:, None]
    # An order counts if both texts are long enough for it.
    precision /= np.minimum.outer(lengths, lengths).clip(1, _ORDERS)
    recall = precision.T
    weighted = _BETA**2 * precision + recall
    return 100 * (1 + _BETA**2) * precision * recall / np.where(weighted > 0, weighted, 1)


def _matches(ngrams: Integers, owners: Integers, texts: int) -> NDArray[np.float32]:
    """[U,U]: over all n-grams, the sum of the lesser of two texts' counts.

    "Has this n-gram at least k times" is a column of 0 and 1, so that sum is a dot product.
    """
    keys = np.sort(ngrams * texts + owners)
    ngrams, owners = np.divmod(keys, texts)
    repeats = np.arange(len(keys)) - np.searchsorted(keys, keys)
    most = np.zeros(len(keys) + 1, np.int64)
    np.maximum.at(most, ngrams + 1, repeats + 1)
    firsts = most.cumsum()  # each n-gram's first column
    columns = firsts[ngrams] + repeats
    matches = np.zeros((texts, texts), np.float32)
    for first in range(0, firsts[-1], _COLUMNS):
        inside = (first <= columns) & (columns < first + _COLUMNS)
        has = np.zeros((texts, min(_COLUMNS, firsts[-1] - first)), np.float32)
        has[owners[inside], columns[inside] - first] = 1
        matches += has @ has.T
    return matches
