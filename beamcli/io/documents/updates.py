"""A new version of a document that keeps its old translation, block by block."""

from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

from beamcli.io.documents.document import (
    Passage,
    Translation,
    Version,
    quietly,
    warn_of_broken_markup,
)
from beamcli.io.documents.merging import merged
from beamcli.io.documents.outline import corresponding, outline


class Update:
    """A `Document` whose passages are only those to translate."""

    def __init__(self, new: Version, source: Version, output: Version, kind: str) -> None:
        self._new, self._source, self._output, self._kind = new, source, output, kind
        self.patterns = new.document.patterns
        self._marks = corresponding(source, output, kind)
        self._old = list(self._old_translations())
        olds, news = source.document.passages, new.document.passages
        self.pairs = [Translation(p.text, t) for p, t in zip(olds, self._old, strict=True) if t]
        self._origins = origins([p.text for p in olds], [p.text for p in news])
        # An unchanged passage without a pair is translated too, in case its lines cannot be kept.
        self._kept = {at: text for at, old in self._origins.items() if (text := self._old[old])}
        self.passages = [passage for at, passage in enumerate(news) if at not in self._kept]

    def filled(self, translations: Sequence[str | None]) -> str:
        """The old output is compared with what its own words would give in the old source."""
        new, source, fresh = self._new.document, self._source.document, iter(translations)
        texts = [self._kept.get(at) or next(fresh) for at in range(len(new.passages))]
        staying = {old: texts[at] for at, old in self._origins.items()}
        with quietly():
            base = self._source.like(source.filled(list(map(staying.get, range(len(self._old))))))
        with quietly() as broken:
            text = new.filled(texts)
        marks = outline(base, self._kind)
        cuts = [(a.place, b.place) for a, (_, b) in zip(marks, self._marks, strict=False)]
        text = merged(base.text, self._output.text, text, cuts * (len(marks) == len(self._marks)))
        if broken:
            found = {passage.text for passage in self._new.like(text).document.passages}
            for passage in (passage for passage in broken if passage.text in found):
                warn_of_broken_markup(passage)
        return text

    def _old_translations(self) -> Iterator[str | None]:
        """For each passage of the old source. None if the output divides its text otherwise."""
        # Only a block that begins a line in both files tells which passages come before it.
        sides = self._source, self._output
        starts = [marks for marks in self._marks if all(mark.begins_line for mark in marks)]
        groups = [
            _grouped(side.document.passages, [marks[index].line for marks in starts])
            for index, side in enumerate(sides)
        ]
        yield from _paired(groups[0], groups[1], runs_on=self._kind in ("srt", "vtt"))


def origins(old: Sequence[str], new: Sequence[str]) -> dict[int, int]:
    """The old place of each new text that had one. Of equal texts, the neighbours decide."""
    blocks = SequenceMatcher(None, old, new).get_matching_blocks()
    found = {block.b + step: block.a + step for block in blocks for step in range(block.size)}
    free, taken = defaultdict[str, deque[int]](deque), set(found.values())
    for at, text in enumerate(old):
        if at not in taken:
            free[text].append(at)
    for at, text in enumerate(new):
        if at not in found and free[text]:
            found[at] = free[text].popleft()
    return found


def _grouped(passages: Sequence[Passage], starts: Sequence[int]) -> list[list[str]]:
    groups: list[list[str]] = [[] for _ in range(len(starts) + 1)]
    for passage in passages:
        groups[bisect_right(starts, passage.line)].append(passage.text)
    return groups


def _paired(
    sources: list[list[str]], outputs: list[list[str]], runs_on: bool
) -> Iterator[str | None]:
    """If a passage `runs_on` over several blocks, only those where both files begin one count."""
    ours, theirs = list[str](), list[str]()
    for source, output in [*zip(sources, outputs, strict=True), ([""], [""])]:
        if (source and output) or not runs_on:
            if len(ours) == 1 and runs_on:
                theirs = [" ".join(theirs)]
            yield from theirs if len(ours) == len(theirs) else [None] * len(ours)
            ours, theirs = [], []
        ours, theirs = ours + source, theirs + output
