"""A translation memory: a source's exact match, or what its near matches suggest to the search."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from itertools import accumulate, chain

from beamcli.errors import InputError, UsageError
from beamcli.io.documents.document import Translation
from beamcli.io.translations import read_translations
from beamcli.options import CHECKED_REWARD, MEMORY_DEFAULTS, DecodeOptions
from beamcli.pipeline.constraints import Constraints
from beamcli.pipeline.model import TextModel
from beamcli.pipeline.treatment import Treatment
from beamcli.pipeline.variants import Variants
from beamcli.results import Match
from beamcli.search.matches import CONTEXT
from beamcli.search.rules import NO_TOKEN
from beamcli.store.metadata import MEMORY
from beamcli.text.copies import is_same
from beamcli.text.habits import Habits
from beamcli.text.masking import placeholders
from beamcli.text.matching import WORD, SentenceIndex, words_of
from beamcli.text.sides import Sides
from beamcli.text.sources import Source
from beamcli.text.words import one_spacing

_MOST_MATCHES, _MOST_TOKENS = 16, 1024  # for one source
_TEMPERATURE = 0.15  # a match that is this much less similar has 1/e of the say
_APART = -2  # no token, and unlike NO_TOKEN not the start of an output either
_NEAREST = 0.99  # for sources that differ only in case, so that 1 always means an exact match
# A match is checked against its own source if it is the best and this similar, or has this weight.
# The others pull too weakly to be worth the time.
_CLOSE, _STRONG = 0.5, 0.3
# The least weight of a match that has a source word which no better match has, and the weight of a
# target word that always goes with a source word
_FRESH, _HABITUAL = 0.2, 0.7


class _Pairs:
    def __init__(self, translations: list[Translation]) -> None:
        # Of several translations of one source, the last wins.
        self._usual = {one_spacing(s): t for s, t, context in translations if context is None}
        self._in_context = defaultdict[str, dict[str, str]](dict)
        for source, target, context in translations:
            if context is not None:
                self._in_context[one_spacing(source)][context] = target
        self.sources = list(dict.fromkeys(chain(self._usual, self._in_context)))
        self.sides = Sides(translations)
        self.index = SentenceIndex(self.sources)
        self.habits = Habits(
            self.sources, partial(_any_target, self._usual, self._in_context), self.index
        )

    def __contains__(self, source: str) -> bool:
        return source in self._usual or source in self._in_context

    def exact(self, source: str, context: str | None) -> str | None:
        """That of another context serves only if none is named, and all contexts agree."""
        others = self._in_context.get(source, {})
        if context is None and source not in self._usual and len(set(others.values())) == 1:
            return next(iter(others.values()))
        return others[context] if context in others else self._usual.get(source)

    def near(self, source: str, context: str | None) -> list[str]:
        if (target := self.exact(source, context)) is not None:
            return [target]
        return list(dict.fromkeys(self._in_context[source].values()))


def _any_target(usual: dict[str, str], in_context: dict[str, dict[str, str]], source: str) -> str:
    return usual.get(source) or next(iter(in_context[source].values()))


def _read_pairs(path: str, encoding: str, languages: tuple[str | None, str | None]) -> _Pairs:
    return _Pairs(read_translations(path, encoding, languages))


class Memory:
    def __init__(
        self,
        model: TextModel,
        options: DecodeOptions,
        constraints: Constraints,
        variants: Variants,
        treatment: Treatment,
    ) -> None:
        metadata, path = model.metadata, str(options.translation_memory)
        if metadata.modality != "text":
            raise UsageError("--translation-memory matches text, and this model reads none")
        codes, implied = model.language_codes(options), treatment.languages
        languages = codes[0] or implied[0], codes[1] or implied[1]
        self._pairs = model.files.read(_read_pairs, path, options.file_encoding, languages)
        if not self._pairs.sources:
            model.warn_once(f"{path} has no finished translations, so it changes nothing")
        given = {n: v for n in MEMORY_DEFAULTS if (v := getattr(options, n)) is not None}
        # Where the output is checked against the differences, the memory can pull harder.
        self.is_checked = not options.plain
        values = MEMORY_DEFAULTS | ({"memory_reward": CHECKED_REWARD} if self.is_checked else {})
        values |= metadata.tuned.get(MEMORY, {}) | given
        self._reward, self._threshold = values["memory_reward"], values["memory_threshold"]
        self._model, self._options, self._constraints = model, options, constraints
        self._plan_of, self._keeps_placeholders = variants.plan_of, treatment.protects
        self._ids, plan = lru_cache(4096)(model.output_tokenizer(options).encode), variants.usual
        self._usual_cap = replace(plan, options=replace(plan.options, max_length=None)).cap

    def has(self, text: str) -> bool:
        return one_spacing(text) in self._pairs

    def quoted(self, piece: str) -> str:
        return self._pairs.habits.quoted(piece) if self.is_checked and self._reward else piece

    def is_exact(self, text: str, context: str | None) -> bool:
        return self._pairs.exact(one_spacing(text), context) is not None

    def exact(self, source: Source, text: str, context: str | None) -> Source | None:
        """The source with its stored translation forced on it, unless that breaks its steering."""
        if (target := self._pairs.exact(text := one_spacing(text), context)) is None:
            return None
        ids, spelt = (*self._ids(target), self._model.metadata.end_id), self._model.targets.text
        heads = source.heads or range(len(source.terms))
        met = {
            head for head, term in zip(heads, source.terms, strict=True) if spelt(term) in target
        }
        forced = replace(source, prefix=ids, terms=(), heads=(), match=Match(text, target, 1.0))
        plan = self._plan_of(forced)
        is_allowed = (
            met == set(heads)
            and target.startswith(spelt(source.prefix))
            and (plan.options.min_length or 0) <= len(ids) <= plan.cap(forced)
            and not (self._keeps_placeholders and placeholders(text) != placeholders(target))
            and not self._constraints.is_banned(ids)
            and not any(stop in target for stop in self._constraints.stop_texts)
            and not (self._options.exclude_source and is_same(text, target))
        )
        return forced if is_allowed else None

    def guided(
        self,
        source: Source,
        text: str,
        context: str | None,
        encode: Callable[[str], Source],
        as_written: Callable[[str], str] = str,
    ) -> Source:
        """`as_written` gives a stored text as the model would read or write it for this source."""
        pairs, words, tokens = self._pairs, set(words_of(text)), list[tuple[int, int, float]]()
        if pairs.sides.look_swapped(text):
            self._model.warn_once(
                f"the input's words are in the translations of {self._options.translation_memory}, "
                "and not in its sources. If its columns are swapped, put the sources first"
            )
        nearest = pairs.index.nearest(one_spacing(text), _MOST_MATCHES, self._threshold)
        matches = [
            Match(pairs.sources[place], target, min(similarity, _NEAREST))
            for place, similarity in nearest
            for target in pairs.near(pairs.sources[place], context)
        ]
        neighbours, unmatched = list[Source](), {w for w in words if w.isalpha() and len(w) > 2}
        for match, weight in zip(matches, _weights(matches), strict=True):
            is_close = match is matches[0] and (match.similarity >= _CLOSE or self.is_checked)
            if self._reward and (is_close or weight >= _STRONG):
                with suppress(InputError):  # the model cannot read the match's source
                    neighbour = encode(as_written(match.source))
                    neighbours += self._scorable(neighbour, as_written(match.target), source)
            # A name or a number that only the match's source has would be wrong here.
            foreign = {word for word in words_of(match.source) if word.isalnum()} - words
            if self.is_checked and (fresh := unmatched.intersection(words_of(match.source))):
                weight, unmatched = max(weight, _FRESH), unmatched - fresh
            tokens += [(NO_TOKEN, 0, 0.0)] * CONTEXT
            tokens += self._rewards(as_written(match.target), foreign, weight)
        best = matches[0] if matches else None
        del tokens[_MOST_TOKENS:]
        for word, dice in pairs.habits.words_for(text).items() if best and self.is_checked else ():
            tokens += [(_APART, 0, 0.0), *self._rewards(word, set(), _HABITUAL * dice)]
        places, rewards = tuple(row[:2] for row in tokens), tuple(row[2] for row in tokens)
        return replace(
            source, matches=places, rewards=rewards, neighbours=tuple(neighbours), match=best
        )

    def _scorable(self, neighbour: Source, target: str, source: Source) -> Iterator[Source]:
        """It must fit the model, and a batch whose size was chosen for sources like `source`."""
        ids = self._ids(target)[: min(map(self._usual_cap, (source, neighbour)))]
        if ids and 0 < len(neighbour.ids) <= 3 * len(source.ids):
            yield replace(neighbour, targets=(ids,))

    def _rewards(
        self, target: str, foreign: set[str], weight: float
    ) -> Iterator[tuple[int, int, float]]:
        """Each token, how often the target has had it so far, and its reward."""
        ids, counts = self._ids(target)[:_MOST_TOKENS], Counter[int]()
        texts = [self._model.targets.added_texts[token].lower() for token in ids]
        words = (word for word in WORD.finditer("".join(texts)) if word[0] in foreign)
        unwanted = {place + 1 for word in words for place in range(*word.span())}
        for token, text, end in zip(ids, texts, accumulate(map(len, texts)), strict=True):
            counts[token] += 1
            yield (
                token,
                counts[token],
                self._reward * weight if text and end not in unwanted else 0.0,
            )


def _weights(matches: list[Match]) -> list[float]:
    """Their squares add up to at most 1. So a match that stands out counts almost in full, and a
    crowd of equal ones counts in full only where they agree."""
    shares = [math.exp(match.similarity / _TEMPERATURE) for match in matches]
    pairs = zip(matches, shares, strict=True)
    return [match.similarity**2 * math.sqrt(share / sum(shares)) for match, share in pairs]
