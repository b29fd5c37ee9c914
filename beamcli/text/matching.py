"""Finding the sentences that are most like a given one: an inverted index, then edit distance."""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from itertools import count, groupby
from typing import cast

import numpy as np
from rapidfuzz.distance import Levenshtein

from beamcli.text.masking import QUOTES
from beamcli.text.words import UNSPACED

WORD = re.compile(rf"{UNSPACED.pattern}|[^\W{UNSPACED.pattern[1:]}+|\S")
_MEANINGFUL = re.compile(rf"[^.,:;!()\u3001\u3002\uff0c{QUOTES}]")  # as a word, a sign or a ? is
_SHORTLIST = 64
_MOST_POSTINGS = 200_000  # for one sentence. Its commonest words tell least, so they are left out.


def words_of(text: str) -> list[str]:
    """With each punctuation mark as a word, and so each character of a script without spaces."""
    return WORD.findall(text.lower())


def single_changes(text: str, other: str) -> Iterator[str]:
    """The text with one stretch of words at a time as the other has it."""
    ours, theirs = (list(WORD.finditer(sentence)) for sentence in (text, other))
    words = ([word[0].lower() for word in found] for found in (ours, theirs))
    steps = Levenshtein.opcodes(*words)
    for is_equal, run in groupby(steps, lambda step: step.tag == "equal"):
        first, last = (stretch := list(run))[0], stretch[-1]
        old, new = ours[first.src_start : last.src_end], theirs[first.dest_start : last.dest_end]
        if not is_equal and any(_MEANINGFUL.match(word[0]) for word in old + new):
            start = ours[first.src_start].start() if first.src_start < len(ours) else len(text)
            put = other[new[0].start() : new[-1].end()] if new else ""
            if old and new:
                yield text[:start] + put + text[old[-1].end() :]
            else:
                yield " ".join(
                    f"{text[:start]} {put} {text[old[-1].end() if old else start :]}".split()
                )


class SentenceIndex:
    def __init__(self, sentences: Sequence[str]) -> None:
        self._sentences = sentences
        numbers, words, sizes = defaultdict[str, int](count().__next__), array("i"), array("i")
        for sentence in sentences:
            different = dict.fromkeys(words_of(sentence))
            words.extend(map(numbers.__getitem__, different))
            sizes.append(len(different))
        self._numbers = dict(numbers)
        owners = np.repeat(np.arange(len(sentences), dtype=np.int32), sizes)
        self._counts = np.bincount(words, minlength=len(numbers))
        self._starts = self._counts.cumsum() - self._counts
        self._postings = owners[np.argsort(words, kind="stable")]
        self._weights = np.log1p(len(sentences) / self._counts)  # inverse document frequency
        self._masses = np.bincount(owners, self._weights[words], len(sentences))

    def nearest(self, text: str, most: int, least: float) -> list[tuple[int, float]]:
        """-> places with their similarities, best first, and at a tie the later one first

        The similarity is 1 less the edit distance in words over the longer sentence's words.
        """
        words = words_of(text)
        similarity = Levenshtein.normalized_similarity
        found = [(similarity(words, words_of(self._sentences[i])), i) for i in self._alike(words)]
        return [(i, value) for value, i in sorted(found, reverse=True)[:most] if value >= least]

    def with_words(self, words: Sequence[str]) -> Sequence[int]:
        """The places of the sentences that have them all."""
        if not all(word in self._numbers for word in words):
            return []
        spans = ((self._starts[n], self._counts[n]) for n in map(self._numbers.__getitem__, words))
        lists = [self._postings[start : start + count] for start, count in spans]
        return cast(Sequence[int], reduce(partial(np.intersect1d, assume_unique=True), lists))

    def _alike(self, words: list[str]) -> list[int]:
        """By the Dice coefficient of their words, of which the rare ones count most."""
        known = np.array(sorted({self._numbers[w] for w in words if w in self._numbers}), np.intp)
        if not len(known):
            return []
        known = known[np.argsort(self._counts[known], kind="stable")]
        used = known[: max(1, int((self._counts[known].cumsum() <= _MOST_POSTINGS).sum()))]
        starts, counts = self._starts[used], self._counts[used]
        owners = [self._postings[s : s + n] for s, n in zip(starts, counts, strict=True)]
        shared = np.bincount(np.concatenate(owners), np.repeat(self._weights[used], counts))
        (places,) = (shared > 0).nonzero()
        overlap = shared[places] / (self._masses[places] + self._weights[known].sum())
        if len(places) > _SHORTLIST:
            is_good = overlap >= np.partition(overlap, -_SHORTLIST)[-_SHORTLIST]
            places, overlap = places[is_good], overlap[is_good]
        return places[np.argsort(overlap, kind="stable")[-_SHORTLIST:]].tolist()
