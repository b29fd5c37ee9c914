"""Warnings about text that was skipped, cut, left out or left untranslated."""

from collections.abc import Iterator

from beamcli.api import Decoder
from beamcli.options import STARTING_PRUNE, DecodeOptions
from beamcli.results import Result
from beamcli.text.tokenizers import LANGUAGE_TAG
from beamcli.text.words import is_copy

# Names, numbers and headings give a few copies in any text.
_MANY_SHARE, _MANY_LINES = 0.1, 5


def line_warnings(place: str, error: str | None, truncated: bool) -> list[str]:
    if error is not None:
        return [f"{place} skipped: {error}"]
    return [f"{place}: cut to the length that the model reads"] if truncated else []


class Diagnosis:
    """The warnings that `decode` prints, for any results."""

    def __init__(
        self, decoder: Decoder, options: DecodeOptions | None = None, name: str = "the input"
    ) -> None:
        self._options = options = options or DecodeOptions()
        self._name, self._unknown_id = name, decoder.unknown_id
        self._needs_tags = (
            len(decoder.language_tags) > 1 and not options.target_lang and options.input_as != "ids"
        )
        self._capped = self._with_unknown = self._searched = self._empty = self._copied = 0
        self._used_expected_length = False
        self._said: set[str] = set()

    def add(self, result: Result) -> list[str]:
        """-> the warnings about this line"""
        if result.source_length and result.error is None:
            self._searched += 1
            self._empty += not result.text
            self._copied += is_copy(result.source, result.text)
            self._used_expected_length = result.expected_length is not None
        for hypothesis in result.hypotheses:
            self._capped += not hypothesis.finished
            self._with_unknown += self._unknown_id in hypothesis.ids
        place = f"{self._name}, line {result.id + 1}"
        doubts = [doubt for doubt in self._doubts(result) if doubt not in self._said]
        self._said.update(doubts)
        warnings = line_warnings(place, result.error, result.truncated)
        return warnings + [f"{place} {doubt}" for doubt in doubts]

    def summary(self) -> list[str]:
        """The warnings about all lines so far."""
        counts = {
            "reached the length cap and may be cut short; see --max-length": self._capped,
            "had the unknown token, which the text omits; see -f pretty": self._with_unknown,
        }
        warnings = [f"{n} output{'s' * (n != 1)} {what}" for what, n in counts.items() if n]
        if self._empty + self._copied >= max(_MANY_LINES, _MANY_SHARE * self._searched):
            warnings.append(
                f"of {self._searched} outputs, {self._empty} are empty and {self._copied} mostly "
                f"copy their source; {self._remedy()}"
            )
        return warnings

    def _doubts(self, result: Result) -> Iterator[str]:
        if "\r" in result.source.strip():
            yield "holds a carriage return; only a newline ends a line"
        if "term" in result.extra:
            yield 'has the key "term", which is only copied; "terms" steers the search'
        is_tagged = LANGUAGE_TAG.match((result.prompt + result.source).strip())
        if self._needs_tags and result.source_length and not is_tagged:
            yield "names no target language, and the model has several; give --target-lang"

    def _remedy(self) -> str:
        if self._options.beam > 1 and self._options.strategy != "sample":
            if self._empty > self._copied and not self._used_expected_length:
                return "try --method bp-norm"
            if self._options.prune is None or self._options.prune > STARTING_PRUNE:
                return f"try --prune {STARTING_PRUNE}"
        return "check --prompt, and that the model reads this language"
