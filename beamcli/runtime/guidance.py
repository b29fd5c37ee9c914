"""Prefixes, terms and bans, from a user's text to tokens."""

from __future__ import annotations

import unicodedata
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING

from beamcli.errors import InputError, UsageError
from beamcli.options import MAX_BANS, MAX_TERM_TOKENS, DecodeInput, DecodeOptions
from beamcli.text.glossary import Glossary, read_words
from beamcli.text.lines import MAX_LINE_CHARACTERS, NOT_TEXT
from beamcli.text.sources import Source
from beamcli.text.words import is_unspaced, one_spacing

if TYPE_CHECKING:
    from beamcli.runtime.bans import BanBuilder
    from beamcli.runtime.loaded import LoadedModel

_MAX_BAN_CHARACTERS = 200


class Guidance:
    """Making one checks all that is the same for every line."""

    def __init__(self, model: LoadedModel, options: DecodeOptions) -> None:
        self._model, self._options = model, options
        self._forbidden = set(model.metadata.forbidden_ids)
        self._glossary = None
        if options.glossary is not None:
            self._glossary = Glossary(options.glossary, options.file_encoding)
        self._bans = self._ban_builder()
        self.bans = self._bans.build(model.engine.device) if self._bans else None
        self._term_ids = lru_cache(4096)(self._spell_term)
        try:
            self.add_to(Source([], 0), DecodeInput(""))
        except InputError as error:
            raise UsageError(error.message) from None

    def add_to(self, source: Source, line: DecodeInput) -> Source:
        texts = [*(self._options.term or ()), *(line.terms or ())]
        texts += self._glossary.terms_of(line.source) if self._glossary else []
        terms = tuple(dict.fromkeys(map(self._term_ids, filter(None, map(one_spacing, texts)))))
        prefix = one_spacing((self._options.prefix if line.prefix is None else line.prefix) or "")
        prefix_ids = self._spell("the prefix", prefix, prefix) if prefix else ()
        source = replace(
            source, prefix=prefix_ids, terms=terms, expected_length=line.expected_length
        )
        if sum(map(len, terms)) > MAX_TERM_TOKENS:
            raise InputError(f"the terms are over the limit of {MAX_TERM_TOKENS} tokens for a line")
        limit = self._options.max_length or self._model.metadata.max_target_length
        if source.required_length >= limit:
            raise InputError(
                f"the prefix and terms take {source.required_length + 1} tokens with the end "
                f"token, but an output may have {limit}; see --max-length"
            )
        return source

    def _spell_term(self, term: str) -> tuple[int, ...]:
        ids = self._spell("the term", term, term if is_unspaced(term[0]) else f" {term}")
        if is_unspaced(term[0]) and self._model.targets.text(ids[1:]) == term:
            ids = ids[1:]  # the space that SentencePiece puts first
        if self._bans and self._bans.strikes(ids):
            raise InputError(f"the term {term!r} cannot be written without a banned word")
        return ids

    def _spell(self, role: str, text: str, spaced: str) -> tuple[int, ...]:
        if NOT_TEXT.search(text) or len(text) > MAX_LINE_CHARACTERS:
            raise InputError(f"{role} {text[:40]!r} is not valid text, or is far too long")
        ids = tuple(self._model.tokenizer.encode(spaced))
        written = self._model.targets.text(ids)
        if _bare(written) != _bare(text) or not ids or self._forbidden.intersection(ids):
            raise InputError(
                f"{role} {text!r} cannot be spelt in the vocabulary, which gives {written!r}"
            )
        return ids

    def _ban_builder(self) -> BanBuilder | None:
        options, sequences = self._options, self._model.metadata.forbidden_sequences
        words = [one_spacing(word) for word in options.ban or ()]
        if options.ban_file is not None:
            words += read_words(options.ban_file, options.file_encoding)
        words = list(dict.fromkeys(filter(None, words)))
        if len(words) > MAX_BANS or any(len(word) > _MAX_BAN_CHARACTERS for word in words):
            raise UsageError(f"the limit is {MAX_BANS:,} bans of {_MAX_BAN_CHARACTERS} characters")
        if any(map(NOT_TEXT.search, words)):
            raise UsageError("--ban is not valid text; check your terminal's encoding")
        if not words and not sequences:
            return None
        from beamcli.runtime.bans import BanBuilder

        builder = BanBuilder(self._model.targets.added_texts if words else [])
        for word in words:
            builder.add_word(word)
            # Tokens that are parts of a character have no text, and so no edge so far.
            ids = self._model.tokenizer.encode(f" {word}")
            if self._model.targets.text(ids) == word and not builder.strikes(ids):
                builder.add_sequence(ids)
        for ids in sequences:
            builder.add_sequence(ids)
        return builder


def _bare(text: str) -> str:
    """Without what a tokenizer may normalise, though its output is the same text to a reader."""
    return "".join(unicodedata.normalize("NFKC", text).split())
