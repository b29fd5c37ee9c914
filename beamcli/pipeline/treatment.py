"""Whether a run is a translation, and so what is done to its lines besides the search."""

import re
from dataclasses import dataclass
from functools import cached_property

from beamcli.errors import UsageError
from beamcli.options import DecodeOptions
from beamcli.pipeline.model import TextModel
from beamcli.pipeline.structures import is_structured
from beamcli.text.languages import Languages, languages_in, short_code
from beamcli.text.sentences import MAY_END_INSIDE, Span, sentence_spans, trimmed

# "Translate", but not "Summarise this translation", and the same in other common languages
_ASKS_TO_TRANSLATE = re.compile(
    r"(?i)\btranslat(?:e|or|ing)\b|\btranslation(?: (?:in|into|from|to)\b| ?:)"
    r"|^\W*<2[a-z_]+>|>>\w+<<|\b(?:übersetze|tradui[rs]|traduc[ei]|traduz|vertaal|переведи)|翻译|翻譯|翻訳|번역"
)
_ASKS_OTHERWISE = re.compile(r"(?i)^\W*(?:summari[sz]e|paraphrase|rate|is|does)\b")
_LEAST_RATIO = 0.5  # of a translation's length to its source's


@dataclass(frozen=True)
class Treatment:
    """It is settled once for a run, and once more for each other prompt that a line brings."""

    _model: TextModel
    _options: DecodeOptions
    _has_structured_lines: bool = False

    def __post_init__(self) -> None:
        if (given := self._options.split_lang) is not None and short_code(given) is None:
            raise UsageError(
                f"--split-lang {given!r} is no language; give a code such as de, or a name"
            )

    @cached_property
    def is_dictated(self) -> bool:
        """Whether choices or a grammar decide what an output is, so that nothing may change it."""
        options = self._options
        return bool(options.choices or is_structured(options) or self._has_structured_lines)

    @cached_property
    def translates(self) -> bool:
        """By its language flags, its prompt, or else the model."""
        options, metadata = self._options, self._model.metadata
        if self.is_dictated or metadata.modality != "text":
            return False
        if _ASKS_OTHERWISE.match(self._instructions):
            return False
        if metadata.languages or metadata.is_marian:
            source, target = self._model.language_codes(options)
            return not source or source != target  # mBART is also tuned to summarise
        if options.target_lang or _ASKS_TO_TRANSLATE.search(self._instructions):
            return True
        if self._instructions.strip():
            return self._instructions.count(":") > 1 and all(languages_in(self._instructions))
        # A model that lists prompts has its task at the start of each line.
        is_bare = not (metadata.is_language_model or metadata.prompts)
        return is_bare and (metadata.length_ratio or 0) >= _LEAST_RATIO

    @cached_property
    def languages(self) -> Languages:
        given = self._model.language_codes(self._options)
        prompted = languages_in(self._instructions) if self._instructions else (None, None)
        source, target = (
            short_code(code) or in_prompt or in_name
            for code, in_prompt, in_name in zip(
                given, prompted, self._model.named_pair, strict=True
            )
        )
        return source, target

    def sentences(self, text: str) -> list[Span]:
        """Of a source."""
        if not MAY_END_INSIDE.search(text):  # most lines, which then need no languages
            return [trimmed(text, 0, len(text))] if text.strip() else []
        return sentence_spans(text, short_code(self._options.split_lang) or self.languages[0])

    @cached_property
    def translates_text(self) -> bool:
        """Tokens are the user's own business."""
        return self.translates and self._options.is_text

    @cached_property
    def splits(self) -> bool:
        return self._unless_given(self._options.split_sentences)

    @cached_property
    def protects(self) -> bool:
        return self._options.protects or self._unless_given(self._options.protect)

    @cached_property
    def may_repair(self) -> bool:
        options = self._options
        is_wanted = not options.plain if options.repair is None else options.repair
        return is_wanted and options.strategy != "sample"

    @cached_property
    def repairs(self) -> frozenset[str]:
        """The codes of the faults for which a line is searched again."""
        options = self._options
        if not self.may_repair or self.is_dictated:
            return frozenset()
        codes = {"loop"}
        if self.translates_text or (options.repair and options.is_text):
            codes |= {"unknown-output", "number", "copy", "short"}
        if self._model.metadata.modality == "audio":
            codes |= {"omission", "hallucination"}
        if self.translates_text:
            codes |= {"omission", "hallucination", "misplaced-term"}
        return frozenset(codes)

    @cached_property
    def grounds(self) -> bool:
        """Whether the checks may run the model once more, as grounding.py does."""
        options = self._options
        is_bare = (options.plain and not options.repair) or options.strategy == "sample"
        return self.translates_text and not is_bare

    @cached_property
    def fills_lists(self) -> bool:
        options = self._options
        is_list = options.distinct and options.n_best > 1 and options.select == "best"
        is_lone = options.strategy == "diverse" and options.beam == options.group_count
        return is_list and is_lone and bool(self.repairs)  # wider groups fill their own

    def _unless_given(self, given: bool | None) -> bool:
        if given is not None:
            return given
        options = self._options
        return not options.plain and self.translates_text and not self._model.chats(options)

    @cached_property
    def _instructions(self) -> str:
        options = self._options
        texts = options.system, options.template, self._model.prompt(options)
        return "\n".join(filter(None, texts)).replace("\\n", "\n")
