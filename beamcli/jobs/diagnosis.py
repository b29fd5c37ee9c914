"""Warnings about text that was skipped, cut, left out or left untranslated."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from beamcli.api import Decoder
from beamcli.declaration import flag_name, flags_of
from beamcli.options import STARTING_PRUNE, STRUCTURES, DecodeOptions
from beamcli.pipeline.treatment import Treatment
from beamcli.results import Result
from beamcli.text.copies import is_copy, is_same
from beamcli.text.tidying import printable
from beamcli.text.tokenizers import LANGUAGE_TAG

# Names, numbers and headings give a few copies in any text.
_MANY_SHARE, _MANY_LINES = 0.1, 5
_NAMED_LINES = 3
_OPTIONS = flags_of(DecodeOptions).keys()
# By code, the worst last: what is counted, and what happened to it
_NOTES = {
    "capped": ("output", "reached the length cap and may be cut short"),
    "unknown-output": ("output", "had the unknown token, which the text omits"),
    "loop": ("output", "got caught in a loop"),
    "copy": ("output", "came out as a copy of the source"),
    "rewritten-source": ("source", "had text that the tokenizer rewrites, as it does m² to m2"),
    "unknown-source": ("source", "had text that is not in the model's vocabulary"),
    "misplaced-term": ("output", "had a term after the end of its sentence"),
    "omission": ("output", "seemed to leave out a clause of the source"),
    "hallucination": ("output", "seemed to have nothing to do with the source"),
    "number": ("output", "lost or changed a number"),
    "short": ("output", "came out far too short, and may lack sentences"),
}
_SPEECH_NOTES = _NOTES | {
    "omission": ("output", "seemed to leave out some of the speech"),
    "hallucination": ("output", "seemed to have words that nobody said"),
}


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
        model = decoder.pipeline.model
        self._treatment = Treatment(model, options)
        self._prompts, prompt = model.metadata.prompts, model.prompt(options)
        # A paraphrase or a summary rightly shares most of its words with its source.
        is_known = bool(prompt or model.metadata.conversion or model.metadata.revision)
        self._rewrites = is_known and not self._treatment.translates
        self._needs_tags = (
            len(decoder.language_tags) > 1 and not options.target_lang and options.input_as != "ids"
        )
        self._is_speech = model.metadata.modality == "audio"
        self._counts, self._places = Counter[str](), defaultdict[str, list[str]](list)
        self._searched = self._empty = self._copied = 0
        self._used_expected_length = self._has_capitals = False
        self._said: set[str] = set()

    def add(self, result: Result) -> list[str]:
        """-> the warnings about this line"""
        if result.source_length and result.error is None:
            self._searched += 1
            self._empty += not result.text
            is_equal = is_same(result.source.casefold(), result.text.casefold())
            if self._treatment.translates_text:
                self._copied += "copy" in result.warnings
            else:
                self._copied += is_equal if self._rewrites else is_copy(result.source, result.text)
            self._used_expected_length = result.expected_length is not None
        codes = list(result.warnings)
        for other in result.hypotheses[1:]:  # these two count for every output of a list
            codes += ["capped"] * (not other.finished)
            codes += ["unknown-output"] * (self._unknown_id in other.ids and not result.repairs)
        self._counts.update(codes)
        if {"loop", "copy"} & set(codes) and result.source.isupper():
            self._has_capitals = not self._treatment.protects
        named = printable(result.source.strip()) if self._is_speech else str(result.id + 1)
        for code in dict.fromkeys(codes):
            if len(self._places[code]) <= _NAMED_LINES and named not in self._places[code]:
                self._places[code].append(named)
        place = f"{self._name}, line {result.id + 1}"
        doubts = [doubt for doubt in self._doubts(result) if doubt not in self._said]
        self._said.update(doubts)
        warnings = line_warnings(place, result.error, result.truncated)
        if result.segments == () and not result.text and result.error is None:
            warnings.append(f"no speech was found in {result.source.strip()}")
        return warnings + [f"{place} {doubt}" for doubt in doubts]

    def summary(self) -> list[str]:
        """The warnings about all lines so far."""
        is_many = self._empty + self._copied >= max(_MANY_LINES, _MANY_SHARE * self._searched)
        codes = [code for code in _NOTES if self._counts[code] and not (is_many and code == "copy")]
        warnings = list(map(self._note, codes))
        if is_many:
            warnings.append(
                f"of {self._searched} outputs, {self._empty} are empty and {self._copied} mostly "
                f"copy their source; {self._remedy()}"
            )
        return warnings

    def _note(self, code: str) -> str:
        noun, what = (_SPEECH_NOTES if self._is_speech else _NOTES)[code]
        count, places = self._counts[code], self._places[code]
        where = ", ".join(places[:_NAMED_LINES]) + " and more" * (len(places) > _NAMED_LINES)
        if not self._is_speech:  # a recording goes by its name
            where = f"{self._name}, line{'s' * (len(places) > 1)} {where}"
        return f"{count} {noun}{'s' * (count > 1)} {what} ({where}); {self._advice(code)}"

    def _advice(self, code: str) -> str:
        treatment = self._treatment
        if code == "capped":
            return "see --max-length"
        if code in treatment.repairs and (code != "short" or treatment.splits):
            return "searching again did not help, so check the text"
        if code == "short":
            return "try --split-sentences" if not treatment.splits else self._remedy()
        if code in ("loop", "copy"):
            cure = "try --no-repeat-ngram 3" if code == "loop" else self._remedy()
            return f"{cure}, or --protect for text in capitals" if self._has_capitals else cure
        may_help = not (treatment.protects or self._is_speech or code == "number")
        return "try --protect" if may_help else "check the text"

    def _doubts(self, result: Result) -> Iterator[str]:
        if "\r" in result.source.strip():
            yield "holds a carriage return; only a newline ends a line"
        for key in result.extra if "hypotheses" not in result.extra else ():
            if key in STRUCTURES:  # they are both read and copied
                continue
            name = str(key).replace("-", "_")
            if key == "term":
                yield 'has the key "term", which is only copied; "terms" steers the search'
            elif name in _OPTIONS and not (key == "prompt" and result.extra[key] == result.prompt):
                advice = f"{flag_name(name)} sets it for all lines"
                yield f'has the key "{key}", which is only copied; {advice}'
        if (
            self._prompts
            and result.source_length
            and not (result.prompt or self._options.template)
            and ":" not in result.source
        ):
            prompts = ", ".join(f'"{prompt}"' for prompt in self._prompts)
            yield f"has no prompt; give --target-lang or --prompt. This model lists {prompts}"
        is_tagged = LANGUAGE_TAG.match((result.prompt + result.source).strip())
        if self._needs_tags and result.source_length and not is_tagged:
            yield "names no target language, and the model has several; give --target-lang"

    def _remedy(self) -> str:
        if self._rewrites and self._copied >= self._empty:
            return "try another --prompt, or get other wordings with --strategy diverse -n 5"
        if self._options.beam > 1 and self._options.strategy != "sample":
            if self._empty > self._copied and not self._used_expected_length:
                return "try --method bp-norm"
            if self._options.prune is None or self._options.prune > STARTING_PRUNE:
                return f"try --prune {STARTING_PRUNE}"
        return "check --prompt, and that the model reads this language"
