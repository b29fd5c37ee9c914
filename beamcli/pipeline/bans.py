"""Banned words, in every way that a vocabulary can spell them.

A ban on a word's usual tokens would not do: a beam search then finds the same word in smaller
pieces. So the words form a trie of characters, which has an edge for each token that fits.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate, combinations, product
from math import gcd
from typing import Any

from beamcli.errors import UsageError
from beamcli.options import DecodeOptions
from beamcli.pipeline.model import TextModel
from beamcli.search.rules import Bans, BanTables
from beamcli.text.words import boundaries, is_letter

MAX_BANS, _MAX_CHARACTERS = 10_000, 200
_ROOT, _COMPLETE = 0, -1


class BanBuilder:
    def __init__(self, texts: Sequence[str], unknown_id: int | None = None) -> None:
        """`texts` holds what each token adds to an output, with any space before it."""
        self._size, self._unknown_id = len(texts) + 1, unknown_id
        self._breaks = [not text or not is_letter(text[-1]) for text in (*texts, "")]
        self._children: dict[tuple[int, str | int], int] = {}  # by node, and character or token
        self._edges: dict[int, int] = {}  # by node x size + token
        self._lasts: set[int] = set()  # the keys of those that complete a ban
        # By whether a word may begin here, and token
        self._starts: dict[tuple[bool, int], set[int]] = defaultdict(set)
        self._bans: list[Sequence[str | int]] = []
        # A stretch between boundaries, and whether its token goes on before and after it -> tokens
        self._stretches: dict[tuple[str, bool, bool], list[int]] = defaultdict(list)
        for token, text in enumerate(texts):
            for start, end in combinations(boundaries(text), 2):
                self._stretches[text[start:end], start > 0, end < len(text)].append(token)
        self._beginnings = {part for text, *_ in self._stretches for part in accumulate(text)}

    def add_word(self, word: str) -> None:
        nodes = self._path(word)
        if self._unknown_id is not None:  # it prints nothing, so it must not end a match
            for node in nodes[1:-1]:
                self._add_edge(node, self._unknown_id, node)
        for start in range(len(word)):
            for end in range(start + 1, len(word) + 1):
                if (part := word[start:end]) not in self._beginnings:
                    break
                # A token can reach beyond the part only at the word's two ends.
                for cut_before, cut_after in product({False, not start}, {False, end == len(word)}):
                    for token in self._stretches.get((part, cut_before, cut_after), ()):
                        is_anywhere = cut_before or not is_letter(word[0])
                        self._add_edge(nodes[start], token, nodes[end], is_anywhere)

    def add_sequence(self, ids: Sequence[int]) -> None:
        nodes = self._path(ids)
        for index, token in enumerate(ids):
            self._add_edge(nodes[index], min(token, self._size - 1), nodes[index + 1])

    def strikes(self, ids: Iterable[int]) -> bool:
        """Whether these tokens, from the start of a word, complete a ban."""
        nodes, at_break = set[int](), True
        for token in (min(token, self._size - 1) for token in ids):
            keys = {node * self._size + token for node in nodes}
            nodes = {self._edges[key] for key in keys if key in self._edges}
            nodes |= self._starts.get((at_break, token), set())
            if _COMPLETE in nodes or not self._lasts.isdisjoint(keys):
                return True
            at_break = self._breaks[token]
        return False

    def build(self) -> Bans:
        import numpy as np  # too slow an import for `--help`

        whole = np.zeros((2, self._size), bool)
        starts = np.zeros((2, self._size, max(map(len, self._starts.values()), default=1)), int)
        for (at_break, token), nodes in self._starts.items():
            whole[int(at_break), token] = _COMPLETE in nodes
            starts[int(at_break), token, : len(nodes)] = [max(node, 0) for node in nodes]
        keys, ends = (np.fromiter(column, int) for column in (self._edges, self._edges.values()))
        owners, tokens = np.divmod(np.fromiter(self._lasts, int), self._size)
        run_count = _coprime_above(len(keys), self._size)
        edges = _in_runs(keys % run_count, run_count, keys, ends)
        lasts = _in_runs(owners, len(self._children) + 1, owners, tokens)
        breaks = np.array(self._breaks, int)
        tables = BanTables(breaks, whole, starts, *edges[:2], *lasts[:2], edges[2], lasts[2])
        return Bans(tables, self._most_begun())

    def _path(self, ban: Sequence[str | int]) -> list[int]:
        """The node before each of its symbols, and then _COMPLETE."""
        self._bans.append(ban)
        nodes = [_ROOT]
        for symbol in ban[:-1]:
            nodes.append(self._children.setdefault((nodes[-1], symbol), len(self._children) + 1))
        return [*nodes, _COMPLETE]

    def _add_edge(self, node: int, token: int, end: int, is_anywhere: bool = True) -> None:
        if node == _ROOT:
            for at_break in (True, False) if is_anywhere else (True,):
                self._starts[at_break, token].add(end)
        elif end == _COMPLETE:
            self._lasts.add(node * self._size + token)
        else:
            self._edges[node * self._size + token] = end

    def _most_begun(self) -> int:
        """Bans that are begun at one time all end in the same place, within the longest of them."""
        most = {True: 0, False: 0}  # of words, and of sequences
        for ban in self._bans:
            depths = Counter[int]()
            for start in boundaries(ban) if isinstance(ban, str) else range(len(ban)):
                node = _ROOT
                for place in range(start, len(ban) - 1):
                    if not (node := self._children.get((node, ban[place]), _ROOT)):
                        break
                    depths[place] += 1
            kind = isinstance(ban, str)
            most[kind] = max(most[kind], *depths.values(), 0)
        return sum(most.values()) + 1  # an unknown token can begin one more inside a word


def _coprime_above(count: int, other: int) -> int:
    """So that the keys of one token spread over all runs."""
    return next(n for n in range(count + 1, count + other + 2) if gcd(n, other) == 1)


def _in_runs(runs: Any, run_count: int, *columns: Any) -> tuple[Any, Any, Any]:
    """Rows sorted by their run. -> where each run starts, the rows, the places in the longest"""
    import numpy as np

    sizes = np.bincount(runs, minlength=run_count)
    places = np.arange(max(sizes.max(), 1))
    rows = np.stack(columns, 1)[np.argsort(runs)]
    return sizes.cumsum() - sizes, np.concatenate([rows, np.full((len(places), 2), -1)]), places


def gather_bans(model: TextModel, options: DecodeOptions) -> BanBuilder | None:
    """The user's and the archive's, if there are any."""
    sequences = model.metadata.forbidden_sequences
    words = model.files.phrases(options.ban, options.ban_file, options.file_encoding)
    if len(words) > MAX_BANS or any(len(word) > _MAX_CHARACTERS for word in words):
        raise UsageError(f"the limit is {MAX_BANS:,} bans of {_MAX_CHARACTERS} characters")
    if not words and not sequences:
        return None
    texts = model.targets.added_texts if words else [""] * model.tokenizer.size
    builder = BanBuilder(texts, model.metadata.unknown_id)
    for word in words:
        builder.add_word(word)
        # Tokens that are parts of a character have no text, and so no edge so far.
        ids = model.literal.encode(f" {word}")
        if model.targets.text(ids) == word and not builder.strikes(ids):
            builder.add_sequence(ids)
    for ids in sequences:
        builder.add_sequence(ids)
    return builder
