"""One search of one sentence: from its text to a source, and from the outcome to checked texts."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, NamedTuple

from beamcli.engine.interface import Outcome
from beamcli.errors import InputError
from beamcli.options import DecodeInput, DecodeOptions
from beamcli.pipeline.aligning import Aligner
from beamcli.pipeline.checks import Checks, Faults
from beamcli.pipeline.constraints import Constraints
from beamcli.pipeline.differences import keeping_differences
from beamcli.pipeline.grounding import by_alignment, by_contrast, is_doubtful
from beamcli.pipeline.joining import joined
from beamcli.pipeline.letters import Letters
from beamcli.pipeline.model import TextModel
from beamcli.pipeline.rounds import Rounds
from beamcli.pipeline.stand_ins import Cast, StandIns
from beamcli.pipeline.treatment import Treatment
from beamcli.results import Hypothesis, Part
from beamcli.search.methods import Method
from beamcli.text.masking import ITEM, Masked, is_shouted, with_items_of
from beamcli.text.sentences import Span
from beamcli.text.sources import Source, SourceEncoder, Variant
from beamcli.text.words import is_unspaced

if TYPE_CHECKING:
    from beamcli.pipeline.memory import Memory
    from beamcli.text.alignment import Attention

_LOOSE_MARK = re.compile(r" (?=[.,](?:\s|$))")  # as a model learns after the links of web pages


@dataclass(frozen=True)
class Setting:
    """What all lines with one prompt share."""

    model: TextModel
    options: DecodeOptions
    constraints: Constraints
    stand_ins: StandIns
    encoder: SourceEncoder
    treatment: Treatment
    checks: Checks
    aligner: Aligner
    letters: Letters
    method: Method

    def attention(self, output: Hypothesis, source: str) -> Rounds[list["Attention"]]:
        """For each sentence that the model read."""
        ids, parts = iter(output.ids), output.parts or [Part(source, output.length)]
        readings = [
            (self.encoder.encode(text, 0, even_if_blank=True), list(islice(ids, length)))
            for text, length in parts
            if length
        ]
        return (yield from self.aligner.attention(readings, self.options)) if readings else []


class Task(NamedTuple):
    line: DecodeInput  # one sentence, with its pieces hidden, and its share of the steering
    variant: Variant = Variant()
    with_stop: bool = False  # it is read with a full stop, if it has no final mark
    lookup: str | None = None  # what finds its near matches, if that is more than the sentence
    without_stop: bool = False  # its full stop is not read, but is put back
    in_lower_case: bool = False  # it is read without the capitals of a title
    label: str = ""  # it is read and written after this, which is then taken off
    avoided: tuple[int, ...] = ()  # tokens
    start: tuple[int, ...] = ()  # the output's first tokens
    guards: tuple[tuple[int, int], ...] = ()  # see `Guards` in search/rules.py
    protected: tuple[Span, ...] = ()  # more of the sentence that gets stand-ins
    is_spare: bool = False  # the sentence has an output already

    @property
    def sentence(self) -> str:
        return self.line.source


class Attempt(NamedTuple):
    hypotheses: tuple[Hypothesis, ...]
    searches: list[tuple[Source, Outcome]]
    faults: Faults  # of the first hypothesis
    repairs: frozenset[str] = frozenset()
    task: Task | None = None  # if it is one search


def by_rank(attempts: Sequence[Attempt]) -> list[list[Hypothesis]]:
    """The parts of each output of a whole. A part with a shorter list repeats its last output."""
    lists = [attempt.hypotheses for attempt in attempts]
    ranks = range(max(map(len, lists)))
    return [[pool[min(rank, len(pool) - 1)] for pool in lists] for rank in ranks]


def merged(attempts: Sequence[Attempt], outputs: Iterable[Hypothesis]) -> Attempt:
    """The attempt at a whole, from those at its parts."""
    return Attempt(
        tuple(outputs),
        [search for attempt in attempts for search in attempt.searches],
        sum((attempt.faults for attempt in attempts), Faults()),
        frozenset(chain.from_iterable(attempt.repairs for attempt in attempts)),
    )


class Reader:
    """The searches of one line. With `masked`, its protected pieces get stand-ins."""

    def __init__(
        self,
        setting: Setting,
        line: DecodeInput,
        memory: "Memory | None",
        masked: Masked | None = None,
        tag: str = "",  # of the target language, which each sentence needs
        known: Mapping[str, Source] | None = None,  # texts that are encoded already
    ) -> None:
        self.setting, self._memory, self._protects = setting, memory, masked is not None
        self.masked = masked or Masked(line.source)
        self._given = sorted(filter(None, [line.prefix, *(line.terms or ())]), key=len)[::-1]
        self._context = " ".join(self._given)  # which no stand-in may be a part of
        self._tag, self._known = tag, known or {}

    def encode(self, text: str) -> Source:
        if text in self._known:
            return self._known[text]
        return self.setting.encoder.encode(self._tag + text, 0, even_if_blank=True)

    def stored(self, task: Task) -> Source | None:
        """The sentence with the memory's exact match forced on it, if one can be used."""
        text, memory = self._restored(task.sentence), self._memory
        if not (memory and memory.has(text)) or self.setting.encoder.is_too_long(text):
            return None
        source = replace(self.encode(text), variant=Variant(limits=task.variant.limits))
        source = self.setting.constraints.add_to(source, replace(task.line, source=text))
        return memory.exact(source, text, task.line.context)

    def attempt(self, task: Task) -> Rounds[Attempt]:
        """Raises an InputError if the model cannot take the task."""
        cast = self._cast(task)
        source = self.stored(task) or self._source(task, cast)
        if source.neighbours and self._memory and self._memory.is_checked:
            texts = self.setting.model.targets.added_texts
            outcome = yield from keeping_differences(
                source, partial(self.setting.encoder.encode, number=0), texts
            )
        else:
            (outcome,) = yield [source]
        outputs = tuple(self._written(task, cast, source, found) for found in outcome.hypotheses)
        faults = (yield from self._faults(task, source, outputs[0])) if outputs else Faults()
        return Attempt(outputs, [(source, outcome)], faults, task=task._replace(is_spare=False))

    def attention(self, output: Hypothesis, task: Task) -> Rounds[list["Attention"]]:
        return self.setting.attention(output, self._tag + task.sentence)

    def phrase(self, text: str, variant: Variant) -> Source:
        """For a few words that are translated only to be found in their sentence's output."""
        cast = self._cast(Task(DecodeInput(text)))
        return replace(self.encode(cast.sentence), variant=variant)

    def joined(
        self, sentences: Sequence[str], parts: Sequence[Hypothesis], text: str
    ) -> Hypothesis:
        pairs = zip(sentences, parts, strict=False)
        read = (found.parts or (Part(self._tag + text, found.length),) for text, found in pairs)
        whole = joined(parts, self.setting.method)
        return replace(whole, text=text, parts=tuple(chain.from_iterable(read)))

    def _faults(self, task: Task, source: Source, output: Hypothesis) -> Rounds[Faults]:
        setting, codes = self.setting, list[str]()
        faults = setting.checks.faults(task.sentence, source, output)
        is_explained = faults["loop"] or faults["copy"] or not output.text
        if is_explained or not (
            setting.treatment.grounds and setting.checks.is_whole(source, output)
        ):
            return faults
        may_invent = task.is_spare or is_doubtful(source, output)
        if (may_invent or setting.checks.is_brief(source, output)) and setting.aligner.is_reliable:
            codes = yield from by_alignment(setting.aligner, setting.options, source, output)
        elif may_invent:
            codes = yield from by_contrast(setting.encoder, source, output)
        return faults + Faults(set(codes) - ({"omission"} if faults["short"] else set()))

    def _cast(self, task: Task) -> Cast:
        sentence, cast = task.sentence, Cast("", [], [], [])
        if task.protected and not self._protects and ITEM.search(sentence):
            raise InputError("has private characters, which protection needs for itself")
        for start, end in reversed(task.protected):
            sentence = sentence[:start] + self.masked.hidden(sentence[start:end]) + sentence[end:]
        if self._protects or task.protected:
            cast = self.setting.stand_ins.cast(sentence, self.masked, self._context + task.label)
        if task.without_stop:
            sentence = sentence.rstrip().removesuffix(".")
        if self._is_shouted(task) or task.in_lower_case:
            sentence = _in_ordinary_case(sentence)
        if self._protects:
            sentence = self.setting.model.losses.with_plain_typography(sentence)
        sentence = f"{task.label} {sentence}" if task.label else sentence
        return cast._replace(sentence=_with_stop(sentence) if task.with_stop else sentence)

    def _source(self, task: Task, cast: Cast) -> Source:
        add_to, memory = self.setting.constraints.add_to, self._memory
        line = replace(task.line, source=cast.sentence, prefix=task.label or task.line.prefix)
        source = replace(self.encode(cast.text()), variant=task.variant, is_spare=task.is_spare)
        source = add_to(cast.required_of(source, task.avoided), line)
        if task.start or task.guards:
            guards = source.guards + task.guards
            source = replace(source, prefix=task.start or source.prefix, guards=guards)
        if memory is None:
            return source
        text = source.text if source.truncated else task.lookup or self._restored(task.sentence)
        as_written = partial(self._with_stand_ins, task, cast)
        return memory.guided(source, text, line.context, self.encode, as_written)

    def _restored(self, text: str) -> str:
        return self.masked.restored(text) if self._protects else text

    def _with_stand_ins(self, task: Task, cast: Cast, stored: str) -> str:
        """A text of the memory, as the model would read or write it for this sentence."""
        if cast.items:
            stored = with_items_of(stored, cast.items, self.masked)
        if self._protects:
            stored = self.setting.model.losses.with_plain_typography(stored)
        if task.with_stop and stored.strip():
            stored = _with_stop(stored)
        return cast._replace(sentence=stored).text()

    def _written(self, task: Task, cast: Cast, source: Source, output: Hypothesis) -> Hypothesis:
        """The pieces that the task's sentence hides are still hidden in its text."""
        text = output.text
        if source.stored_output:
            is_verbatim = text == self.setting.model.targets.text(output.ids)
            is_verbatim &= source.text == task.sentence.strip()
        else:
            if self._protects or task.protected:
                text = self.setting.stand_ins.swapped_back(output, cast).strip()
                added = (item for item in cast.items if item not in task.sentence)
                text = text.translate({ord(item): self.masked.restored(item) for item in added})
            text = text.removeprefix(task.label).lstrip() if task.label else text
            if self._protects and not _LOOSE_MARK.search(task.sentence):
                text = _LOOSE_MARK.sub("", text)
            if self._protects or task.with_stop:
                text = self._ending_like(text, task.sentence.rstrip())
            if task.without_stop and text.strip():
                text = _with_stop(text)
            text = self._in_capitals(text) if self._is_shouted(task) else text
            is_verbatim = text == output.text and cast.text() == task.sentence
        parts = () if is_verbatim else (Part(source.text, output.length),)
        return replace(output, text=text, parts=parts)

    def _is_shouted(self, task: Task) -> bool:
        return self._protects and (self.masked.text.isupper() or is_shouted(task.sentence))

    def _in_capitals(self, output: str) -> str:
        """But for the prefix and the terms, which stay as they were given."""
        parts = re.split(f"({'|'.join(map(re.escape, self._given)) or '(?!)'})", output)
        return "".join(part if index % 2 else part.upper() for index, part in enumerate(parts))

    def _ending_like(self, output: str, source: str) -> str:
        """Without a full stop that the source lacks, as a heading or a label does."""
        is_open = not unicodedata.category(source[-1]).startswith("P")
        is_added = output.endswith((".", ":", "\u3002")) and not output.endswith(tuple(self._given))
        return output[:-1] if is_open and is_added else output


def _with_stop(text: str) -> str:
    last = (text := text.rstrip())[-1]
    return text + "." * bool((last.isalnum() or ITEM.match(last)) and not is_unspaced(last))


def _in_ordinary_case(sentence: str) -> str:
    lower = re.sub(r"\bi\b", "I", sentence.lower())
    return re.sub(r"(^|[.!?]\s)\W*\w", lambda start: start[0].upper(), lower)
