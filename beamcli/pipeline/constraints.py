"""Prefixes, terms and bans, from a user's text to tokens."""

import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from beamcli.errors import InputError, UsageError
from beamcli.io.glossary import Glossary
from beamcli.options import DecodeInput, DecodeOptions
from beamcli.pipeline.bans import gather_bans
from beamcli.pipeline.model import TextModel
from beamcli.search.rules import Guards, rules_of
from beamcli.text.masking import SYNTAX
from beamcli.text.sources import Source
from beamcli.text.tidying import MAX_LINE_CHARACTERS, NOT_TEXT
from beamcli.text.words import is_unspaced, one_spacing

MAX_TERM_TOKENS = 256  # of all of a line's terms


class Constraints:
    """Making one checks all that is the same for every line."""

    def __init__(self, model: TextModel, options: DecodeOptions) -> None:
        self._model, self._options = model, options
        self._forbidden = set(model.metadata.forbidden_ids)
        self._glossary = None
        if options.glossary is not None:
            self._glossary = Glossary(options.glossary, options.file_encoding)
        self._bans = gather_bans(model, options)
        self.rules = rules_of(options, lambda: model.targets.added_texts)
        self.rules += [self._bans.build()] if self._bans else []
        # So that an output invents no placeholder or tag, and needs no unknown token
        self.avoided: set[int] = set()
        if options.protects:
            texts = enumerate(model.targets.added_texts)
            self.avoided = {token for token, text in texts if SYNTAX.search(text)}
            if (unknown_id := model.metadata.unknown_id) not in (None, model.metadata.end_id):
                self.avoided.add(unknown_id or 0)
            self.rules.append(Guards())
        self._term_ids = lru_cache(4096)(self._spell_term)
        try:
            self.add_to(Source([], 0), self.with_options(DecodeInput("")))
        except InputError as error:
            raise UsageError(error.message) from None

    def with_options(self, line: DecodeInput) -> DecodeInput:
        """The line with the prefix and terms that all lines have."""
        if self._options.prefix is None and not self._options.term:
            return line
        prefix = self._options.prefix if line.prefix is None else line.prefix
        return replace(
            line, prefix=prefix, terms=[*(self._options.term or ()), *(line.terms or ())]
        )

    def is_banned(self, ids: Sequence[int]) -> bool:
        return self._bans is not None and self._bans.strikes(ids)

    def add_to(self, source: Source, line: DecodeInput) -> Source:
        texts = list(line.terms or ())
        texts += self._glossary.terms_of(self._as_text(source, line)) if self._glossary else []
        spelt = map(self._term_ids, filter(None, map(one_spacing, texts)))
        terms = tuple(dict.fromkeys([*spelt, *source.terms]))
        prefix = one_spacing(line.prefix or "")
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

    def _as_text(self, source: Source, line: DecodeInput) -> str:
        if self._options.input_as == "text":
            return line.source
        return self._model.tokenizer.source.decode(source.ids[-source.length :])

    def _spell_term(self, term: str) -> tuple[int, ...]:
        ids = self._spell("the term", term, term if is_unspaced(term[0]) else f" {term}")
        if is_unspaced(term[0]) and self._model.targets.text(ids[1:]) == term:
            ids = ids[1:]  # the space that SentencePiece puts first
        if self.is_banned(ids):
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
        if self.avoided.intersection(ids):
            raise InputError(
                f"{role} {text!r} looks like markup, which --protect does not let a model write"
            )
        return ids


def _bare(text: str) -> str:
    """A tokenizer may change the spacing. If it changes more, as m² to m2, the text is lost."""
    return "".join(unicodedata.normalize("NFC", text).split())
