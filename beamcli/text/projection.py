"""Putting pairs of tags into a translation, around the words that match what they enclosed.

The model never sees the tags. So it translates a clean sentence, and they nest by construction.
"""

import heapq
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, combinations
from typing import TYPE_CHECKING, NamedTuple

from beamcli.text.masking import ITEM, LETTER, Masked, Pair
from beamcli.text.sentences import Span, trimmed
from beamcli.text.words import is_unspaced, word_spans

if TYPE_CHECKING:
    from beamcli.text.alignment import Attention

_STARTS_TRIED, _ENDS_TRIED, _RUNS_TRIED = 40, 7, 2000
_DRIFT = 0.5  # what it costs a match to lie a whole sentence away from where it was in the source
_WORDS = 0.25  # and to have twice the source phrase's words
_INSIDE = 0.45  # the share of its attention that makes an output word a part of a phrase


class Clues(NamedTuple):
    attention: Sequence[Sequence["Attention"]]  # of each sentence
    phrases: Mapping[str, str]  # or else the translation of each `phrase_of`


NO_CLUES = Clues((), {})


def all_pairs(pairs: Sequence[Pair]) -> Iterator[Pair]:
    for pair in pairs:
        yield pair
        yield from all_pairs(pair.inner)


def phrase_of(pair: Pair, masked: Masked, sentences: Sequence[Span]) -> str | None:
    """Its text, if that is only a part of one sentence. Its translation shows where it belongs."""
    start, end = trimmed(masked.text, pair.start, pair.end)
    first, last = sentences[max(bisect_right(sentences, (start, len(masked.text))) - 1, 0)]
    rest = masked.text[first:start] + masked.text[end:last]
    if first <= start and end <= last and (LETTER.search(rest) or ITEM.search(rest)):
        return " ".join(ITEM.sub(" ", masked.text[start:end]).split())
    return None


class Projection:
    def __init__(
        self,
        masked: Masked,
        output: str,
        sentences: Sequence[Span],  # in the masked text
        translated: Sequence[Span],  # each of those in `output`; what lies between is unchanged
        clues: Clues,
    ) -> None:
        self._masked, self._output, (self._attention, self._phrases) = masked, output, clues
        self._sentences, self._translated = sentences, translated
        words = word_spans(output)
        self._starts, self._ends = [start for start, _ in words], [end for _, end in words]

    def tagged(self) -> str:
        whole = Pair("", 0, "", len(self._masked.text), self._masked.pairs)
        return self._woven(whole, (0, len(self._output)))

    def _woven(self, parent: Pair, within: Span) -> str:
        placed: list[tuple[Span, Pair]] = []
        homeless = ""
        # Whole sentences first, since their place is certain.
        for pair in sorted(parent.inner, key=lambda pair: self._phrase(pair) is not None):
            is_twin = (pair.start, pair.end) == (parent.start, parent.end)
            for start, end in [within] if is_twin else self._places(pair):
                is_free = all(end <= a or b <= start for (a, b), _ in placed)
                if within[0] <= start < end <= within[1] and is_free:
                    placed.append(((start, end), pair))
                    break
            else:
                homeless += f" {self._alone(pair)}"
        text, taken = parent.opening, within[0]
        for span, pair in sorted(placed, key=lambda entry: entry[0]):
            text += self._output[taken : span[0]] + self._woven(pair, span)
            taken = span[1]
        return text + self._output[taken : within[1]] + homeless + parent.closing

    def _alone(self, pair: Pair) -> str:
        """For a pair that finds no words: it brings its own, so that a link is never lost."""
        phrase = self._phrase(pair) or ""
        text = self._phrases.get(phrase) or phrase or "…"
        return pair.opening + " ".join([text, *map(self._alone, pair.inner)]) + pair.closing

    def _phrase(self, pair: Pair) -> str | None:
        return phrase_of(pair, self._masked, self._sentences)

    def _places(self, pair: Pair) -> list[Span]:
        """The best first."""
        source, phrase = self._masked.text, self._phrase(pair)
        first, last = trimmed(source, pair.start, pair.end)
        if phrase is None:
            return [(self._edge(pair.start, True), self._edge(pair.end, False))]
        index = self._sentence_at(first)
        is_aligned = any(self._attention[index : index + 1])
        spans = (
            self._by_attention(first, last)
            if is_aligned
            else self._by_likeness(first, last, phrase)
        )
        if source[last - 1].isalnum() or ITEM.match(source, last - 1):
            return spans
        return [
            (start, self._past_punctuation(end, self._translated[index][1])) for start, end in spans
        ]

    def _by_attention(self, first: int, last: int) -> list[Span]:
        from beamcli.text.alignment import phrase_shares  # numpy is a slow import

        index = self._sentence_at(first)
        (start, end), (low, high) = self._sentences[index], self._translated[index]
        source, output = self._masked.text[start:end], self._output[low:high]
        shares = phrase_shares(
            self._attention[index], source, output, (first - start, last - start)
        )
        words, items = word_spans(output), set(ITEM.findall(source, first - start, last - start))
        for place, (at, _) in enumerate(words):
            if ITEM.match(output, at):  # a protected piece is known for what it is
                shares[place] = 2.0 if output[at] in items else -2.0
        totals = [0.0, *accumulate(share - _INSIDE for share in shares)]
        runs = combinations(range(len(totals)), 2)
        best = heapq.nlargest(_RUNS_TRIED, runs, key=lambda run: totals[run[1]] - totals[run[0]])
        return [(low + words[a][0], low + words[b - 1][1]) for a, b in best]

    def _by_likeness(self, first: int, last: int, phrase: str) -> list[Span]:
        source, (low, high) = self._masked.text, self._translated[self._sentence_at(first)]
        starts = self._starts[bisect_left(self._starts, low) : bisect_right(self._starts, high)]
        ends = self._ends[bisect_right(self._ends, low) : bisect_right(self._ends, high)]
        translation = self._phrases.get(phrase) or phrase
        wanted = [_ngrams(translation), _ngrams(phrase)]
        items = set(ITEM.findall(source, first, last))
        ideal, size = self._moved(first), min(len(translation), 2 * len(phrase)) + 2 * len(items)
        words = len(phrase.split()) or 1
        is_spaced = not any(map(is_unspaced, phrase[:1] + translation[:1]))

        def merit(span: Span) -> float:
            text = self._output[span[0] : span[1]]
            found = _ngrams(text)
            likeness = max(
                2 * len(found & grams) / (len(found) + len(grams) + 1) for grams in wanted
            )
            drift = (abs(span[0] - ideal) + abs(len(text) - size)) / (high - low)
            surplus = abs(len(text.split()) - words - len(items)) / words
            cost = _DRIFT * drift + _WORDS * min(surplus, 2) * is_spaced
            return likeness - cost - len(items ^ set(ITEM.findall(text)))

        spans = [
            (start, end)
            for start in _nearest(starts, ideal, _STARTS_TRIED)
            for end in _nearest(ends[bisect_right(ends, start) :], start + size, _ENDS_TRIED)
        ]
        return sorted(spans, key=merit, reverse=True)

    def _edge(self, place: int, is_start: bool) -> int:
        """Within a sentence, an edge goes to the nearest edge of a word."""
        first, last = self._sentences[index := self._sentence_at(place)]
        if not first < place < last:
            return self._moved(place)
        low, high = self._translated[index]
        edges = [edge for edge in (self._starts if is_start else self._ends) if low <= edge <= high]
        beside = self._masked.text[first:place] if is_start else self._masked.text[place:last]
        ideal = self._moved(place) if LETTER.search(beside) else (low if is_start else high)
        return _nearest(edges or [ideal], ideal, 1)[0]

    def _moved(self, place: int) -> int:
        """In the output, by proportion."""
        index = self._sentence_at(place)
        (first, last), (low, high) = self._sentences[index], self._translated[index]
        if place <= first or place >= last:
            return low + place - first if place <= first else high + place - last
        return low + (place - first) * (high - low) // (last - first)

    def _sentence_at(self, place: int) -> int:
        return max(bisect_right(self._sentences, (place, len(self._masked.text))) - 1, 0)

    def _past_punctuation(self, end: int, limit: int) -> int:
        marks = re.compile(r"[.,:;!?)\"'\u201c\u201d]*(?!\w)").match(self._output, end, limit)
        return marks.end() if marks else end


def _nearest(places: Sequence[int], ideal: int, count: int) -> list[int]:
    return heapq.nsmallest(count, places, key=lambda place: abs(place - ideal))


def _ngrams(text: str) -> set[str]:
    padded = " ".join(["", *re.findall(r"[^\W_]+", text.casefold()), ""])
    return {padded[at : at + size] for size in (2, 3) for at in range(len(padded) - size + 1)}
