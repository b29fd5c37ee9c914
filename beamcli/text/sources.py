"""From an input line to the token ids that the encoder reads."""

import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from beamcli.errors import InputError, UsageError
from beamcli.results import Match
from beamcli.text.tidying import MAX_LINE_CHARACTERS, NOT_TEXT, NOT_TEXT_ADVICE
from beamcli.text.tokenizers import Literal, Tokenizer


class Media(NamedTuple):
    path: str  # of an audio file or an image
    prompt: str
    system: str | None
    samples: Any = None  # numpy's, of one piece of a recording


class Variant(NamedTuple):
    """How the search of one source differs from that of its run."""

    avoids_markup: bool = False  # so that it invents no placeholder or tag
    avoids_unknown: bool = False
    is_beam_search: bool = False  # for distinct outputs, in place of a diverse one
    follows_a_space: bool = False  # its prefix ends in one, so the next token must begin with it
    no_repeat_ngram: int | None = None
    prune: float | None = None
    language: str | None = None  # of a recording, once it is known
    limits: tuple[int | None, int | None] | None = None  # in place of the least and most tokens
    grammar: str | None = None  # which its outputs match, as llguidance takes it
    ends_loops: bool = False  # see search/json_loops.py


@dataclass(frozen=True)
class Source:
    ids: list[int]  # all that the encoder reads; empty for a blank line
    length: int  # of the sentence and the tokens after it, as a rule the end token
    truncated: bool = False
    text: str = ""  # without the prompt
    prefix: tuple[int, ...] = ()  # what its outputs begin with
    terms: tuple[tuple[int, ...], ...] = ()  # and what they hold
    heads: tuple[int, ...] = ()  # for the first terms, the place of their longest alternative
    guards: tuple[tuple[int, int], ...] = ()  # see `Guards` in search/rules.py
    matches: tuple[tuple[int, int], ...] = ()  # with their rewards; see search/matches.py
    rewards: tuple[float, ...] = ()
    neighbours: tuple["Source", ...] = ()  # close matches, each with its translation as the target
    copies: tuple[tuple[int, int], ...] = ()  # see `NoCopy` in search/spelling.py
    match: Match | None = None  # the translation memory's best
    expected_length: float | None = None
    targets: tuple[list[int], ...] = ()  # to be scored, in place of a search
    shown_heads: tuple[int, ...] | None = None  # whose attention is wanted, in place of a score
    tail: int = 0  # a template's tokens after the sentence
    media: Media | None = None  # what the model reads in place of `ids`
    variant: Variant = Variant()
    # It is told after each step with which tokens all outputs will begin.
    watch: Callable[[list[int]], None] | None = None
    is_spare: bool = False  # its line has an output already, so a failure of this one is no error
    is_probe: bool = False  # only its language is wanted, so `explain` does not show its search

    @property
    def stored_output(self) -> str | None:
        """An exact match's translation. The search is then only made to score it."""
        return self.match.target if self.match and self.match.similarity == 1 else None

    @property
    def text_span(self) -> range:
        """The places of the sentence among `ids`."""
        end = len(self.ids) - self.tail
        return range(max(end - self.length, 0), end)

    @property
    def sentence_ids(self) -> list[int]:
        return self.ids[self.text_span.start : self.text_span.stop]

    @property
    def required_length(self) -> int:
        heads = {*self.heads, *range(len(self.heads), len(self.terms))}
        return len(self.prefix) + sum(len(self.terms[head]) for head in heads)


class SourceEncoder:
    def __init__(
        self,
        tokenizer: Tokenizer,
        prompt: str,
        before: list[int],
        after: list[int],
        marks: set[int],  # one of these at a line's start replaces those among `before`
        limit: int,
        truncate: bool,
        normalise: Callable[[str], str] = str,
        special_ids: Iterable[int] = (),  # whose names are only text in a line, not in the prompt
    ) -> None:
        self._tokenizer, self._literal = tokenizer, Literal(tokenizer, special_ids)
        self._prompt = unicodedata.normalize("NFC", prompt)
        self._before, self._after, self._marks = before, after, marks
        self._limit = limit
        self._truncate, self._normalise = truncate, normalise
        self._room = limit - len(before) - len(tokenizer.encode(self._prompt.rstrip()))
        if self._room <= len(after):
            raise UsageError(f"--prompt fills all {limit} tokens that the model reads; shorten it")

    def check(self, line: str, number: int) -> bool:
        """Raises an InputError that names line `number`. -> whether it was cut for its width"""
        if NOT_TEXT.search(line):
            raise InputError(NOT_TEXT_ADVICE, number)
        too_wide = len(line) > MAX_LINE_CHARACTERS
        if too_wide:
            self._allow_cut(f"more than {MAX_LINE_CHARACTERS:,} characters", number)
        return too_wide

    def encode(self, line: str, number: int, even_if_blank: bool = False) -> Source:
        too_wide, sentence = self.check(line, number), self._normalise(line.strip())
        try:
            line_ids = self._tokenizer.encode(sentence)
        except InputError as error:
            raise InputError(error.message, number) from None
        if not line_ids and not even_if_blank:
            return Source([], 0, too_wide)

        # Encoded together, as in training: a token may span the join.
        ids = self._tokenizer.encode(self._prompt + sentence) if self._prompt else line_ids
        is_marked = bool(line_ids) and line_ids[0] in self._marks
        if self._literal.has_names(sentence, line_ids[is_marked:]):
            line_ids, is_marked = self._tokenizer.encode_plain(sentence), False
            ids = self._tokenizer.encode(self._prompt.rstrip()) + line_ids
        ids = [mark for mark in self._before if not (is_marked and mark in self._marks)] + ids
        count = len(ids) + len(self._after)
        if not count:
            raise InputError("is blank, which leaves this model nothing to read", number)
        too_long = count > self._limit
        if too_long:
            problem = f"{count} tokens, but the model reads {self._limit}"
            self._allow_cut(
                problem, number, " (decode's --split-long does, where it finds sentence ends)"
            )
        return Source(
            ids=ids[: self._limit - len(self._after)] + self._after,
            length=min(len(line_ids) + len(self._after), self._room),
            truncated=too_wide or too_long,
            text=sentence,
        )

    def has_tokens(self, text: str) -> bool:
        return bool(self._tokenizer.encode(text))

    def is_too_long(self, line: str) -> bool:
        """In tokens. Other faults are for `encode` to report."""
        if not self._is_text(line):
            return False
        ids = self._tokenizer.encode(self._prompt + line.strip())
        return len(self._before + ids + self._after) > self._limit

    def _is_text(self, line: str) -> bool:
        return not NOT_TEXT.search(line) and len(line) <= MAX_LINE_CHARACTERS

    def _allow_cut(self, problem: str, number: int, hint: str = "") -> None:
        if not self._truncate:
            raise InputError(f"{problem}; split the line{hint}, or cut it with --truncate", number)
