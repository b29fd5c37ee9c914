"""Carrying a sentence's protected items through the model.

Each item is replaced by a *stand-in*: an ordinary word that is one token of the model's outputs.
The search requires that token as a term and allows it once, and it is then swapped back by its id.
"""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from beamcli.errors import InputError
from beamcli.pipeline.model import TextModel
from beamcli.results import Hypothesis
from beamcli.search.rules import NO_TOKEN
from beamcli.text.masking import BREAK, ITEM, Masked
from beamcli.text.sources import Source
from beamcli.text.words import is_letter, is_unspaced

# In the order in which they are used. Models copy these well, and inflect none of them.
_WORDS = ["Tom", "John", "Peter", "Paul", "David", *map(str, range(11, 100))]
_WORDS += [*map(str, range(2, 11)), *"XYZQKJVWFGHLMNPRSTBCD"]
# An item that is read as a number gets a number, so that the words around it agree with it.
_NUMBER = re.compile(r"%[\d$.lhz]*[diuf]|\{+ ?(?:n|count|total) ?\}+|\W?[\d¼-¾][\W\d¹²³⁰-⁹¼-¾]*")
_SCALE = re.compile(r" (?:thousand|[mb]illion|trillion)")
MOST_ITEMS = 8  # of a sentence; more would crowd the beam, so the sentence is cut
_OPENERS = "([\"'\u201c\u201e\u00ab\u00bb\u201a\u2018"


class StandIn(NamedTuple):
    word: str
    token: int
    look_alikes: tuple[int, ...]  # the other tokens that spell it
    is_attached: bool = False  # its token has no space before it, as after an opening quote


class Cast(NamedTuple):
    """One sentence's items, in their order, with their stand-ins."""

    sentence: str  # masked
    items: list[str]
    stand_ins: list[StandIn]
    ordered: list[bool]

    def text(self) -> str:
        """What the model reads, spaced so that each stand-in is the token that is required."""
        words = dict(zip(self.items, self.stand_ins, strict=True))

        def word(item: re.Match[str]) -> str:
            before, after = self.sentence[: item.start()][-1:], self.sentence[item.end() :][:1]
            is_apart = not before.strip() or is_unspaced(before) or words[item[0]].is_attached
            left = "" if is_apart else " "
            return left + words[item[0]].word + (" " if after and is_letter(after) else "")

        return ITEM.sub(word, self.sentence) if self.items else self.sentence

    def required_of(self, source: Source, avoided: Sequence[int] = ()) -> Source:
        tokens = [stand_in.token for stand_in in self.stand_ins]
        in_order = [token for token, ordered in zip(tokens, self.ordered, strict=True) if ordered]
        follows = {later: earlier for earlier, later in pairwise(in_order)}
        guards = [(token, follows.get(token, NO_TOKEN)) for token in tokens]
        # A token that must follow itself can never be written.
        twins = (twin for stand_in in self.stand_ins for twin in stand_in.look_alikes)
        guards += [(token, token) for token in (*twins, *avoided)]
        terms = source.terms + tuple((token,) for token in tokens)
        return replace(source, terms=terms, guards=tuple(guards))


class StandIns:
    def __init__(self, model: TextModel, is_banned: Callable[[Sequence[int]], bool]) -> None:
        self._model, self._targets, self._is_banned = model, model.targets, is_banned

    @cached_property
    def _all(self) -> list[StandIn]:
        spellings, found = dict[str, list[int]](), []
        texts, forbidden = self._targets.added_texts, set(self._model.metadata.forbidden_ids)
        for token, text in enumerate(texts):
            if token not in forbidden:
                spellings.setdefault(text.strip(), []).append(token)
        for word in _WORDS:
            tokens = sorted(spellings.get(word, ()), key=lambda token: texts[token] == word)
            if (
                tokens
                and not self._is_banned(tokens[:1])
                and not any(self._model.losses.find(word))
            ):
                found.append(StandIn(word, tokens[0], tuple(tokens[1:])))
        return found

    def free_of(self, text: str) -> list[StandIn]:
        """Those that cannot be mistaken for a part of this text."""
        return [stand_in for stand_in in self._all if stand_in.word not in text]

    def cast(self, sentence: str, masked: Masked, context: str) -> Cast:
        """`context` is all other text that its output must hold."""
        items = ITEM.findall(sentence)
        free, stand_ins = self.free_of(sentence + context) if items else [], []
        if len(items) > min(len(free), MOST_ITEMS):
            raise InputError("has more pieces to protect than there are stand-ins")
        for item in items:
            is_number = _is_read_as_number(masked.restored(item), sentence.partition(item)[2])
            free.remove(chosen := next((s for s in free if s.word.isdigit() == is_number), free[0]))
            word, token, others, _ = chosen
            if others and sentence[: sentence.index(item)].endswith(tuple(_OPENERS)):
                chosen = StandIn(word, others[-1], (token, *others[:-1]), True)
            stand_ins.append(chosen)
        return Cast(sentence, items, stand_ins, list(map(masked.keeps_order, items)))

    def swapped_back(self, output: Hypothesis, cast: Cast) -> str:
        """The output's text, with each item's character in its stand-in's place."""
        text = BREAK.sub("\ufffd", ITEM.sub("\ufffd", output.text))
        if not output.ids:  # --exclude-source left no output
            return "".join(cast.items)
        ends = {
            index: len(self._targets.text(output.ids[: output.ids.index(stand_in.token) + 1]))
            for index, stand_in in enumerate(cast.stand_ins)
        }
        # At the length cap a term overrules the order, which is restored here.
        in_order = iter(item for item, is_so in zip(cast.items, cast.ordered, strict=True) if is_so)
        result, taken = "", 0
        for index in sorted(ends, key=ends.__getitem__):
            item = next(in_order) if cast.ordered[index] else cast.items[index]
            result += text[taken : ends[index] - len(cast.stand_ins[index].word)]
            before = cast.sentence[: cast.sentence.index(item)][-1:]
            if _was_attached(result, before):
                result = result[:-1]
            elif result and is_letter(result[-1]):
                result += " "
            taken = ends[index]
            result += item + (" " if text[taken:] and is_letter(text[taken]) else "")
        return result + text[taken:]


def _is_read_as_number(piece: str, after: str) -> bool:
    """A price is not, or the model would add a currency to its bare number."""
    is_price = any(unicodedata.category(end) == "Sc" for end in piece[0] + piece[-1])
    return bool(_NUMBER.fullmatch(piece) and (not is_price or _SCALE.match(after)))


def _was_attached(written: str, before_in_source: str) -> bool:
    """Whether the space at the end of `written` is there for the stand-in's sake alone."""
    if len(written) < 2 or written[-1] != " ":
        return False
    last = written[-2]
    is_same = last == before_in_source or (last in _OPENERS and before_in_source in set(_OPENERS))
    return is_unspaced(last) or (is_same and not is_letter(last))
