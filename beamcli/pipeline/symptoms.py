"""Signs that an output has lost something, which become its record's warnings."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from beamcli.options import DecodeOptions
from beamcli.pipeline.model import TextModel
from beamcli.results import Hypothesis
from beamcli.text.sentences import sentence_spans
from beamcli.text.sources import Source

CODES = ("unknown-source", "rewritten-source", "unknown-output", "short", "copy", "loop", "capped")
# Shares of the length that a translation is expected to have
_SHORT, _SHORT_OF_A_SENTENCE = 0.45, 0.95
_LEAST_TOKENS, _LEAST_WORDS = 8, 4  # of a source that can be called short, and a copy
_COPIED_SHARE = 0.8
_LONGEST_PERIOD = 12


class Symptoms:
    def __init__(self, model: TextModel, options: DecodeOptions) -> None:
        self._losses, metadata = model.losses, model.metadata
        self._unknown_id, self._reads_text = (
            metadata.unknown_id,
            options.input_as == "text" and metadata.modality == "text",
        )
        self._ratio = metadata.length_ratio or 1.0
        # A summary or an answer is rightly short, and may rightly copy.
        self._translates = model.translates(options)
        self._translates &= self._reads_text and options.output_as == "text"

    def of(self, parts: Iterable[tuple[Source, Hypothesis]]) -> tuple[str, ...]:
        """Each sentence of a line, with its best output."""
        found = {code for part in parts if not part[0].stored_output for code in self._codes(*part)}
        return tuple(code for code in CODES if code in found)

    def _codes(self, source: Source, output: Hypothesis) -> Iterator[str]:
        if self._reads_text:
            yield from (f"{loss}-source" for _, loss in self._losses.find(source.text))
        if self._unknown_id in output.ids:
            yield "unknown-output"
        if not output.finished:
            yield "capped"
        if _repeats(output.ids) > _repeats(source.sentence_ids) + 1:
            yield "loop"
        if self._translates and output.finished and self._is_short(source, output):
            yield "short"
        if self._translates and _is_copy(source.text, output.text):
            yield "copy"

    def _is_short(self, source: Source, output: Hypothesis) -> bool:
        share = output.length / (self._ratio * source.length)
        if not output.text or (share < _SHORT and source.length >= _LEAST_TOKENS):
            return True
        if share >= _SHORT_OF_A_SENTENCE:
            return False
        return len(sentence_spans(output.text)) < len(sentence_spans(source.text))


def _is_copy(source: str, output: str) -> bool:
    """Names are rightly copied, so most words must be, and not only capitalised ones."""
    source_words, words = (re.findall(r"[^\W\d_]+", text) for text in (source, output))
    copied = list((Counter(words) & Counter(source_words)).elements())
    is_names = all(word.istitle() for word in copied)
    return len(words) >= _LEAST_WORDS and len(copied) >= _COPIED_SHARE * len(words) and not is_names


def _repeats(ids: Sequence[int]) -> int:
    """How often in a row some run of tokens occurs. One token must do so twice as often."""
    most = 1
    if len(ids) - len(set(ids)) >= 4:
        for period in range(1, min(len(ids) // 3, _LONGEST_PERIOD) + 1):
            matches = "".join("01"[a == b] for a, b in zip(ids, ids[period:], strict=False))
            most = max(most, (max(map(len, matches.split("0"))) + period) // max(period, 2))
    return most
