"""Cutting a line into the sentences that the model reads, and putting outputs in their places."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from beamcli.options import DecodeInput
from beamcli.pipeline.attempts import Setting, Task
from beamcli.pipeline.stand_ins import MOST_ITEMS
from beamcli.text.masking import (
    BREAK,
    ITEM,
    LETTER,
    SYNTAX,
    Masked,
    mask,
    needs_masking,
    sentence_proper,
)
from beamcli.text.projection import NO_CLUES, Clues, Projection
from beamcli.text.sentences import Span, trimmed, unwrapped
from beamcli.text.sources import Variant
from beamcli.text.targets import SEPARATORS
from beamcli.text.tokenizers import LANGUAGE_TAG
from beamcli.text.words import space_between

_OPENING_ITEM = re.compile(rf"([.!?]\s+){ITEM.pattern}")  # which a splitter takes for no capital
_NO_LIMITS = (None, None)


class CutLine:
    """Making one finds the line's protected pieces, and its sentences if it `splits`."""

    def __init__(self, setting: Setting, line: DecodeInput, splits: bool) -> None:
        self._setting, self._options, self._splits = setting, setting.options, splits
        self.line, text, self.tag = line, line.source, ""
        if setting.model.tags and (found := LANGUAGE_TAG.match(text.lstrip())):
            text, self.tag = text.lstrip()[found.end() :].lstrip(), f"{found[0]} "
        if not (self._options.protects or self._options.split_sentences or self._options.plain):
            text = unwrapped(text)
        self.protects = self._options.protects or (setting.treatment.protects and self._needs(text))
        if self.protects:
            patterns = list(map(re.compile, self._options.protect_pattern or ()))
            self.masked = mask(text, patterns, setting.model.losses)
        else:
            self.masked = Masked(text)
        self._context = " ".join([line.prefix or "", *(line.terms or ())])
        self.spans = list(self._find_spans())

    @property
    def is_plain(self) -> bool:
        """Whether the line needs nothing, and can go to the model as it stands."""
        if self.protects or self._options.split_sentences:
            return False
        return len(self.spans) <= 1 or not self._splits

    def variant(self) -> Variant:
        """The unknown token is allowed where a repair can find the letter that it stands for."""
        is_limited = len(self.spans) > 1 and (self._options.min_length or self._options.max_length)
        return Variant(
            avoids_markup=self.protects,
            avoids_unknown=self.protects
            and "unknown-output" not in self._setting.treatment.repairs,
            limits=_NO_LIMITS if is_limited else None,
        )

    def task(self, index: int, terms: Sequence[str]) -> Task:
        line, masked, (start, end) = self.line, self.masked, self.spans[index]
        length = line.expected_length
        share = (end - start) / sum(last - first for first, last in self.spans) if length else 0
        prefix = None if index else line.prefix
        sentence = masked.text[start:end]
        part = DecodeInput(sentence, prefix, terms, length and length * share, context=line.context)
        # The placeholders around a line's one sentence help to find its matches.
        lookup = masked.restored(masked.text) if len(self.spans) == 1 else None
        # A message with placeholders is translated better with a full stop. Other labels are not.
        has_items = self.protects and bool(ITEM.search(sentence))
        return Task(part, self.variant(), with_stop=has_items, lookup=lookup)

    def text(self, texts: Sequence[str], clues: Clues = NO_CLUES, is_stopped: bool = False) -> str:
        """The line with these texts in the places of its first sentences."""
        masked, spans = self.masked, self.spans[: len(texts)]
        if is_stopped or (len(spans) < len(self.spans) and not masked.pieces):
            masked = masked.up_to(spans[-1][1])
        else:  # sentences that the length cap has cut off still leave their protected pieces
            cut_off, spans = self.spans[len(texts) :], self.spans
            texts = [*texts, *(" ".join(ITEM.findall(masked.text, *span)) for span in cut_off)]
        pieces, size, taken = list[str](), 0, 0
        translated: list[Span] = []
        for (start, end), text in zip(spans, texts, strict=True):
            gap = masked.text[taken:start]
            if translated and (not gap or (gap == " " and not masked.pairs)):
                gap = space_between(pieces[-1], text)
            translated.append((size + len(gap), size := size + len(gap) + len(text)))
            pieces += [gap, text]
            taken = end
        joined = "".join(pieces) + masked.text[taken:]
        if masked.pairs:
            both = (spans, translated) if translated else ([(0, 0)], [(0, 0)])
            joined = Projection(masked, joined, *both, clues).tagged()
        return masked.restored(joined)

    def _needs(self, text: str) -> bool:
        """Whoever puts markup into a prefix or a term has taken it into their own hands."""
        is_steered = any(map(SYNTAX.search, [self.line.prefix or "", *(self.line.terms or ())]))
        return not is_steered and needs_masking(text, self._setting.model.losses)

    def _find_spans(self) -> Iterator[Span]:
        """The stretches that the model reads. All else is copied."""
        text, pattern = self.masked.text, BREAK if self.protects else SEPARATORS
        breaks = [found.span() for found in pattern.finditer(text)]
        for (_, first), (last, _) in pairwise([(0, 0), *breaks, (len(text), 0)]):
            spans = [trimmed(text, first, last)]
            if self._splits:
                stretch = _OPENING_ITEM.sub(r"\1X", text[first:last])
                spans = [
                    (first + a, first + b) for a, b in self._setting.treatment.sentences(stretch)
                ]
            for span in spans:
                yield from self._pieces_of(*span) if self.protects else self._if_readable(*span)

    def _if_readable(self, start: int, end: int) -> Iterator[Span]:
        if self._setting.encoder.has_tokens(self.masked.text[start:end]):
            yield start, end

    def _pieces_of(self, start: int, end: int) -> Iterator[Span]:
        """A sentence is cut at each item for which there is no stand-in left."""
        text = self.masked.text
        start, end = sentence_proper(text, start, end)
        items = [item.span() for item in ITEM.finditer(text, start, end)]
        free = self._setting.stand_ins.free_of(text[start:end] + self._context) if items else []
        room = min(len(free), MOST_ITEMS)
        cuts = items[room :: room + 1]  # so that `room` items lie between two cuts
        for (_, first), (last, _) in pairwise([(0, start), *cuts, (end, 0)]):
            if LETTER.search(text, first, last):
                yield trimmed(text, first, last)
