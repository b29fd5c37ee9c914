"""Whether an input is in the language of a memory's translations, and not of its sources."""

from collections.abc import Sequence

from beamcli.text.matching import words_of

_SAMPLE = 2000  # pairs
_ENOUGH = 3  # words, since two languages share a few by chance


class Sides:
    """It counts the input's words that only one side of the memory has."""

    def __init__(self, pairs: Sequence[tuple[str, str, object]]) -> None:
        sample = pairs[:: len(pairs) // _SAMPLE + 1]
        sources = {word for source, _, _ in sample for word in _words(source)}
        targets = {word for _, target, _ in sample for word in _words(target)}
        self._of_sources, self._of_targets = sources - targets, targets - sources
        self._usual, self._swapped = set[str](), set[str]()

    def look_swapped(self, line: str) -> bool:
        """By this line and those before it."""
        words = _words(line)
        self._usual |= words & self._of_sources
        self._swapped |= words & self._of_targets
        is_clear = len(self._swapped) >= _ENOUGH or bool(words and words <= self._of_targets)
        return is_clear and len(self._swapped) > _ENOUGH * len(self._usual)


def _words(text: str) -> set[str]:
    return {word for word in words_of(text) if word.isalpha()}
