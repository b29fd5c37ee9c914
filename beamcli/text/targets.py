"""Between output token ids and text."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cached_property

from beamcli.errors import InputError
from beamcli.text.tidying import MAX_LINE_CHARACTERS, NOT_TEXT, NOT_TEXT_ADVICE, legible
from beamcli.text.tokenizers import Tokenizer
from beamcli.text.words import is_unspaced

# A tab, and all that `str.splitlines` breaks at: each would shift a reader's rows or columns.
SEPARATORS = re.compile("\r\n|[\t\n\v\f\r\x1c-\x1e\x85\u2028\u2029]")


def on_one_line(text: str) -> str:
    return SEPARATORS.sub(" ", text)


def first_stop(text: str, stops: Iterable[str]) -> int | None:
    """Where the first of these stop texts begins."""
    return min((text.find(stop) for stop in stops if stop in text), default=None)


def _with_newlines_only(text: str) -> str:
    return SEPARATORS.sub(lambda found: "\t" if found[0] == "\t" else "\n", legible(text))


class TargetEncoder:
    """Gives a target's ids, and whether it was cut to the model's limit."""

    def __init__(self, tokenizer: Tokenizer, ending: list[int], limit: int, truncate: bool) -> None:
        self._tokenizer, self._ending = tokenizer, ending
        self._limit, self._truncate = limit, truncate

    def encode(self, text: str, taken: int = 0) -> tuple[list[int], bool]:
        if NOT_TEXT.search(text):
            raise InputError(f"its target: {NOT_TEXT_ADVICE}")
        too_wide = len(text) > MAX_LINE_CHARACTERS
        if too_wide:
            self._allow_cut(f"more than {MAX_LINE_CHARACTERS:,} characters")
        ids, too_long = self.fit(self._tokenizer.encode(text.strip()) + self._ending, taken)
        return ids, too_wide or too_long

    def fit(self, ids: list[int], taken: int = 0) -> tuple[list[int], bool]:
        """A language model's prompt has `taken` some of the limit."""
        if len(ids) <= (limit := self._limit - taken):
            return ids, False
        self._allow_cut(f"{len(ids)} tokens, but the model writes {limit}")
        return ids[: limit - len(self._ending)] + self._ending, True

    def _allow_cut(self, problem: str) -> None:
        if not self._truncate:
            raise InputError(f"its target: {problem}; split the line, or cut it with --truncate")


class TargetDecoder:
    def __init__(
        self, tokenizer: Tokenizer, silent_ids: Iterable[int], keeps_lines: bool = False
    ) -> None:
        self._tokenizer, self._tidy = tokenizer, _with_newlines_only if keeps_lines else on_one_line
        self._silent_ids = frozenset(silent_ids)

    def text(self, ids: Sequence[int]) -> str:
        return self.tidied(self.written(ids))

    def tidied(self, text: str) -> str:
        return self._tidy(text).strip(" ")

    def written(self, ids: Sequence[int]) -> str:
        size = self._tokenizer.size  # an output layer may be padded beyond the vocabulary
        spoken = [token for token in ids if token < size and token not in self._silent_ids]
        return self._tokenizer.decode(spoken)

    @cached_property
    def added_texts(self) -> list[str]:
        """What each token of the vocabulary adds after a word, with any space before it."""
        anchor = self._tokenizer.encode("a")
        start = len(self._tokenizer.decode(anchor))
        return [
            "" if token in self._silent_ids else self._tokenizer.decode([*anchor, token])[start:]
            for token in range(self._tokenizer.size)
        ]

    def spelling(self, text: str, is_inner: bool) -> tuple[int, ...]:
        """Tokens that write exactly this text, or none. `is_inner`: after other words."""
        space = " " if is_inner and not is_unspaced(text[0]) else ""
        ids = self._tokenizer.encode(space + text)
        if is_inner and not space and self.text(ids[1:]) == text:
            ids = ids[1:]  # the space that SentencePiece puts first
        written = unicodedata.normalize("NFC", self.text(ids))
        if "".join(written.split()) != "".join(text.split()):  # it is lost, as m² is in m2
            return ()
        anchor = self._tokenizer.encode("a")
        is_apart = not space or self._tokenizer.decode(anchor + ids[:1]).startswith(
            self._tokenizer.decode(anchor) + " "
        )
        if (written == text and is_apart) or self._has_whole_words:
            return tuple(ids)
        # Around an added token, a tokenizer puts spaces of its own, or drops them.
        if not is_inner and self.added_texts[ids[0]].startswith(" "):
            space = " "  # the model has learnt to begin with a word's first piece
        return self._fewest_tokens(space + text) or (tuple(ids) if written == text else ())

    @cached_property
    def _has_whole_words(self) -> bool:
        """Or only characters. Either way, the spacing is not the model's to choose."""
        return len({text.startswith(" ") for text in self.added_texts if text}) == 1

    @cached_property
    def _by_text(self) -> dict[str, int]:
        return {text: token for token, text in reversed(list(enumerate(self.added_texts)))}

    def _fewest_tokens(self, text: str) -> tuple[int, ...]:
        longest = max(map(len, self._by_text))
        best = {len(text): (0, 0, 0)}  # from each place: the count, a token, and where that ends
        for start in reversed(range(len(text))):
            ends = range(start + 1, min(start + longest, len(text)) + 1)
            steps = ((end, self._by_text.get(text[start:end])) for end in ends if end in best)
            if ways := [
                (best[end][0] + 1, token, end) for end, token in steps if token is not None
            ]:
                best[start] = min(ways)
        ids, place = [], 0
        while 0 in best and place < len(text):
            _, token, place = best[place]
            ids.append(token)
        return tuple(ids)

    def token_texts(self, ids: Sequence[int]) -> list[str]:
        """What each token adds to the text. A character split over tokens goes to the last."""
        whole = self.text(ids)
        texts, shown = [], 0
        for count in range(1, len(ids) + 1):
            prefix = self.text(ids[:count])
            end = max(len(prefix), shown) if whole.startswith(prefix) else shown
            texts.append(whole[shown:end])
            shown = end
        return texts
