"""A line that is decoded in parts: its sentences, without what is protected, and joined again."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, chain, pairwise, product
from typing import TYPE_CHECKING

from beamcli.errors import InputError
from beamcli.options import DecodeInput
from beamcli.pipeline.attempts import Attempt, Reader, Setting, Task
from beamcli.pipeline.checks import Faults
from beamcli.pipeline.repairs import repaired
from beamcli.pipeline.rounds import Rounds, together
from beamcli.pipeline.stand_ins import MOST_ITEMS
from beamcli.results import EMPTY_HYPOTHESIS, Hypothesis, Part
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
from beamcli.text.projection import NO_CLUES, Clues, Projection, all_pairs, phrase_of
from beamcli.text.sentences import Span, trimmed, unwrapped
from beamcli.text.sources import Variant
from beamcli.text.targets import on_one_line
from beamcli.text.tokenizers import LANGUAGE_TAG
from beamcli.text.words import space_between

if TYPE_CHECKING:
    from beamcli.pipeline.memory import Memory

_SEPARATORS = re.compile("[\t\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")
_OPENING_ITEM = re.compile(rf"([.!?]\s+){ITEM.pattern}")  # which a splitter takes for no capital
_NO_LIMITS = (None, None)


class Passage:
    """Making one finds the line's sentences and protected pieces."""

    def __init__(self, setting: Setting, line: DecodeInput, number: int) -> None:
        self._setting, self._line, self._number = setting, line, number
        self._options, treatment = setting.options, setting.treatment
        text, self._tag = line.source, ""
        if setting.model.tags and (found := LANGUAGE_TAG.match(text.lstrip())):
            text, self._tag = text.lstrip()[found.end() :].lstrip(), f"{found[0]} "
        if not (self._options.protects or self._options.split_sentences or self._options.plain):
            text = unwrapped(text)
        self._protects = self._options.protects or (treatment.protects and self._needs(text))
        if self._protects:
            patterns = list(map(re.compile, self._options.protect_pattern or ()))
            self._masked = mask(text, patterns, setting.model.losses)
        else:  # --split-long alone keeps no spacing
            self._masked = Masked(text if treatment.splits else " ".join(text.split()))
        self._context = " ".join([line.prefix or "", *(line.terms or ())])
        self._spans = list(self._find_spans())

    @property
    def is_plain(self) -> bool:
        """Whether the line needs nothing, and can go to the model as it stands."""
        if self._protects or self._options.split_sentences:
            return False
        return len(self._spans) <= 1 or not self._setting.treatment.splits

    def decode(self, memory: "Memory | None") -> Rounds[Attempt]:
        if not self._spans:
            unchanged = replace(EMPTY_HYPOTHESIS, text=self._text([]))
            return Attempt((unchanged,), [], Faults())
        masked = self._masked if self._protects else None
        reader = Reader(self._setting, self._line, self._number, memory, masked, self._tag)
        terms, count = list(self._line.terms or ()), len(self._spans)
        tasks = [self._task(index, terms if count == 1 else []) for index in range(count)]
        attempts = yield from together(repaired(reader, task) for task in tasks)
        if count > 1:
            yield from self._place_terms(reader, terms, tasks, attempts)
            yield from self._keep_limits(reader, terms, tasks, attempts)

        if memory and any(source.match for a in attempts for source, _ in a.searches):
            self._masked.pieces |= {c: memory.quoted(p) for c, p in self._masked.pieces.items()}

        # A sentence with a shorter list repeats its last output.
        lists, treatment = [attempt.hypotheses for attempt in attempts], self._setting.treatment
        size = (max if treatment.splits or treatment.protects else min)(map(len, lists))
        ranks = ([pool[min(rank, len(pool) - 1)] for pool in lists] for rank in range(size))
        phrases = yield from self._phrases(reader)
        outputs = yield from together(
            self._joined(reader, tasks, parts, phrases) for parts in ranks
        )
        faults = sum(
            (attempt.faults for attempt in attempts), Faults(capped=not outputs[0].finished)
        )
        repairs = frozenset(chain.from_iterable(attempt.repairs for attempt in attempts))
        return Attempt(tuple(outputs), [s for a in attempts for s in a.searches], faults, repairs)

    def _needs(self, text: str) -> bool:
        """Whoever puts markup into a prefix or a term has taken it into their own hands."""
        is_steered = any(map(SYNTAX.search, [self._line.prefix or "", *(self._line.terms or ())]))
        return not is_steered and needs_masking(text, self._setting.model.losses)

    def _phrases(self, reader: Reader) -> Rounds[dict[str, str]]:
        """The translation of what each pair of tags encloses, where the model cannot align."""
        pairs = all_pairs(self._masked.pairs)
        found = (phrase_of(pair, self._masked, self._spans) for pair in pairs)
        phrases = list(dict.fromkeys(filter(None, found)))
        if not phrases or self._setting.aligner.is_reliable:
            return {}
        variant = self._variant()._replace(avoids_unknown=True)
        outcomes = yield [reader.phrase(phrase, variant) for phrase in phrases]
        return {p: o.hypotheses[0].text for p, o in zip(phrases, outcomes, strict=True)}

    def _place_terms(
        self, reader: Reader, terms: list[str], tasks: list[Task], attempts: list[Attempt]
    ) -> Rounds[None]:
        """Each goes to a sentence that has it anyway, or else to the one that it costs least."""
        best, places = [attempt.hypotheses[0] for attempt in attempts], range(len(attempts))
        homes = {term: next((i for i in places if term in best[i].text), None) for term in terms}
        trials = list(product([term for term in terms if homes[term] is None], places))
        tried = yield from together(reader.attempt(self._task(i, [term])) for term, i in trials)
        costs = {
            (term, index): best[index].logprob - attempt.hypotheses[0].logprob
            for (term, index), attempt in zip(trials, tried, strict=True)
        }
        for term in {term for term, _ in trials}:
            homes[term] = min((costs[term, index], index) for index in places)[1]
        chosen = sorted({index for index in homes.values() if index is not None})
        for index in chosen:
            tasks[index] = self._task(index, [term for term in terms if homes[term] == index])
        placed = yield from together(repaired(reader, tasks[index]) for index in chosen)
        for index, attempt in zip(chosen, placed, strict=True):
            attempts[index] = attempt

    def _keep_limits(
        self, reader: Reader, terms: list[str], tasks: list[Task], attempts: list[Attempt]
    ) -> Rounds[None]:
        """The length limits and the stop texts are those of the whole line.

        The sentence in which the line ends is searched again with the room that is left, and with
        the terms of the sentences after it, which are dropped.
        """
        least, most = self._options.min_length or 0, self._options.max_length
        lengths = [[found.length for found in attempt.hypotheses] for attempt in attempts]
        # The fewest and the most tokens that the line can have before each sentence
        fewest, fullest = ([0, *accumulate(map(end, lengths))] for end in (min, max))

        def ends_line(index: int) -> bool:
            has_stopped = self._has_stopped(attempts[index].hypotheses[0])
            is_full = most is not None and fullest[index + 1] >= most
            return is_full or (has_stopped and fewest[index + 1] >= least)

        last = next(filter(ends_line, range(len(attempts))), len(attempts) - 1)
        while True:
            room, lacking = most and most - fullest[last], least - fewest[last]
            owed = [term for task in tasks[last:] for term in task.line.terms or ()]
            fits = min(lengths[last]) >= lacking and not (room and max(lengths[last]) > room)
            if fits and len(owed) == len(tasks[last].line.terms or ()):
                break
            limits = (min(lacking, room or lacking) if lacking > 1 else None), room
            task = self._task(last, owed)
            try:
                attempts[last] = yield from repaired(
                    reader, task._replace(variant=task.variant._replace(limits=limits))
                )
                break
            except InputError:  # its terms and protected pieces do not fit
                if not last:
                    raise
                last -= 1
        del attempts[last + 1 :]

    def _has_stopped(self, output: Hypothesis) -> bool:
        """A line break ends only a sentence: that is how a language model ends its answer."""
        stops = [stop for stop in self._setting.constraints.stop_texts if "\n" not in stop]
        written = self._setting.model.targets.written(output.ids) if stops else ""
        return any(stop in written for stop in stops)

    def _find_spans(self) -> Iterator[Span]:
        """The stretches that the model reads. All else is copied."""
        text, setting = self._masked.text, self._setting
        breaks = [
            found.span() for found in (BREAK if self._protects else _SEPARATORS).finditer(text)
        ]
        may_split = setting.treatment.splits or self._options.split_long
        for (_, first), (last, _) in pairwise([(0, 0), *breaks, (len(text), 0)]):
            stretch, spans = text[first:last], [trimmed(text, first, last)]
            if setting.treatment.splits or (
                may_split and (not self._protects or setting.encoder.is_too_long(stretch))
            ):
                sentences = setting.treatment.sentences(_OPENING_ITEM.sub(r"\1X", stretch))
                spans = [(first + start, first + end) for start, end in sentences]
            for span in spans:
                yield from self._pieces_of(*span) if self._protects else self._if_readable(*span)

    def _if_readable(self, start: int, end: int) -> Iterator[Span]:
        if self._setting.encoder.has_tokens(self._masked.text[start:end]):
            yield start, end

    def _pieces_of(self, start: int, end: int) -> Iterator[Span]:
        """A sentence is cut at each item for which there is no stand-in left."""
        text = self._masked.text
        start, end = sentence_proper(text, start, end)
        items = [item.span() for item in ITEM.finditer(text, start, end)]
        free = self._setting.stand_ins.free_of(text[start:end] + self._context) if items else []
        room = min(len(free), MOST_ITEMS)
        cuts = items[room :: room + 1]  # so that `room` items lie between two cuts
        for (_, first), (last, _) in pairwise([(0, start), *cuts, (end, 0)]):
            if LETTER.search(text, first, last):
                yield trimmed(text, first, last)

    def _variant(self) -> Variant:
        """The unknown token is allowed where a repair can find the letter that it stands for."""
        is_limited = len(self._spans) > 1 and (self._options.min_length or self._options.max_length)
        return Variant(
            avoids_markup=self._protects,
            avoids_unknown=self._protects
            and "unknown-output" not in self._setting.treatment.repairs,
            limits=_NO_LIMITS if is_limited else None,
        )

    def _task(self, index: int, terms: Sequence[str]) -> Task:
        line, masked, (start, end) = self._line, self._masked, self._spans[index]
        length = line.expected_length
        share = (end - start) / sum(last - first for first, last in self._spans) if length else 0
        prefix = None if index else line.prefix
        sentence = masked.text[start:end]
        part = DecodeInput(sentence, prefix, terms, length and length * share, context=line.context)
        # The placeholders around a line's one sentence help to find its matches.
        lookup = masked.restored(masked.text) if len(self._spans) == 1 else None
        # A message with placeholders is translated better with a full stop. Other labels are not.
        has_items = self._protects and bool(ITEM.search(sentence))
        return Task(part, self._variant(), with_stop=has_items, lookup=lookup)

    def _joined(
        self, reader: Reader, tasks: list[Task], parts: list[Hypothesis], phrases: dict[str, str]
    ) -> Rounds[Hypothesis]:
        stops = [index for index, part in enumerate(parts) if self._has_stopped(part)]
        parts = parts[: stops[0] + 1] if stops and not self._options.min_length else parts
        is_stopped = self._has_stopped(parts[-1])
        # A language model may write line breaks.
        texts = [on_one_line(part.text.strip()) for part in parts]
        is_aligned = self._masked.pairs and not phrases and self._setting.aligner.is_reliable
        wanted = zip(parts, tasks, strict=False) if is_aligned else ()
        attention = yield from together(reader.attention(part, task) for part, task in wanted)
        text = self._text(texts, Clues(attention, phrases), is_stopped)
        # A stop text may also lie across two sentences, or in what is copied.
        if cuts := [
            text.find(stop) for stop in self._setting.constraints.stop_texts if stop in text
        ]:
            text, is_stopped = text[: min(cuts)].rstrip(" "), True
        joined = reader.joined([task.sentence for task in tasks], parts, text)
        if len(parts) < len(self._spans) and not is_stopped:
            return replace(joined, finished=False)
        is_verbatim = joined.parts == (Part(self._line.source, joined.length),)
        return (
            replace(joined, parts=())
            if is_verbatim and text == parts[0].text and not parts[0].parts
            else joined
        )

    def _text(self, texts: Sequence[str], clues: Clues = NO_CLUES, is_stopped: bool = False) -> str:
        """The line with these texts in the places of its first sentences."""
        masked, spans = self._masked, self._spans[: len(texts)]
        if is_stopped or (len(spans) < len(self._spans) and not masked.pieces):
            masked = masked.up_to(spans[-1][1])
        else:  # sentences that the length cap has cut off still leave their protected pieces
            cut_off, spans = self._spans[len(texts) :], self._spans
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
