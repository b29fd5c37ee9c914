"""The text side of a model or an ensemble: its tokenizer, special tokens and defaults."""

import difflib
import logging
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import chain
from typing import Any, NamedTuple

from beamcli.declaration import as_flags, flag_name, without
from beamcli.errors import ModelError, UsageError
from beamcli.messages import Message
from beamcli.options import LANGUAGE_MODEL_CAP, DecodeOptions
from beamcli.pipeline.media import MediaEncoder
from beamcli.pipeline.user_files import UserFiles
from beamcli.results import READ_WITH
from beamcli.search.rules import AfterPrefix
from beamcli.search.spelling import Spelling
from beamcli.store.metadata import Metadata
from beamcli.text.languages import Languages, closest_code, languages_in, name_of, short_code
from beamcli.text.losses import Losses
from beamcli.text.masking import SYNTAX
from beamcli.text.sources import SourceEncoder
from beamcli.text.targets import TargetDecoder, TargetEncoder
from beamcli.text.templates import (
    SOURCE,
    Continuation,
    Template,
    TemplateEncoder,
    as_chat,
    spaced_like,
    unescaped,
)
from beamcli.text.token_bytes import TokenBytes, token_bytes
from beamcli.text.tokenizers import Literal, Tokenizer, spelt

log = logging.getLogger(__name__)

_LANGUAGE_FLAGS = ("source_lang", "target_lang")
_CODE_IN_TABLE = re.compile(r"""["']([a-z]{2,3}(?:-\w+)*)["'] *:""")
_PAIR_IN_NAME = re.compile(r"\b([a-z]{2})-([a-z]{2})(\.\w+)?$")


class Frame(NamedTuple):
    before_source: list[int]
    after_source: list[int]
    before_target: list[int]  # fed to the decoder, and no part of an output


class TextModel:
    def __init__(self, members: Sequence[tuple[str, Metadata, Tokenizer]]) -> None:
        """Each with its name. Several are an ensemble, which has the first one's defaults."""
        if not members:
            raise UsageError("give at least one model")
        (first_name, first, self.tokenizer), *others = members
        for name, metadata, tokenizer in others:
            if _tokens(tokenizer, metadata) != _tokens(self.tokenizer, first):
                raise ModelError(
                    f"{name} and {first_name} differ in vocabulary or special tokens, so they "
                    "cannot be an ensemble"
                )
        each = [metadata for _, metadata, _ in members]
        # The logits of an ensemble are as wide as its narrowest member's.
        forbidden = set.intersection(*(set(member.forbidden_ids) for member in each))
        forbidden |= {i for member in each for i in member.forbidden_ids if i < self.tokenizer.size}
        self.metadata = replace(
            first,
            forbidden_ids=sorted(forbidden),
            forbidden_sequences=[ids for member in each for ids in member.forbidden_sequences],
            max_source_length=min(member.max_source_length for member in each),
            max_target_length=min(member.max_target_length for member in each),
        )
        self.literal = Literal(self.tokenizer, first.silent_ids)  # for users' text
        self.targets = TargetDecoder(self.literal, first.silent_ids, first.is_language_model)
        self.losses, self.files = Losses(self.literal.source), UserFiles()
        # As in opus-mt-en-de, whose files do not say what it translates
        named = _PAIR_IN_NAME.search(first.name) or _PAIR_IN_NAME.search(first_name)
        self.named_pair: Languages = (named[1], named[2]) if named else (None, None)
        self.warn_once = cache(partial(log.warning, "%s"))  # a sweep prepares many sets of options

    @property
    def tags(self) -> dict[str, int]:
        """The target languages that a line may name at its start, as OPUS-MT's do."""
        return self.metadata.languages if "target_lang?" in self.metadata.before_source else {}

    @cached_property
    def spelling(self) -> Spelling:
        return Spelling(self.targets.added_texts)

    @cached_property
    def token_bytes(self) -> TokenBytes:
        known = self.metadata
        unusable = {*known.forbidden_ids, *known.silent_ids, known.unknown_id, known.end_id}
        written = token_bytes(self.tokenizer.pieces(), self.targets.added_texts, unusable)
        return TokenBytes(written, known.end_id)

    @cached_property
    def markup_ids(self) -> frozenset[int]:
        texts = enumerate(self.targets.added_texts)
        return frozenset(token for token, text in texts if SYNTAX.search(text))

    @cached_property
    def byte_ids(self) -> frozenset[int]:
        """SentencePiece's tokens for single bytes."""
        pieces = enumerate(self.tokenizer.pieces())
        return frozenset(token for token, piece in pieces if re.fullmatch(r"<0x\w\w>", piece))

    @cached_property
    def space_after_prefix(self) -> AfterPrefix:
        import numpy as np  # too slow an import for every run

        is_spaced = np.array([text.startswith(" ") for text in self.targets.added_texts])
        return AfterPrefix(~is_spaced if is_spaced.any() else is_spaced)

    def read_with(self, options: DecodeOptions) -> dict[str, Any]:
        """The options besides the prompt that decide what the model reads, as far as given."""
        given = ((name, getattr(options, name)) for name in READ_WITH)
        return {name: value for name, value in given if value is not None}

    def prompt(self, options: DecodeOptions) -> str:
        """The user's, or else the one that the model lists for the languages that are asked for."""
        metadata = self.metadata
        if options.prompt is not None:
            return options.prompt
        if options.target_lang is None or metadata.languages or not metadata.prompts:
            return metadata.prompt
        pairs = {prompt: languages_in(prompt) for prompt in metadata.prompts}
        for prompt, pair in pairs.items():
            if pair[1] and not _contradicted(options, pair):
                return prompt
        if not (known := [":".join(map(str, pair)) for pair in pairs.values() if all(pair)]):
            return metadata.prompt
        asked = as_flags({"source_lang": options.source_lang, "target_lang": options.target_lang})
        raise UsageError(
            f"this model lists no prompt for {asked}, but only for {', '.join(known)}; for other "
            "languages, give --prompt"
        )

    def with_prompt(self, options: DecodeOptions, prompt: str) -> DecodeOptions:
        """A line's own prompt also replaces the language flags that stand for a prompt."""
        has_own = self.metadata.languages or self.metadata.chat_takes_languages
        if prompt != self.prompt(options) and not has_own:
            options = without(options, _LANGUAGE_FLAGS)
        return replace(options, prompt=prompt)

    def language_codes(self, options: DecodeOptions) -> tuple[str | None, str | None]:
        """Of the source and the target, as the user or else the archive gives them."""
        return (
            options.source_lang or self.metadata.source_lang,
            options.target_lang or self.metadata.target_lang,
        )

    def own_codes(self, options: DecodeOptions) -> dict[str, Any]:
        """The languages by option, in the codes of the model's tokens, for an archive to keep."""
        known = self.metadata.languages
        codes = (code and _own_code(code, known) for code in self.language_codes(options))
        return dict(zip(_LANGUAGE_FLAGS, codes, strict=True))

    def frame(self, options: DecodeOptions) -> Frame:
        slots = {entry for template in self.metadata.frame_templates for entry in template}
        given = {name: getattr(options, name) for name in _LANGUAGE_FLAGS}
        if self.metadata.modality == "audio" and self.metadata.languages and options.target_lang:
            return self._whispers_frame(options)
        for name in _LANGUAGE_FLAGS:
            if given[name] is not None and not slots & {name, f"{name}?"}:
                self._check_language(options, name)
                given[name] = None
        return make_frame(self.metadata, **given)

    def _whispers_frame(self, options: DecodeOptions) -> Frame:
        """Its task is to translate, unless the two languages are the same."""
        source, target = map(short_code, self.language_codes(options))
        if target != "en" and (not target or source != target):
            raise UsageError(
                f"this model translates only into English, not {options.target_lang}; to name the "
                "language that is spoken, give --source-lang"
            )
        frame = make_frame(self.metadata, options.source_lang, None)
        task = "<|transcribe|>" if source == target else "<|translate|>"
        frame.before_target[2] = self.tokenizer.pieces().index(task)
        return frame

    def _check_language(self, options: DecodeOptions, name: str) -> None:
        """A model with no token for it takes the flag if that says what it does anyway."""
        if self.metadata.chat_takes_languages and self.chats(options):
            return
        flag, given = flag_name(name), getattr(options, name)
        instructions = f"{self.prompt(options)} {options.template or ''} {options.system or ''}"
        is_instructed = bool(instructions.strip()) and self.metadata.modality == "text"
        pair = languages_in(instructions) if is_instructed else self.named_pair
        if not (is_instructed or all(pair)):
            raise UsageError(f"this model takes no {flag}; leave it out")
        if short_code(given) is None:
            raise UsageError(f"{flag} {given!r} is no language; give a code such as de, or a name")
        if name in _contradicted(options, pair):
            known = name_of(pair[_LANGUAGE_FLAGS.index(name)] or "")
            subject = "the prompt asks for" if is_instructed else "this model has only"
            raise UsageError(f"{flag} is {given}, but {subject} {known}")

    def chats(self, options: DecodeOptions) -> bool:
        is_asked = options.chat or options.system is not None
        if is_asked and not self.metadata.chat_template:
            raise UsageError("this model has no chat template; use --prompt or --template")
        return bool(self.metadata.chat_template) and options.chat is not False

    def has_end(self, options: DecodeOptions) -> bool:
        """Whether a given output counts the end token. A mere continuation does not."""
        continues = self.metadata.is_language_model and self.metadata.modality == "text"
        return not continues or self.chats(options)

    def template(self, options: DecodeOptions, messages: Sequence[Message] = ()) -> Template | None:
        metadata, chats = self.metadata, self.chats(options)
        if options.template is None and not metadata.is_language_model:
            return None
        # A space belongs to the token after it, which the model is to write.
        slot = spaced_like(messages[-1].text, SOURCE) if messages else SOURCE
        frame = unescaped(options.template or "{source}")
        frame = frame.replace("{source}", slot if SOURCE in slot else SOURCE).rstrip(" ")
        earlier = list(messages[:-1])
        if options.system is not None and all(role != "system" for role, _ in earlier):
            earlier.insert(0, Message("system", unescaped(options.system)))
        if chats:
            tokens, languages = metadata.template_tokens, self._chat_languages(options)
            frame = as_chat(frame, earlier, metadata.chat_template, tokens, languages)
        special_ids = set(metadata.silent_ids) - {metadata.unknown_id}
        return Template(frame, earlier, self.tokenizer.source, special_ids)

    def _chat_languages(self, options: DecodeOptions) -> dict[str, str]:
        """For a chat template that asks for them, in the codes of its own table."""
        if not self.metadata.chat_takes_languages:
            return {}
        known, codes = _CODE_IN_TABLE.findall(self.metadata.chat_template), {}
        for name, given in zip(_LANGUAGE_FLAGS, self.language_codes(options), strict=True):
            if given is None:
                raise UsageError(f"this model needs {flag_name(name)}; give a code such as de")
            if not (code := _own_code(given.replace("_", "-"), known) if known else given):
                raise UsageError(f"this model has no {flag_name(name)} {given!r}")
            codes[f"{name}_code"] = code
        return codes

    def source_encoder(self, options: DecodeOptions, is_scored: bool = False) -> SourceEncoder:
        metadata = self.metadata
        if metadata.modality == "text":
            return self._text_encoder(options, is_scored)
        self.frame(options)  # which checks the language flags
        for_text = cache(partial(self._text_encoder, options, is_scored))
        return MediaEncoder(
            metadata, self.tokenizer.source, self.prompt(options), options, for_text
        )

    def chat_encoder(
        self, options: DecodeOptions, messages: Sequence[Message], is_scored: bool = False
    ) -> SourceEncoder:
        """For the last of these messages. Without a chat template, the others are not read."""
        if self.metadata.modality != "text" and not self.metadata.chats_about_images:
            raise UsageError(f"this model reads {self.metadata.modality}, and not text alone")
        return self._text_encoder(options, is_scored, messages)

    def _text_encoder(
        self, options: DecodeOptions, is_scored: bool, messages: Sequence[Message] = ()
    ) -> SourceEncoder:
        (before, after, _), metadata = self.frame(options), self.metadata
        tokenizer, prompt = self.tokenizer.source, self.prompt(options)
        limit = metadata.max_source_length
        marks, template = set(self.tags.values()), self.template(options, messages)
        before = [] if self.chats(options) else before  # a chat template writes its own
        if metadata.is_language_model and not is_scored:
            limit -= min(options.max_length or LANGUAGE_MODEL_CAP, limit // 2) - 1
        if options.input_as != "text":
            marks |= {*before, *(metadata.languages.values() if before else ())}
            prompt = prompt.rstrip()  # it is still text
            head, tail = template.around(prompt) if template else (tokenizer.encode(prompt), [])
            tokenizer = spelt(tokenizer, options.input_as, after)
            before, after, prompt, template = before + head, tail + after, "", None
        is_plain = metadata.plain_punctuation and options.input_as == "text"
        normalise = self.losses.with_plain_typography if is_plain else str
        arguments = tokenizer, prompt, before, after, marks, limit, options.truncate, normalise
        if template is None:
            return SourceEncoder(
                *arguments, special_ids=metadata.silent_ids * (options.input_as == "text")
            )
        start_id = metadata.start_id if metadata.is_language_model else None
        return TemplateEncoder(template, start_id, *arguments)

    def output_tokenizer(self, options: DecodeOptions, has_source: bool = True) -> Tokenizer:
        """For text that a user gives as an output."""
        if self.metadata.modality != "text":
            last = self.metadata.config.get("prompt_end")
            return Continuation(self.tokenizer, last) if last else self.literal
        if not self.metadata.is_language_model or not (template := self.template(options)):
            return self.literal
        filled = template.frame.replace(
            SOURCE, "a" if has_source else self.prompt(options).rstrip(" ")
        )
        return Continuation(self.tokenizer, filled[-1:])

    def target_encoder(self, options: DecodeOptions, has_source: bool = True) -> TargetEncoder:
        end_id, limit = self.metadata.end_id, self.metadata.max_target_length
        ending = [end_id] if self.has_end(options) else []
        tokenizer = spelt(self.output_tokenizer(options, has_source), options.output_as, ending)
        return TargetEncoder(tokenizer, ending, limit, options.truncate)

    def target_decoder(self, options: DecodeOptions) -> TargetDecoder:
        if options.output_as == "text":
            return self.targets
        return TargetDecoder(spelt(self.tokenizer, options.output_as, []), [self.metadata.end_id])


def _contradicted(options: DecodeOptions, pair: Languages) -> list[str]:
    """The language flags that name other languages than these."""
    given = ((name, getattr(options, name)) for name in _LANGUAGE_FLAGS)
    return [
        name
        for (name, asked), known in zip(given, pair, strict=True)
        if asked and known and short_code(asked) != short_code(known)
    ]


def _tokens(tokenizer: Tokenizer, metadata: Metadata) -> tuple[object, ...]:
    vocabularies = tokenizer.fingerprint, tokenizer.source.fingerprint
    return (
        vocabularies,
        tokenizer.size,
        metadata.end_id,
        metadata.is_language_model,
        metadata.modality,
        metadata.frame_templates,
        metadata.languages,
    )


def make_frame(metadata: Metadata, source_lang: str | None, target_lang: str | None) -> Frame:
    """A slot such as "source_lang" takes that language's token. With a "?" it may stay empty."""
    templates = metadata.frame_templates
    slots = {entry for template in templates for entry in template}
    tokens: dict[int | str, list[int]] = {}
    for option, given in (("source_lang", source_lang), ("target_lang", target_lang)):
        code = getattr(metadata, option) if given is None else given
        is_filled = code is not None or option in slots
        tokens[option] = tokens[f"{option}?"] = (
            [_token(metadata, option, code)] if is_filled else []
        )
    parts = ([[e] if isinstance(e, int) else tokens[e] for e in template] for template in templates)
    return Frame(*(list(chain(*part)) for part in parts))


def _own_code(code: str, known: Collection[str]) -> str | None:
    return code if code in known else closest_code(code, known)


def _token(metadata: Metadata, option: str, code: str | None) -> int:
    if own := code and _own_code(code, metadata.languages):
        return metadata.languages[own]
    codes, flag = list(metadata.languages), flag_name(option)
    start = (code or "en").lower().strip("><_")[:3]
    alike = [known for known in codes if known.lower().startswith(start)]
    examples = ", ".join((alike or difflib.get_close_matches(code or "", codes) or codes)[:5])
    problem = f"needs {flag}" if code is None else f"has no {flag} {code!r}"
    raise UsageError(
        f"this model {problem}; its codes are like {examples} (`beamcli info` has all)"
    )
