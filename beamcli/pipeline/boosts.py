"""Words to prefer, as a trie of the tokens of their usual spellings."""

from collections.abc import Iterator, Sequence
from itertools import chain, compress
from string import capwords
from typing import NamedTuple

import numpy as np

from beamcli.errors import UsageError
from beamcli.options import DecodeOptions
from beamcli.pipeline.choices import ChoiceTrie
from beamcli.pipeline.model import TextModel
from beamcli.search.boosts import NAT, Boosts, BoostTables
from beamcli.text.templates import Continuation, unescaped
from beamcli.text.words import is_letter

_MAX_CHARACTERS, _AT_ONCE, _LONG_LIST = 200, 500, 1000


class Reward(NamedTuple):
    """For a list of _LONG_LIST phrases. `benchmarks/boost.py` measures these."""

    share: float  # of a token's cost. Below 1, so that the model still ranks the listed phrases
    per_character: float  # the most nats; a short word is too easily heard where it was not said
    most: float  # nats for a phrase
    unfinished: float  # the share of those limits before a phrase's last token


BEAM_REWARD = Reward(0.95, 0.7, 3.25, 0.25)
LONE_REWARD = Reward(0.9, 0.5, 2.0, 0.15)  # a beam of 1 has no other hypothesis to go back to


class BoostTrie(ChoiceTrie):
    """As with choices, each phrase is followed by the end token."""

    def __init__(self, flat: np.ndarray, end_id: int, texts: Sequence[str]) -> None:
        """`flat` has all phrases' tokens, and `texts` what each token adds to an output."""
        ends = (flat == end_id).nonzero()[0] + 1
        lengths = np.diff(ends, prepend=0)
        self._size, self.longest = len(texts), int(lengths.max())
        self._end_id, self._added = end_id, [*texts, ""]
        self._grow(flat, ends - lengths, lengths, np.arange(len(ends)))

    def boosts(self, reward: Reward, count: int) -> Boosts:
        """For a list of `count` phrases."""
        firsts, tokens, _ = self.rule()._arrays
        is_end, completes = tokens == self._end_id, np.zeros(len(tokens), bool)
        parents = self._keys // (self._size + 1)
        completes[parents[is_end]] = True
        own = np.array([len(text.strip()) for text in self._added])[tokens]
        characters = own
        for _ in range(self.longest):  # each round reaches one level further
            characters = own + characters[parents]
        # The longer the list, the likelier that some entry, or its beginning, fits by chance.
        crowding = np.log(count) / np.log(_LONG_LIST)
        limits = (characters * reward.per_character).clip(0, reward.most) * 2 ** (1 - crowding)
        limits *= np.where(completes, 1, reward.unfinished**crowding)
        starts = np.zeros(self._size + 1, int)
        starts[tokens[2 : firsts[2]]] = np.arange(2, firsts[2])
        opens, closes = (
            np.array([not text or not is_letter(text[at]) for text in self._added])
            for at in (0, -1)
        )
        opens[self._end_id] = True
        places, limits = np.arange(np.diff(firsts[2:]).max()), (limits * NAT * ~is_end).astype(int)
        tables = BoostTables(firsts, tokens, places, limits, completes, starts, opens, closes)
        return Boosts(tables, int(reward.share * NAT))


def boost_rules(model: TextModel, options: DecodeOptions) -> list[Boosts]:
    """One rule, or none if no phrase can be written."""
    phrases = model.files.phrases(options.boost, options.boost_file, options.file_encoding)
    if any(len(phrase) > _MAX_CHARACTERS for phrase in phrases):
        raise UsageError(f"a phrase to boost may have at most {_MAX_CHARACTERS} characters")
    whole = " ".join(phrases)
    has_one_case, end_id = whole.isupper() or whole.islower(), model.metadata.end_id
    stop_texts = list(map(unescaped, options.stop_text or ()))
    parts, lost = [np.zeros(0, int)], list[str]()
    for first in range(0, len(phrases), _AT_ONCE):
        some = phrases[first : first + _AT_ONCE]
        cases = [_cases(phrase, has_one_case) for phrase in some]
        texts = [
            text for text in chain(*cases) if not any(stop in f" {text}" for stop in stop_texts)
        ]
        spelt = list(_spellings(model, texts))
        parts.append(np.fromiter(chain(*([*ids, end_id] for _, ids in spelt)), int))
        written = {text for text, _ in spelt}
        lost += compress(some, map(written.isdisjoint, cases))
    if lost:
        model.warn_once(
            f"{len(lost):,} of the phrases to boost cannot be written, such as {lost[0][:60]!r}. "
            "The vocabulary cannot spell them, or they hold a stop text"
        )
    if not len(flat := np.concatenate(parts)):
        return []
    reward, count = BEAM_REWARD, len(phrases)
    if options.beam == options.group_count:  # a false start is final, however short the list
        reward, count = LONE_REWARD, max(count, _LONG_LIST)
    return [BoostTrie(flat, end_id, model.targets.added_texts).boosts(reward, count)]


def _cases(phrase: str, has_one_case: bool) -> set[str]:
    """A list that is all in one case says nothing about the case of its words."""
    forms = {phrase, phrase.lower(), capwords(phrase)} if has_one_case else {phrase}
    return forms | {form[0].upper() + form[1:] for form in forms}


def _spellings(model: TextModel, texts: Sequence[str]) -> Iterator[tuple[str, Sequence[int]]]:
    """Each text with its tokens after a space, and at the start of an output or after a mark."""
    metadata, added = model.metadata, model.targets.added_texts
    unusable = {*metadata.forbidden_ids, *metadata.silent_ids, metadata.unknown_id, metadata.end_id}
    spaced = Continuation(model.tokenizer, "a").encode_all(texts)
    for text, *ways in zip(texts, spaced, model.literal.encode_all(texts), strict=True):
        if ways[1] and added[ways[1][0]] == " ":  # the space that SentencePiece puts first
            ways[1] = ways[1][1:]
        yield from ((text, ids) for ids in ways if ids and unusable.isdisjoint(ids))
