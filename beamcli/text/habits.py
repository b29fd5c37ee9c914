"""What a translation memory as a whole shows: its words for a source's words, and its quotes."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import TypeVar

from beamcli.text.masking import QUOTES
from beamcli.text.matching import SentenceIndex

Item = TypeVar("Item")

_WORD = re.compile(r"(?<![%\w])[^\W\d_]{2,}(?:-[^\W\d_]+)*")
_MARKS = QUOTES.strip()
_QUOTED = re.compile(rf"([{_MARKS}]\s?)[%{{$][^\s{_MARKS}]{{1,40}}(\s?[{_MARKS}])")  # a placeholder
# Pairs that are read: of those with one source word, and of all, to tell how common a word is
_FEW, _MANY = 100, 20_000
_LEAST_PAIRS, _LEAST_DICE, _MOST_WORDS = 2, 0.45, 2


class Habits:
    def __init__(
        self, sources: Sequence[str], target_of: Callable[[str], str], index: SentenceIndex
    ) -> None:
        self._sources, self._target_of, self._index = sources, target_of, index
        self._of_phrase = lru_cache(1 << 16)(self._associated)

    def words_for(self, text: str) -> dict[str, float]:
        """The target words that go with its words and pairs of words, by their Dice coefficient."""
        words, found = _WORD.findall(text.lower()), dict[str, float]()
        for phrase in [*zip(words), *pairwise(words)]:
            for dice, word in self._of_phrase(phrase):
                found[word] = max(found.get(word, 0), dice)
        return found

    def quoted(self, piece: str) -> str:
        """A placeholder in the quotation marks that the translations mostly give to one."""
        if not (found := _QUOTED.fullmatch(piece)) or not (marks := self._quotes.get(found[1])):
            return piece
        return marks[0] + piece[found.end(1) : found.start(2)] + marks[1]

    def _associated(self, phrase: tuple[str, ...]) -> list[tuple[float, str]]:
        places = self._index.with_words(phrase)
        read = [self._sources[place] for place in _spread(places, _FEW)]
        having = [text for text in read if not phrase[1:] or " ".join(phrase) in text.lower()]
        counts = Counter(word for text in having for word in self._words(text))
        scale = len(places) / max(len(read), 1)
        scored = (
            (2 * count / (len(having) + max(count, self._counts[word] / scale)), word)
            for word, count in counts.items()
            if count >= _LEAST_PAIRS
        )
        return [pair for pair in sorted(scored)[: -_MOST_WORDS - 1 : -1] if pair[0] >= _LEAST_DICE]

    def _words(self, source: str) -> set[str]:
        return set(_WORD.findall(self._target_of(source)))

    @cached_property
    def _counts(self) -> Counter[str]:
        """About how many translations have each word."""
        read = _spread(self._sources, _MANY)
        counts = Counter(word for source in read for word in self._words(source))
        return Counter({w: round(n * len(self._sources) / len(read)) for w, n in counts.items()})

    @cached_property
    def _quotes(self) -> dict[str, tuple[str, str]]:
        """By the source's opening mark."""
        counts = Counter(
            (ours[1], theirs.groups())
            for source in _spread(self._sources, _MANY)
            if (ours := _QUOTED.search(source))
            and (theirs := _QUOTED.search(self._target_of(source)))
        )
        return {mark: (left, right) for (mark, (left, right)), _ in counts.most_common()[::-1]}


def _spread(items: Sequence[Item], most: int) -> Sequence[Item]:
    return items[:: -(-len(items) // most) or 1]
