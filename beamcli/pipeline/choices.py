"""A file of allowed outputs, as a trie of tokens."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from beamcli.errors import UsageError
from beamcli.options import DecodeOptions
from beamcli.pipeline.model import TextModel
from beamcli.search.rules import Choices

_AT_ONCE = 500  # lines; the lists of many more would keep the garbage collector busy


class ChoiceTrie:
    def __init__(self, model: TextModel, options: DecodeOptions) -> None:
        self._texts = model.files.phrases((), options.choices, options.file_encoding)
        metadata, tokenizer = model.metadata, model.output_tokenizer(options)
        tokens, counts = [np.zeros(0, int)], [0]
        for first in range(0, len(self._texts), _AT_ONCE):
            lists = tokenizer.encode_all(self._texts[first : first + _AT_ONCE])
            counts += (len(ids) + 1 for ids in lists)
            tokens.append(np.fromiter(chain(*([*ids, metadata.end_id] for ids in lists)), int))
        flat, lengths = np.concatenate(tokens), np.array(counts[1:], int)
        starts = np.cumsum(counts[:-1], dtype=int)

        is_usable = lengths < metadata.max_target_length
        forbidden = np.isin(flat, metadata.forbidden_ids).nonzero()[0]
        is_usable[starts.searchsorted(forbidden, "right") - 1] = False
        if not is_usable.any():
            raise UsageError(f"{options.choices} has no line that this model can write")
        self.longest = int(lengths[is_usable].max())  # with the end token
        if options.max_length and options.max_length < self.longest:
            raise UsageError(
                f"the longest choice has {self.longest} tokens with its end; leave out --max-length"
            )
        self._size = model.tokenizer.size
        self._grow(flat, starts, lengths, is_usable.nonzero()[0])
        is_listed = np.zeros(len(self._texts), bool)
        is_listed[self._lines[self._tokens == metadata.end_id]] = True
        if len(lost := (~is_listed).nonzero()[0]):
            model.warn_once(
                f"{options.choices}: {len(lost):,} of its lines cannot be chosen, such as "
                f"{self._texts[lost[0]][:60]!r}. The vocabulary cannot spell them, or cannot tell "
                "them from an earlier line, or they are too long"
            )

    def _grow(
        self, flat: np.ndarray, starts: np.ndarray, lengths: np.ndarray, lines: np.ndarray
    ) -> None:
        """Level by level. A node's key is its parent and its token, and it notes its first line."""
        keys, owners = [np.array([self._size] * 2)], [np.zeros(2, int)]  # of nodes 0 and 1
        nodes, count, base = np.ones(len(lines), int), 2, self._size + 1
        for depth in range(self.longest):
            wanted = nodes * base + flat[starts[lines] + depth]
            level, firsts, places = np.unique(wanted, return_index=True, return_inverse=True)
            keys.append(level)
            owners.append(lines[firsts])
            goes_on = lengths[lines] > depth + 1
            nodes, lines, count = (places + count)[goes_on], lines[goes_on], count + len(level)
        self._keys, self._lines = np.concatenate(keys), np.concatenate(owners)
        self._tokens = self._keys % base

    def rule(self) -> Choices:
        parents = self._keys[2:] // (self._size + 1)
        firsts = parents.searchsorted(np.arange(len(self._keys) + 1)) + 2
        return Choices(firsts, self._tokens, np.arange(np.diff(firsts).max()), size=self._size)

    def text(self, ids: Sequence[int]) -> str:
        """The line itself, even if the tokenizer would not give it back whole."""
        node = 1
        for token in ids:
            node = int(self._keys.searchsorted(node * (self._size + 1) + token))
        return self._texts[self._lines[node]]
