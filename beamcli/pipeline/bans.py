"""Banned words, in every way that a vocabulary can spell them.

A ban on a word's usual tokens would not do: a beam search then finds the same word in smaller
pieces. So a word has a state for each of its characters, and an edge for each token that fits.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, combinations

from beamcli.errors import UsageError
from beamcli.io.glossary import read_words
from beamcli.options import DecodeOptions
from beamcli.pipeline.model import TextModel
from beamcli.search.rules import ALWAYS, BOUNDARY, Bans
from beamcli.text.tidying import NOT_TEXT
from beamcli.text.words import boundaries, is_letter, one_spacing

MAX_BANS, _MAX_CHARACTERS = 10_000, 200


class BanBuilder:
    def __init__(self, texts: Sequence[str], unknown_id: int | None = None) -> None:
        """`texts` holds what each token adds to an output, with any space before it."""
        self._state_count, self._unknown_id = BOUNDARY + 1, unknown_id
        self._edges: dict[tuple[int, int], set[int]] = defaultdict(set)
        self._last_edges: set[tuple[int, int]] = set()
        self._breaks = [not text or not is_letter(text[-1]) for text in texts] or [True]
        # A stretch between boundaries -> its tokens, and whether it cuts each on either side
        self._stretches: dict[str, list[tuple[int, bool, bool]]] = defaultdict(list)
        for token, text in enumerate(texts):
            for start, end in combinations(boundaries(text), 2):
                self._stretches[text[start:end]].append((token, start > 0, end < len(text)))

    def add_word(self, word: str) -> None:
        first = BOUNDARY if is_letter(word[0]) else ALWAYS
        inner = self._new_states(len(word) - 1)
        states = [first, *inner, None]
        if self._unknown_id is not None:  # it prints nothing, so it must not end a match
            for state in inner:
                self._add_edge(state, self._unknown_id, state)
        for start, end in combinations(range(len(word) + 1), 2):
            for token, cut_before, cut_after in self._stretches.get(word[start:end], ()):
                if (start == 0 or not cut_before) and (end == len(word) or not cut_after):
                    self._add_edge(ALWAYS if cut_before else states[start], token, states[end])

    def add_sequence(self, ids: Sequence[int]) -> None:
        states = [ALWAYS, *self._new_states(len(ids) - 1), None]
        for index, token in enumerate(ids):
            self._add_edge(states[index], token, states[index + 1])

    def strikes(self, ids: Iterable[int]) -> bool:
        """Whether these tokens, from the start of a word, complete a ban."""
        states = {ALWAYS, BOUNDARY}
        for token in ids:
            if any((state, token) in self._last_edges for state in states):
                return True
            states = {ALWAYS}.union(*(self._edges.get((state, token), ()) for state in states))
            states |= {BOUNDARY} if self._breaks[min(token, len(self._breaks) - 1)] else set()
        return False

    def build(self) -> Bans:
        edges = ((*origin, end) for origin, ends in self._edges.items() for end in ends)
        tables = chain(*edges), chain(*self._last_edges), self._breaks
        return Bans(self._state_count, [array("q", table) for table in tables])

    def _new_states(self, count: int) -> range:
        self._state_count += count
        return range(self._state_count - count, self._state_count)

    def _add_edge(self, origin: int | None, token: int, end: int | None) -> None:
        assert origin is not None
        if end is None:
            self._last_edges.add((origin, token))
        else:
            self._edges[origin, token].add(end)


def gather_bans(model: TextModel, options: DecodeOptions) -> BanBuilder | None:
    """The user's and the archive's, if there are any."""
    sequences = model.metadata.forbidden_sequences
    words = [one_spacing(word) for word in options.ban or ()]
    if options.ban_file is not None:
        words += read_words(options.ban_file, options.file_encoding)
    words = list(dict.fromkeys(filter(None, words)))
    if len(words) > MAX_BANS or any(len(word) > _MAX_CHARACTERS for word in words):
        raise UsageError(f"the limit is {MAX_BANS:,} bans of {_MAX_CHARACTERS} characters")
    if any(map(NOT_TEXT.search, words)):
        raise UsageError("--ban is not valid text; check your terminal's encoding")
    if not words and not sequences:
        return None
    builder = BanBuilder(model.targets.added_texts if words else [], model.metadata.unknown_id)
    for word in words:
        builder.add_word(word)
        # Tokens that are parts of a character have no text, and so no edge so far.
        ids = model.tokenizer.encode(f" {word}")
        if model.targets.text(ids) == word and not builder.strikes(ids):
            builder.add_sequence(ids)
    for ids in sequences:
        builder.add_sequence(ids)
    return builder
