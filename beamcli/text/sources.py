"""From an input line to the token ids that the encoder reads."""

import unicodedata
from dataclasses import dataclass

from beamcli.errors import InputError, UsageError
from beamcli.text.lines import MAX_LINE_CHARACTERS, NOT_TEXT, NOT_TEXT_ADVICE
from beamcli.text.tokenizers import Tokenizer


@dataclass(frozen=True)
class Source:
    ids: list[int]  # prompt, sentence and end token; empty for a blank line
    length: int  # the same without the prompt
    truncated: bool = False


def tidy(line: str) -> str:
    """The line without what an editor may add or vary: BOM, line end, decomposed accents."""
    bare = line.removeprefix("\ufeff").removesuffix("\n").removesuffix("\r")
    return unicodedata.normalize("NFC", bare[: MAX_LINE_CHARACTERS + 1])


class SourceEncoder:
    def __init__(
        self, tokenizer: Tokenizer, prompt: str, end_id: int, limit: int, truncate: bool
    ) -> None:
        if NOT_TEXT.search(prompt):
            raise UsageError("--prompt is not valid text; check your terminal's encoding")
        self._tokenizer = tokenizer
        self._prompt = unicodedata.normalize("NFC", prompt)
        self._end_id = end_id
        self._limit = limit
        self._truncate = truncate
        self._room = limit - len(tokenizer.encode(self._prompt.rstrip()))
        if self._room < 2:
            raise UsageError(f"--prompt fills all {limit} tokens that the model reads; shorten it")

    def encode(self, line: str, number: int, even_if_blank: bool = False) -> Source:
        """Raises an InputError that names line `number`."""
        if NOT_TEXT.search(line):
            raise InputError(NOT_TEXT_ADVICE, number)
        too_wide = len(line) > MAX_LINE_CHARACTERS
        if too_wide:
            self._allow_cut(f"more than {MAX_LINE_CHARACTERS:,} characters", number)
        sentence = line.strip()
        own_ids = self._tokenizer.encode(sentence)
        if not own_ids and not even_if_blank:
            return Source([], 0, too_wide)

        # Encoded together, as in training: a token may span the join.
        ids = self._tokenizer.encode(self._prompt + sentence) if self._prompt else own_ids
        too_long = len(ids) + 1 > self._limit
        if too_long:
            self._allow_cut(f"{len(ids) + 1} tokens, but the model reads {self._limit}", number)
        return Source(
            ids=[*ids[: self._limit - 1], self._end_id],
            length=min(len(own_ids) + 1, self._room),
            truncated=too_wide or too_long,
        )

    def _allow_cut(self, problem: str, number: int) -> None:
        if not self._truncate:
            raise InputError(f"{problem}; split the line, or cut it with --truncate", number)
