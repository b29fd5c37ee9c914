"""Prefixes, terms and bans, from a user's text to tokens."""

import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate, chain

from beamcli.errors import InputError, UsageError
from beamcli.io.glossary import Glossary
from beamcli.options import DecodeInput, DecodeOptions
from beamcli.pipeline.bans import gather_bans
from beamcli.pipeline.model import TextModel
from beamcli.pipeline.structures import Structures
from beamcli.pipeline.treatment import Treatment
from beamcli.search.rules import NotFirst, rules_of
from beamcli.search.spelling import NoCopy
from beamcli.text.sources import Source
from beamcli.text.templates import Continuation, unescaped
from beamcli.text.tidying import MAX_LINE_CHARACTERS
from beamcli.text.tokenizers import Tokenizer
from beamcli.text.words import one_spacing

MAX_TERM_TOKENS = 256  # of all of a line's terms
_NAMED_ENTRIES = 5


class Constraints:
    """Making one checks all that is the same for every line."""

    def __init__(self, model: TextModel, options: DecodeOptions) -> None:
        self._model, self._options = model, options
        self._forbidden = set(model.metadata.forbidden_ids)
        self._glossary, self._reported = None, set[str]()
        if options.glossary is not None:
            how = options.file_encoding, Treatment(model, options).languages
            self._glossary = model.files.read(Glossary, options.glossary, *how)
        self.structures = Structures(model, options)
        self._bans = gather_bans(model, options)
        self.rules = rules_of(options, lambda: model.targets.added_texts)
        self.rules += map(NotFirst, model.metadata.forbidden_first_ids)
        self.rules += [self._bans.build()] if self._bans else []
        self.rules += [NoCopy(model.spelling)] if options.exclude_source else []
        self.stop_texts = tuple(map(unescaped, options.stop_text or ()))
        self.choices, self.longest_choice = None, 0
        if self.stop_texts:  # these three import numpy, which is too slow for `--help`
            from beamcli.pipeline.stop_texts import stop_rule

            self.rules.append(stop_rule(self.stop_texts, model.targets.added_texts))
        if options.choices is not None:
            from beamcli.pipeline.choices import ChoiceTrie

            self.choices = ChoiceTrie(model, options)
            self.longest_choice = self.choices.longest
            self.rules.append(self.choices.rule())
        if options.boost or options.boost_file is not None:
            from beamcli.pipeline.boosts import boost_rules

            self.rules += boost_rules(model, options)
        # A language model's text always follows other text: a prefix its prompt, a term a word.
        self._continuations: list[Tokenizer] = []
        if (after_prompt := model.output_tokenizer(options)) is not model.literal:
            self._continuations = [after_prompt, Continuation(model.tokenizer, "a")]
        self._term_ids = lru_cache(4096)(self._spell_term)
        if self._glossary:
            self._check_glossary(self._glossary)
        try:
            self.add_to(Source([], 0), self.with_options(DecodeInput("")))
        except InputError as error:
            raise UsageError(error.message) from None

    def with_options(self, line: DecodeInput) -> DecodeInput:
        """The line with the prefix, terms and structure that all lines have."""
        line = self.structures.with_usual(line)
        if self._options.prefix is None and not self._options.term:
            return line
        prefix = self._options.prefix if line.prefix is None else line.prefix
        return replace(
            line, prefix=prefix, terms=[*(self._options.term or ()), *(line.terms or ())]
        )

    def is_banned(self, ids: Sequence[int]) -> bool:
        return self._bans is not None and self._bans.strikes(ids)

    def add_to(self, source: Source, line: DecodeInput) -> Source:
        # Each is a term's alternatives, the longest first.
        texts = filter(None, map(one_spacing, line.terms or ()))
        choices: list[tuple[tuple[int, ...], ...]] = [(self._term_ids(text),) for text in texts]
        if self._glossary:
            choices += map(self._usable, self._glossary.terms_of(self._as_read(source, line)))
        choices = list(dict.fromkeys(filter(None, [*choices, *((ids,) for ids in source.terms)])))
        terms, places = tuple(chain(*choices)), accumulate(map(len, choices), initial=0)
        heads = tuple(head for head, choice in zip(places, choices, strict=False) for _ in choice)
        prefix = unicodedata.normalize("NFC", line.prefix or "")
        if not self._continuations:  # its tokenizer keeps no other spacing
            prefix = one_spacing(prefix) + " " * prefix[-1:].isspace()
        # A space belongs to the token after it.
        follows_a_space = prefix.endswith(" ") and bool(prefix := prefix[:-1])
        prefix_ids = self._spell("the prefix", prefix, False) if prefix else ()
        grammar = self.structures.grammar(line)
        source = replace(
            source,
            prefix=prefix_ids,
            variant=source.variant._replace(follows_a_space=follows_a_space, grammar=grammar),
            terms=terms,
            heads=heads,
            expected_length=line.expected_length,
            copies=self._copies(source) if self._options.exclude_source and source.ids else (),
        )
        if sum(map(len, terms)) > MAX_TERM_TOKENS:
            raise InputError(f"the terms are over the limit of {MAX_TERM_TOKENS} tokens for a line")
        if self.choices and source.required_length:
            raise InputError("has a prefix or terms, which do not go with --choices")
        metadata = self._model.metadata
        _, most = source.variant.limits or (None, self._options.max_length)
        limit = most or metadata.max_target_length
        if metadata.is_language_model:
            limit = min(limit, room := metadata.max_source_length + 1 - len(source.ids))
            if self.longest_choice >= room:
                raise InputError("leaves the model no room for the longest choice; shorten it")
        if source.required_length >= limit:
            what = "prefix, terms and protected pieces" if source.guards else "prefix and terms"
            raise InputError(
                f"the {what} take {source.required_length + 1} tokens with the end "
                f"token, but an output may have {limit}; see --max-length"
            )
        return source

    def _copies(self, source: Source) -> tuple[tuple[int, int], ...]:
        model, options = self._model, self._options
        is_text = options.input_as == "text"
        text = source.text if is_text else model.targets.text(source.sentence_ids)
        encode = model.output_tokenizer(options).encode
        ids, spaced = encode(text.strip()), encode(one_spacing(text))
        # Nothing at all would be no better than the copy.
        copies = [(model.spelling.key(text), model.metadata.end_id) for text in (ids, spaced, [])]
        if options.beam == options.group_count:
            # A lone beam that could not end would write filler, so it must leave at the last word.
            pieces = [model.targets.added_texts[token] for token in ids]
            words = [at for at, piece in enumerate(pieces) if any(map(str.isalnum, piece))]
            starts = [at for at in words if pieces[at].startswith(" ")] or words
            copies += [(model.spelling.key(ids[:at]), ids[at]) for at in starts[-1:]]
        return tuple(dict.fromkeys(copies))

    def _as_read(self, source: Source, line: DecodeInput) -> str:
        if self._options.input_as == "text" and not source.truncated:
            return line.source
        return self._model.tokenizer.source.decode(source.sentence_ids)

    def _check_glossary(self, glossary: Glossary) -> None:
        """Only targets with a doubtful character are spelt now, since there may be a million."""
        doubtful = set(filter(self._problem_with, set("".join(glossary.lines)) - {" "}))
        suspects = (target for target in glossary.lines if not doubtful.isdisjoint(target))
        unusable = list(filter(self._problem_with, suspects))
        self._usable(unusable[:_NAMED_ENTRIES])
        self._reported.update(unusable)
        if more := len(unusable[_NAMED_ENTRIES:]):
            self._model.warn_once(f"{glossary.name}: {more:,} more entries are ignored likewise")

    def _usable(self, targets: Sequence[str]) -> tuple[tuple[int, ...], ...]:
        assert self._glossary is not None
        problems = {target: self._problem_with(target) for target in targets}
        for target, problem in problems.items():
            if problem and target not in self._reported:
                place = f"{self._glossary.name}, line {self._glossary.lines[target]}"
                self._model.warn_once(f"{place} is ignored: {problem}")
        spelt = (self._term_ids(target) for target in targets if not problems[target])
        return tuple(sorted(spelt, key=len, reverse=True))

    def _problem_with(self, term: str) -> str | None:
        try:
            self._term_ids(term)
        except InputError as error:
            return error.message
        return None

    def _spell_term(self, term: str) -> tuple[int, ...]:
        ids = self._spell("the term", term, True)
        if self.is_banned(ids):
            raise InputError(f"the term {term!r} cannot be written without a banned word")
        return ids

    def _spell(self, role: str, text: str, is_inner: bool) -> tuple[int, ...]:
        if len(text) > MAX_LINE_CHARACTERS:
            raise InputError(f"{role} {text[:40]!r} is far too long")
        targets = self._model.targets
        if self._continuations:
            ids = tuple(self._continuations[is_inner].encode(text))
            ids = ids if targets.text(ids).split() == text.split() else ()
        else:
            ids = targets.spelling(text, is_inner)
        if not ids or self._forbidden.intersection(ids):
            written = targets.text(self._model.tokenizer.encode(text))
            raise InputError(
                f"{role} {text!r} cannot be spelt in the vocabulary, which gives {written!r}"
            )
        if any(stop in f" {text}" for stop in self.stop_texts):
            raise InputError(f"{role} {text!r}, with the space before it, holds a --stop-text")
        if self._options.protects and self._model.markup_ids.intersection(ids):
            raise InputError(
                f"{role} {text!r} looks like markup, which --protect does not let a model write"
            )
        return ids
