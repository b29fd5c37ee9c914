"""What can be seen to be wrong with an output. Repairs and warnings both go by these checks."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from beamcli.options import DecodeOptions
from beamcli.pipeline.model import TextModel
from beamcli.pipeline.term_places import late_terms
from beamcli.pipeline.treatment import Treatment
from beamcli.results import Hypothesis
from beamcli.text.copies import is_untranslated
from beamcli.text.numbers import Number, lost_numbers
from beamcli.text.sentences import sentence_spans
from beamcli.text.sources import Source
from beamcli.text.words import WORD

CODES = (
    *("unknown-source", "rewritten-source", "unknown-output"),
    *("number", "short", "omission", "misplaced-term", "hallucination", "copy", "loop", "capped"),
)
Faults = Counter[str]  # by code. Each lost number counts.
DOUBTFUL_LETTER, _MISSING_LETTER = 1, 2  # what an unknown token counts

# Shares of the length that a translation is expected to have
_SHORT, _SHORT_OF_A_SENTENCE = 0.45, 0.95
_LEAST_TOKENS = 8  # of a source that can be called short
_SURE = -1.5  # a log-probability
_AMPLE_RATIO = 1.15  # for a model that has no length ratio
_LONGEST_PERIOD = 80
_ECHO, _ECHOED_SHARE, _LEAST_ECHOES = 6, 0.4, 20  # of runs of so many tokens that came before


def in_order(codes: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(codes), key=CODES.index))


class Checks:
    def __init__(self, model: TextModel, options: DecodeOptions, treatment: Treatment) -> None:
        self._losses, self._treatment, metadata = model.losses, treatment, model.metadata
        self._unknown_id, self._ratio = metadata.unknown_id, metadata.length_ratio or 1.0
        self._tokenizer, self._excludes_source = model.tokenizer.source, options.exclude_source
        self._reads_text = options.input_as == "text" and metadata.modality == "text"
        self._targets, self._ample_ratio = model.targets, metadata.length_ratio or _AMPLE_RATIO
        self._end_id, self._is_language_model = metadata.end_id, metadata.is_language_model

    def faults(self, sentence: str, source: Source, output: Hypothesis) -> Faults:
        """In `sentence` and the output's text, protected pieces are still hidden."""
        return Counter(() if source.stored_output else self._codes(sentence, source, output))

    def lost_numbers(self, sentence: str, output: str) -> list[Number]:
        if not any(map(str.isdecimal, sentence)):  # most lines, which then need no languages
            return []
        return lost_numbers(sentence, output, self._treatment.languages)

    def _codes(self, sentence: str, source: Source, output: Hypothesis) -> Iterator[str]:
        if self._reads_text:
            yield from {f"{loss}-source" for _, loss in self._losses.find(source.text)}
        if self._unknown_id in output.ids:
            yield from ["unknown-output"] * _MISSING_LETTER
        if not output.finished:
            yield "capped"
        if not source.variant.grammar and _is_loop(source.sentence_ids, output):  # JSON repeats
            yield "loop"
        if self._excludes_source and not output.text and not self._treatment.translates_text:
            yield "short"
        # A summary or an answer is rightly short, and may rightly copy.
        if not self._treatment.translates_text:
            return
        if is_untranslated(sentence, output.text) or self._is_copied_title(sentence, output):
            yield "copy"
        if output.finished and not self._has_stopped(output):
            read = source.text if source.truncated else sentence
            yield from ["number"] * len(self.lost_numbers(read, output.text))
            yield from ["short"] * self._is_short(read, source, output)
            yield from ("misplaced-term" for _ in late_terms(source, output.ids, self._targets))

    def is_brief(self, source: Source, output: Hypothesis) -> bool:
        """Whether it may lack a clause."""
        return _LEAST_TOKENS <= source.length > output.length / self._ample_ratio

    def is_whole(self, source: Source, output: Hypothesis) -> bool:
        """Whether the model has written it, to its own end."""
        return output.finished and not (source.stored_output or self._has_stopped(output))

    def is_common(self, word: str) -> bool:
        """Whether it is one token in lower case, as few names are."""
        return len(self._tokenizer.encode(word.lower())) == 1

    def _is_copied_title(self, sentence: str, output: Hypothesis) -> bool:
        """A model is sure that "Wall Street Journal" stays as it is, and unsure of "Save As"."""
        if output.logprob > _SURE or (words := WORD.findall(sentence)) != WORD.findall(output.text):
            return False
        return len(words) > 1 and all(word.istitle() and self.is_common(word) for word in words)

    def _has_stopped(self, output: Hypothesis) -> bool:
        """At a stop text, which for a language model is its usual end."""
        return not self._is_language_model and output.ids[-1:] not in ((), (self._end_id,))

    def _is_short(self, sentence: str, source: Source, output: Hypothesis) -> bool:
        share = output.length / (self._ratio * source.length)
        if not output.text or (share < _SHORT and source.length >= _LEAST_TOKENS):
            return True
        if share >= _SHORT_OF_A_SENTENCE:
            return False
        count = len(self._treatment.sentences(sentence))
        return count > 1 and len(sentence_spans(output.text)) < count


def _is_loop(source_ids: Sequence[int], output: Hypothesis) -> bool:
    """A source may repeat itself, and its output then rightly does."""
    if _repeats(output.ids) > _repeats(source_ids) + 1:
        return True
    # One that runs to the cap may also go round in phrases that vary.
    echoes = 0 if output.finished else _echoes(output.ids) - 2 * _echoes(source_ids)
    return echoes >= max(_LEAST_ECHOES, _ECHOED_SHARE * len(output.ids))


def _repeats(ids: Sequence[int]) -> int:
    """How often in a row some run of tokens occurs. One token must do so twice as often."""
    most, repeated = 1, len(ids) - len(set(ids))
    if repeated >= 4:
        for period in range(1, min(len(ids) // 3, repeated, _LONGEST_PERIOD) + 1):
            matches = "".join("01"[a == b] for a, b in zip(ids, ids[period:], strict=False))
            most = max(most, (max(map(len, matches.split("0"))) + period) // max(period, 2))
    return most


def _echoes(ids: Sequence[int]) -> int:
    runs = [tuple(ids[at : at + _ECHO]) for at in range(len(ids) - _ECHO + 1)]
    return len(runs) - len(set(runs))
