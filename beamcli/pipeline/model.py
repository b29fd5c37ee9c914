"""The text side of a model or an ensemble: its tokenizer, special tokens and defaults."""

import difflib
import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from typing import NamedTuple

from beamcli.declaration import flag_name
from beamcli.errors import ModelError, UsageError
from beamcli.options import DecodeOptions
from beamcli.store.metadata import Metadata
from beamcli.text.losses import Losses
from beamcli.text.sources import SourceEncoder
from beamcli.text.targets import TargetDecoder, TargetEncoder
from beamcli.text.tokenizers import Tokenizer, spelt

log = logging.getLogger(__name__)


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
        self.targets = TargetDecoder(self.tokenizer, self.metadata.silent_ids)
        self.losses = Losses(self.tokenizer.source)
        self.warn_once = cache(partial(log.warning, "%s"))  # a sweep prepares many sets of options

    @property
    def tags(self) -> dict[str, int]:
        """The target languages that a line may name at its start, as OPUS-MT's do."""
        return self.metadata.languages if "target_lang?" in self.metadata.before_source else {}

    def prompt(self, options: DecodeOptions) -> str:
        return self.metadata.prompt if options.prompt is None else options.prompt

    def translates(self, prompt: str) -> bool:
        """By the prompt, or else by its language codes, its layout or its length ratio."""
        metadata = self.metadata
        is_marian = bool(metadata.architecture) and metadata.tokenizer == "pair.json"
        by_model = bool(metadata.languages) or is_marian or (metadata.length_ratio or 0) >= 0.5
        return "translat" in prompt.lower() if prompt else by_model

    def frame(self, options: DecodeOptions) -> Frame:
        return make_frame(self.metadata, options.source_lang, options.target_lang)

    def source_encoder(self, options: DecodeOptions) -> SourceEncoder:
        before, after, _ = self.frame(options)
        tokenizer, prompt = self.tokenizer.source, self.prompt(options)
        marks = set(self.tags.values())
        if options.input_as != "text":
            marks |= {*before, *(self.metadata.languages.values() if before else ())}
            before, prompt = before + tokenizer.encode(prompt.rstrip()), ""  # it is still text
            tokenizer = spelt(tokenizer, options.input_as, after)
        limit = self.metadata.max_source_length
        is_plain = self.metadata.plain_punctuation and options.input_as == "text"
        normalise = self.losses.with_plain_typography if is_plain else str
        return SourceEncoder(
            tokenizer, prompt, before, after, marks, limit, options.truncate, normalise
        )

    def target_encoder(self, options: DecodeOptions) -> TargetEncoder:
        end_id, limit = self.metadata.end_id, self.metadata.max_target_length
        tokenizer = spelt(self.tokenizer, options.output_as, [end_id])
        return TargetEncoder(tokenizer, end_id, limit, options.truncate)

    def target_decoder(self, options: DecodeOptions) -> TargetDecoder:
        if options.output_as == "text":
            return self.targets
        return TargetDecoder(spelt(self.tokenizer, options.output_as, []), [self.metadata.end_id])


def _tokens(tokenizer: Tokenizer, metadata: Metadata) -> tuple[object, ...]:
    vocabularies = tokenizer.fingerprint, tokenizer.source.fingerprint
    return (
        vocabularies,
        tokenizer.size,
        metadata.end_id,
        metadata.frame_templates,
        metadata.languages,
    )


def make_frame(metadata: Metadata, source_lang: str | None, target_lang: str | None) -> Frame:
    """A slot such as "source_lang" takes that language's token. With a "?" it may stay empty."""
    templates = metadata.frame_templates
    slots = {entry for template in templates for entry in template}
    tokens: dict[int | str, list[int]] = {}
    for option, given in (("source_lang", source_lang), ("target_lang", target_lang)):
        if given is not None and not slots & {option, f"{option}?"}:
            raise UsageError(f"this model takes no {flag_name(option)}; leave it out")
        code = getattr(metadata, option) if given is None else given
        is_filled = code is not None or option in slots
        tokens[option] = tokens[f"{option}?"] = (
            [_token(metadata, option, code)] if is_filled else []
        )
    parts = ([[e] if isinstance(e, int) else tokens[e] for e in template] for template in templates)
    return Frame(*(list(chain(*part)) for part in parts))


def _token(metadata: Metadata, option: str, code: str | None) -> int:
    if code in metadata.languages:
        return metadata.languages[code]
    codes, flag = list(metadata.languages), flag_name(option)
    start = (code or "en").lower().strip("><_")[:3]
    alike = [known for known in codes if known.lower().startswith(start)]
    examples = ", ".join((alike or difflib.get_close_matches(code or "", codes) or codes)[:5])
    problem = f"needs {flag}" if code is None else f"has no {flag} {code!r}"
    raise UsageError(
        f"this model {problem}; its codes are like {examples} (`beamcli info` has all)"
    )
