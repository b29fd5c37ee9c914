"""A line that is decoded in parts: its sentences, without what is protected, and joined again."""

import re
import unicodedata
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, pairwise, product
from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple

from beamcli.engine.interface import Outcome
from beamcli.options import DecodeInput, DecodeOptions
from beamcli.pipeline.constraints import Constraints
from beamcli.pipeline.model import TextModel
from beamcli.pipeline.stand_ins import MOST_ITEMS, Cast, StandIns
from beamcli.results import EMPTY_HYPOTHESIS, Hypothesis
from beamcli.text.languages import two_letters
from beamcli.text.masking import BREAK, ITEM, LETTER, Masked, mask
from beamcli.text.projection import Projection, all_pairs, phrase_of
from beamcli.text.sentences import Span, sentence_spans, trimmed
from beamcli.text.sources import Source, SourceEncoder
from beamcli.text.targets import on_one_line
from beamcli.text.tokenizers import LANGUAGE_TAG
from beamcli.text.words import is_unspaced

if TYPE_CHECKING:
    from beamcli.pipeline.memory import Memory

# In "%s: cannot open the file: %m" the two ends are no part of the sentence.
_LABEL, _DETAIL = re.compile(rf"(?:{ITEM.pattern}:\s+)+"), re.compile(rf":\s*{ITEM.pattern}\.?\Z")
_SEPARATORS = re.compile("[\t\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")


class Decoded(NamedTuple):
    hypotheses: tuple[Hypothesis, ...]
    parts: list[tuple[Source, Outcome]]


# It yields sources, and is sent their outcomes, as often as it needs.
Rounds = Generator[list[Source], list[Outcome], Decoded]


class Passages:
    def __init__(self, model: TextModel, options: DecodeOptions, constraints: Constraints) -> None:
        self.options, self.constraints = options, constraints
        self.losses, self._has_tags = model.losses, bool(model.tags)
        self._patterns = list(map(re.compile, options.protect_pattern or ()))
        self.stand_ins = (
            StandIns(model, self.losses, constraints.is_banned) if options.protects else None
        )
        self.language = options.split_lang or options.source_lang or model.metadata.source_lang

    def decode(
        self, line: DecodeInput, number: int, encoder: SourceEncoder, memory: "Memory | None"
    ) -> Rounds:
        text, tag = line.source, ""
        if self._has_tags and (found := LANGUAGE_TAG.match(text.lstrip())):
            text, tag = text.lstrip()[found.end() :].lstrip(), f"{found[0]} "
        if self.stand_ins:
            masked = mask(text, self._patterns, self.losses)
        else:  # --split-long alone keeps no spacing
            masked = Masked(text if self.options.split_sentences else " ".join(text.split()))
        return _Passage(self, encoder, line, number, tag, masked, memory).rounds()


class _Passage:
    def __init__(
        self,
        shared: Passages,
        encoder: SourceEncoder,
        line: DecodeInput,
        number: int,
        tag: str,
        masked: Masked,
        memory: "Memory | None",
    ) -> None:
        self._memory = memory
        self._shared, self._line, self._number, self._tag = shared, line, number, tag
        self._masked, self._stand_ins, self._encoder = masked, shared.stand_ins, encoder
        self._is_shouted = bool(self._stand_ins) and masked.text.isupper()
        self._context = " ".join([line.prefix or "", *(line.terms or ())])
        self._spans = list(self._find_spans())
        self._casts = [self._cast(masked.text[start:end]) for start, end in self._spans]

    def rounds(self) -> Rounds:
        if not self._spans:
            unchanged = replace(EMPTY_HYPOTHESIS, text=self._joined([], [], {}))
            return Decoded((unchanged,), [])
        terms, count = list(self._line.terms or ()), len(self._spans)
        sources = [self._source(index, terms if count == 1 else []) for index in range(count)]
        found = (
            phrase_of(pair, self._masked, self._spans) for pair in all_pairs(self._masked.pairs)
        )
        phrases = list(dict.fromkeys(filter(None, found)))
        outcomes = yield sources + [self._encoded(self._cast(phrase)) for phrase in phrases]
        translations = {
            p: o.hypotheses[0].text for p, o in zip(phrases, outcomes[count:], strict=True)
        }
        parts = list(zip(sources, outcomes, strict=False))
        if terms and count > 1:
            yield from self._place_terms(terms, parts)

        lists, options = [outcome.hypotheses for _, outcome in parts], self._shared.options
        # A sentence with a shorter list repeats its last output.
        size = (max if options.split_sentences or options.protects else min)(map(len, lists))
        ranks = ([pool[min(rank, len(pool) - 1)] for pool in lists] for rank in range(size))
        read = [source for source, _ in parts]
        joined = (_summed(outputs, self._joined(read, outputs, translations)) for outputs in ranks)
        return Decoded(tuple(joined), parts)

    def _place_terms(
        self, terms: list[str], parts: list[tuple[Source, Outcome]]
    ) -> Generator[list[Source], list[Outcome], None]:
        """Each goes to a sentence that has it anyway, or else to the one that it costs least."""
        best, places = [outcome.hypotheses[0] for _, outcome in parts], range(len(parts))
        homes = {term: next((i for i in places if term in best[i].text), None) for term in terms}
        if trials := list(product([term for term in terms if homes[term] is None], places)):
            outcomes = yield [self._source(index, [term]) for term, index in trials]
            costs = {
                (term, index): best[index].logprob - outcome.hypotheses[0].logprob
                for (term, index), outcome in zip(trials, outcomes, strict=True)
            }
            for term in {term for term, _ in trials}:
                homes[term] = min((costs[term, index], index) for index in places)[1]
        chosen = sorted({index for index in homes.values() if index is not None})
        sources = [self._source(i, [term for term in terms if homes[term] == i]) for i in chosen]
        outcomes = yield sources
        for index, part in zip(chosen, zip(sources, outcomes, strict=True), strict=True):
            parts[index] = part

    def _find_spans(self) -> Iterator[Span]:
        """The stretches that the model reads. All else is copied."""
        text, options = self._masked.text, self._shared.options
        breaks = [
            found.span() for found in (BREAK if self._stand_ins else _SEPARATORS).finditer(text)
        ]
        for (_, first), (last, _) in pairwise([(0, 0), *breaks, (len(text), 0)]):
            stretch, spans = text[first:last], [trimmed(text, first, last)]
            is_too_long = options.split_long and self._encoder.is_too_long(stretch)
            if options.split_sentences or is_too_long or not self._stand_ins:
                sentences = sentence_spans(stretch, two_letters(self._shared.language))
                spans = [(first + start, first + end) for start, end in sentences]
            for span in spans:
                yield from self._pieces_of(*span) if self._stand_ins else self._if_readable(*span)

    def _if_readable(self, start: int, end: int) -> Iterator[Span]:
        if self._encoder.has_tokens(self._masked.text[start:end]):
            yield start, end

    def _pieces_of(self, start: int, end: int) -> Iterator[Span]:
        """A sentence is cut at each item for which there is no stand-in left."""
        assert self._stand_ins is not None
        text = self._masked.text
        start = label.end() if (label := _LABEL.match(text, start, end)) else start
        end = detail.start() if (detail := _DETAIL.search(text, start, end)) else end
        items = [item.span() for item in ITEM.finditer(text, start, end)]
        free = self._stand_ins.free_of(text[start:end] + self._context) if items else []
        room = min(len(free), MOST_ITEMS)
        cuts = items[room :: room + 1]  # so that `room` items lie between two cuts
        for (_, first), (last, _) in pairwise([(0, start), *cuts, (end, 0)]):
            if LETTER.search(text, first, last):
                yield trimmed(text, first, last)

    def _cast(self, sentence: str) -> Cast:
        if not self._stand_ins:
            return Cast(sentence, [], [], [])
        cast = self._stand_ins.cast(sentence, self._masked, self._context)
        readable = _in_ordinary_case(sentence) if self._is_shouted else sentence
        return cast._replace(sentence=self._shared.losses.with_plain_typography(readable))

    def _encoded(self, cast: Cast, is_sentence: bool = False) -> Source:
        text = cast.text() if cast.items else cast.sentence
        if is_sentence and self._stand_ins and text[-1].isalnum() and not is_unspaced(text[-1]):
            text += "."  # models translate a label better as a sentence; see `_ending_like`
        return self._with_tag(text)

    def _source(self, index: int, terms: Sequence[str]) -> Source:
        cast, (start, end) = self._casts[index], self._spans[index]
        length = self._line.expected_length
        share = (end - start) / sum(last - first for first, last in self._spans) if length else 0
        prefix = None if index else self._line.prefix
        part = DecodeInput(cast.sentence, prefix, terms, length and length * share)
        add_to, memory = self._shared.constraints.add_to, self._memory
        source = add_to(cast.required_of(self._encoded(cast, is_sentence=True)), part)
        if memory is None:
            return source
        text, is_alone = self._masked.restored(self._masked.text[start:end]), len(self._spans) == 1
        if memory.has(text) and not self._encoder.is_too_long(text):
            plain = add_to(self._with_tag(text), part)
            if forced := memory.exact(plain, text):
                return forced
        # The placeholders around a line's one sentence help to find its matches.
        text = self._masked.restored(self._masked.text) if is_alone else text
        return memory.guided(source, text, self._with_tag, partial(self._with_stand_ins, cast))

    def _with_tag(self, text: str) -> Source:
        return self._encoder.encode(self._tag + text, self._number, even_if_blank=True)

    def _with_stand_ins(self, cast: Cast, translation: str) -> str:
        if not self._stand_ins:
            return translation
        translation = BREAK.sub(" ", ITEM.sub(" ", translation))
        for item in cast.items:
            translation = translation.replace(self._masked.restored(item), item, 1)
        return cast._replace(sentence=self._shared.losses.with_plain_typography(translation)).text()

    def _text_of(self, source: Source, output: Hypothesis, cast: Cast) -> str:
        if source.stored_output or not self._stand_ins:
            return on_one_line(output.text.strip())  # a language model may write line breaks
        text = on_one_line(self._stand_ins.swapped_back(output, cast).strip())
        text = self._ending_like(text, cast.sentence)
        return self._in_capitals(text) if self._is_shouted else text

    def _joined(
        self, sources: Sequence[Source], outputs: Sequence[Hypothesis], phrases: dict[str, str]
    ) -> str:
        masked, pieces, size, taken = self._masked, list[str](), 0, 0
        translated: list[Span] = []
        texts = map(self._text_of, sources, outputs, self._casts)
        for (start, end), text in zip(self._spans, texts, strict=True):
            gap = masked.text[taken:start]
            if translated and (not gap or (gap == " " and not masked.pairs)):
                gap = _space_between(pieces[-1], text)
            translated.append((size + len(gap), size := size + len(gap) + len(text)))
            pieces += [gap, text]
            taken = end
        joined = "".join(pieces) + masked.text[taken:]
        if masked.pairs:
            spans = (self._spans, translated) if translated else ([(0, 0)], [(0, 0)])
            joined = Projection(masked, joined, *spans, phrases).tagged()
        return masked.restored(joined)

    def _in_capitals(self, output: str) -> str:
        """But for the prefix and the terms, which stay as they were given."""
        given = sorted(filter(None, [self._line.prefix, *(self._line.terms or ())]), key=len)
        parts = re.split(f"({'|'.join(map(re.escape, given[::-1])) or '(?!)'})", output)
        return "".join(part if index % 2 else part.upper() for index, part in enumerate(parts))

    def _ending_like(self, output: str, source: str) -> str:
        """Without a full stop that the source lacks, as a heading or a label does."""
        is_open = not unicodedata.category(source[-1]).startswith("P")
        is_required = output.endswith((self._line.prefix or "\n", *(self._line.terms or ())))
        is_added = is_open and not is_required and output.endswith((".", ":", "\u3002"))
        return output[:-1] if is_added else output


def _space_between(before: str, after: str) -> str:
    is_wide = before and unicodedata.east_asian_width(before[-1]) in ("W", "F")
    return "" if is_wide or not before or not after else " "


def _in_ordinary_case(sentence: str) -> str:
    lower = re.sub(r"\bi\b", "I", sentence.lower())
    return re.sub(r"(^|[.!?]\s)\W*\w", lambda start: start[0].upper(), lower)


def _summed(parts: Sequence[Hypothesis], text: str) -> Hypothesis:
    return Hypothesis(
        text=text,
        score=fmean(part.score for part in parts),
        logprob=sum(part.logprob for part in parts),
        length=sum(part.length for part in parts),
        finished=all(part.finished for part in parts),
        ids=tuple(chain.from_iterable(part.ids for part in parts)),
        token_logprobs=tuple(chain.from_iterable(part.token_logprobs for part in parts)),
        group=parts[0].group,
    )
