"""Warnings about text that was skipped, cut, left out or left untranslated."""

from collections.abc import Iterator

from beamcli.api import Decoder
from beamcli.cli.reporting import log
from beamcli.io.pairs import Request
from beamcli.options import STARTING_PRUNE, DecodeOptions
from beamcli.results import Result
from beamcli.text.tokenizers import LANGUAGE_TAG
from beamcli.text.words import is_copy

# Names, numbers and headings give a few copies in any text.
_MANY_SHARE, _MANY_LINES = 0.1, 5


def warn_of_line(place: str, error: str | None, truncated: bool) -> None:
    if error is not None:
        log.warning("%s skipped: %s", place, error)
    elif truncated:
        log.warning("%s: cut to the length that the model reads", place)


class Notices:
    def __init__(self, input_name: str, decoder: Decoder, options: DecodeOptions) -> None:
        self._input_name, self._unknown_id = input_name, decoder.unknown_id
        self._needs_tags = (
            len(decoder.language_tags) > 1 and not options.target_lang and options.input_as != "ids"
        )
        self._options = options
        self._capped = self._with_unknown = self._searched = self._empty = self._copied = 0
        self._used_expected_length = False
        self._said: set[str] = set()

    def note(self, results: list[Result]) -> None:
        for result in results:
            place = f"{self._input_name}, line {result.id + 1}"
            warn_of_line(place, result.error, result.truncated)
            for doubt in self._doubts(result):
                if doubt not in self._said:
                    self._said.add(doubt)
                    log.warning("%s %s", place, doubt)
            if result.source_length and result.error is None:
                self._searched += 1
                self._empty += not result.text
                self._copied += is_copy(result.source, result.text)
                self._used_expected_length = result.expected_length is not None
            for hypothesis in result.hypotheses:
                self._capped += not hypothesis.finished
                self._with_unknown += self._unknown_id in hypothesis.ids

    def summarise(self) -> None:
        for count, what in (
            (self._capped, "reached the length cap and may be cut short; see --max-length"),
            (self._with_unknown, "had the unknown token, which the text omits; see -f pretty"),
        ):
            if count:
                log.warning("%d %s %s", count, "output" if count == 1 else "outputs", what)
        if self._empty + self._copied >= max(_MANY_LINES, _MANY_SHARE * self._searched):
            log.warning(
                "of %d outputs, %d are empty and %d mostly copy their source; %s",
                *(self._searched, self._empty, self._copied, self._remedy()),
            )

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


class ScoreNotices:
    def __init__(self, input_name: str, unknown_id: int | None) -> None:
        self._input_name, self._unknown_id = input_name, unknown_id
        self._with_unknown = 0

    def note(self, scored: list[tuple[Request, Result]]) -> None:
        for request, result in scored:
            newly_cut = result.truncated and not request.truncated
            warn_of_line(f"{self._input_name}, line {request.line}", result.error, newly_cut)
            self._with_unknown += sum(self._unknown_id in one.ids for one in result.hypotheses)

    def summarise(self) -> None:
        if self._with_unknown:
            log.warning(
                "%d of the targets had text that the vocabulary cannot spell, "
                "which was scored as the unknown token",
                self._with_unknown,
            )
