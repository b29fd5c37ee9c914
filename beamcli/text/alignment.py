"""From a model's attention, token by token, to links between the words of two texts.

Shapes: T output tokens, S source tokens, J output words, I source words.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, islice, pairwise
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Indel, Levenshtein

from beamcli.text.sentences import Span
from beamcli.text.words import word_spans

Link = tuple[int, int]  # a source word, and an output word

# The share of its attention that links an output word to its best source word, and the reverse
_FORWARD, _BACKWARD = 0.45, 0.15
# A source word with less weight than this counts as left out, by as much as it falls short.
_COVERED, _FULL_WORD, _CLAUSE = 0.33, 5, 2.7  # a weight, letters, and full words
_GROUNDED = 0.43


class Attention(NamedTuple):
    """Of one sentence. A weight of 1 is what a copied name gives to its twin."""

    weights: np.ndarray  # [T,S]
    source: list[str]  # what each token adds to the text
    output: list[str]


class Alignment(NamedTuple):
    """A sentence's attention, with each token's place in a whole source or output."""

    weights: np.ndarray  # [T,S]
    source: list[Span]
    output: list[Span]

    def between(
        self, source_words: Sequence[Span], output_words: Sequence[Span], as_shares: bool = True
    ) -> np.ndarray:
        """[J,I]. `as_shares` leaves out the attention that went to no word at all."""
        weights = self.weights
        if as_shares:
            weights = weights / (weights.sum(1, keepdims=True) + 1e-9)
        of_source, of_output = map(_overlaps, self[1:], (source_words, output_words))
        by_word = of_output.T @ weights @ (of_source / of_source.sum(1, keepdims=True).clip(1))
        return by_word / of_output.sum(0).clip(1)[:, None]


def located(sentences: Sequence[Attention], source: str, output: str) -> list[Alignment]:
    """The two texts may differ from what the model read and wrote, as by a protected piece."""
    sources = iter(_spans([text for each in sentences for text in each.source], source))
    outputs = iter(_spans([text for each in sentences for text in each.output], output))
    return [
        Alignment(
            each.weights, *map(list, map(islice, (sources, outputs), each.weights.shape[::-1]))
        )
        for each in sentences
    ]


def links(sentences: Sequence[Attention], source: str, output: str) -> tuple[Link, ...]:
    """Words are split at whitespace."""
    words = [list(re.finditer(r"\S+", text)) for text in (source, output)]
    spans = [np.array([word.span() for word in each]).reshape(-1, 2) for each in words]
    found: set[Link] = set()
    unread = [dict(enumerate(word[0] for word in each)) for each in words]
    for alignment in located(sentences, source, output):
        columns, rows = read = list(map(_touched, spans, alignment[1:]))
        for places, others in zip(read, unread, strict=True):
            for place in places:
                others.pop(place, None)
        if columns and rows:
            shares = alignment.between(list(spans[0][columns]), list(spans[1][rows]))
            found |= {(columns[i], rows[j]) for i, j in _best_pairs(shares)}
    # What the model never saw, such as a URL before a sentence, was copied.
    copies = Indel.opcodes(*(list(others.values()) for others in unread)).as_matching_blocks()
    of_source, of_output = map(list, unread)
    found |= {(of_source[a + n], of_output[b + n]) for a, b, size in copies for n in range(size)}
    return tuple(sorted(found))


def phrase_shares(
    parts: Sequence[Attention], source: str, output: str, phrase: Span
) -> list[float]:
    """For each of the output's `word_spans`, how much it translates this phrase of the source."""
    source_words, output_words = word_spans(source), word_spans(output)
    if not (source_words and output_words):
        return [0.0] * len(output_words)
    shares = sum(
        each.between(source_words, output_words) for each in located(parts, source, output)
    )
    # Both what each output word looks at, and which of them look most at each source word
    both = (shares + np.square(shares) / (np.square(shares).sum(0) + 1e-9)) / 2
    return (both @ _overlaps(source_words, [phrase])[:, 0]).tolist()


def grounding_faults(sentence: Attention) -> Iterator[str]:
    """The codes of the checks that it fails."""
    source, output = "".join(sentence.source), "".join(sentence.output)
    source_words, output_words = word_spans(source), word_spans(output)
    if not (source_words and output_words):
        return
    (alignment,) = located([sentence], source, output)
    weights = alignment.between(source_words, output_words, as_shares=False)
    if weights.max(1).mean() < _GROUNDED:
        yield "hallucination"
        return
    received = (2 * weights.max(0) + weights.sum(0)) / 4
    sizes = np.array([end - start for start, end in source_words]).clip(max=_FULL_WORD)
    lacking = (1 - received / _COVERED) * sizes / _FULL_WORD  # short words often have no twin
    if max(accumulate(lacking, lambda run, more: max(run, 0) + more)) > _CLAUSE:
        yield "omission"


def _best_pairs(shares: np.ndarray) -> Iterator[Link]:
    for j, i in enumerate(shares.argmax(1).tolist()):
        if shares[j, i] > _FORWARD:
            yield i, j
    for i, j in enumerate(shares.argmax(0).tolist()):
        if shares[j, i] > _BACKWARD:
            yield i, j


def _overlaps(tokens: Sequence[Span], words: Sequence[Span]) -> np.ndarray:
    """[tokens,words]"""
    ours, theirs = (np.array(spans).reshape(-1, 2) for spans in (tokens, words))
    return ((ours[:, :1] < theirs[:, 1]) & (theirs[:, 0] < ours[:, 1:])).astype(np.float32)


def _touched(words: np.ndarray, tokens: Sequence[Span]) -> list[int]:
    starts, ends = (np.array([span[side] for span in tokens]) for side in (0, 1))
    firsts, lasts = words[:, 1].searchsorted(starts, "right"), words[:, 0].searchsorted(ends)
    return sorted(set(chain(*map(range, firsts.tolist(), lasts.tolist()))))


def _spans(pieces: Sequence[str], text: str) -> Iterator[Span]:
    """Of each token. One that the text lacks gets an empty span."""
    spelt = "".join(pieces)
    moved = range(len(text)) if spelt == text else _counterparts(spelt, text)
    for start, end in pairwise(accumulate(map(len, pieces), initial=0)):
        # A lone space, or a character's first byte, belongs to what follows.
        end += not spelt[start:end].strip()
        kept = [
            place
            for place, character in zip(moved[start:end], spelt[start:end], strict=True)
            if place >= 0 and not character.isspace()
        ]
        yield (kept[0], kept[-1] + 1) if kept else (0, 0)


def _counterparts(old: str, new: str) -> list[int]:
    """Each character's place in the new text, or -1. Whole words are matched first."""
    words = [re.findall(r"\S+|\s+", text) for text in (old, new)]
    old_at, new_at = ([0, *accumulate(map(len, each))] for each in words)
    # Spaces are all alike, and would outvote the words.
    keys = ([side if word.isspace() else word for word in words[side]] for side in (0, 1))
    places, taken = list[int](), 0
    for a, b, size in Indel.opcodes(*keys).as_matching_blocks():
        gaps = old[len(places) : old_at[a]], new[taken : new_at[b]]
        for edit in Levenshtein.opcodes(*gaps):
            start, count = taken + edit.dest_start, edit.src_end - edit.src_start
            places += [-1] * count if edit.tag == "delete" else range(start, start + count)
        places += range(new_at[b], taken := new_at[b + size])
    return places
