"""A recording of any length: its pieces are searched like sentences, a few at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import TYPE_CHECKING

from rapidfuzz.fuzz import partial_ratio

from beamcli.errors import InputError
from beamcli.io import audio, voice
from beamcli.options import DecodeInput
from beamcli.pipeline.attempts import Attempt, Setting, Task, by_rank, merged
from beamcli.pipeline.checks import Faults
from beamcli.pipeline.front_end import Line
from beamcli.pipeline.joining import joined
from beamcli.pipeline.listener import REMEDIES, Listener
from beamcli.pipeline.repairs import repaired
from beamcli.pipeline.rounds import Rounds, together
from beamcli.results import EMPTY_HYPOTHESIS, Hypothesis, Segment
from beamcli.text.segments import cues
from beamcli.text.sources import Variant
from beamcli.text.words import space_between

if TYPE_CHECKING:
    from beamcli.io.voice import Piece

_PIECES_AT_ONCE = 8
_Heard = tuple[Attempt, list[Segment]]  # with its words


class Recording:
    def __init__(self, setting: Setting, given: DecodeInput, line: Line) -> None:
        self._setting, self._given, self._line = setting, given, line
        self._path = given.source.strip()
        self._language: str | None = None
        self._attempts, self._words = list[Attempt](), list[list[Segment]]()
        # For each term, the piece that sounds most like it: its likeness, place and sound
        self._homes: dict[str, tuple[float, int, Piece]] = {}

    def decode(self) -> Rounds[Attempt]:
        line, pieces = self._line, self._pieces()
        seconds, line.heard = audio.duration(self._path), 0.0
        waiting = list(islice(pieces, 2))
        if len(waiting) > 1 and self._setting.treatment.is_dictated:
            raise InputError(
                "is too long for choices or a grammar, which fit a recording of one piece"
            )
        terms = list(self._given.terms or ())
        owed, terms = (terms, []) if len(waiting) > 1 else ([], terms)
        pieces = chain(waiting, pieces)
        while batch := list(islice(pieces, _PIECES_AT_ONCE)):
            if len(batch) > 1 and not self._words:
                yield from self._detect_language(batch)
            places = enumerate(batch, len(self._words))
            heard = yield from together(self._heard(*each, terms) for each in places)
            for piece, (attempt, words) in zip(batch, heard, strict=True):
                self._note_homes(owed, piece, attempt)
                self._attempts.append(attempt)
                self._words.append(words)
            line.heard = min(batch[-1].spans[-1][1] / seconds, 1.0) if seconds else 0.0
        for place, piece in {place: piece for _, place, piece in self._homes.values()}.items():
            own = [term for term in owed if self._homes[term][1] == place]
            if not all(term in self._attempts[place].hypotheses[0].text for term in own):
                again = yield from self._heard(place, piece, own)
                self._attempts[place], self._words[place] = again
        detected = (found.language for each in self._attempts for _, found in each.searches)
        language = self._language or next(filter(None, detected), None)
        segments = cues(list(chain(*self._words)))
        line.result = replace(line.result, segments=segments, language=language)
        return self._joined()

    def _detect_language(self, pieces: Sequence["Piece"]) -> Rounds[None]:
        """From a part of each, so that an opening jingle or a foreign guest does not decide it."""
        model, options = self._setting.model, self._setting.options
        if model.metadata.languages.get("auto") in model.frame(options).before_target[1:]:
            sample = voice.sampled(pieces)
            source = Listener(self._setting, self._given, sample, None).encode(self._path)
            (outcome,) = yield [replace(source, variant=Variant(limits=(None, 1)), is_probe=True)]
            self._language = outcome.language

    def _pieces(self) -> Iterator["Piece"]:
        """With --plain, a clip that the model can hear at once is not cut."""
        config = self._setting.model.metadata.config
        arguments = self._path, config["sampling_rate"], config["seconds"]
        if self._setting.options.plain:
            piece, is_longer = voice.whole(*arguments)
            if not is_longer:
                return iter([piece])
        return voice.pieces(*arguments)

    def _heard(self, place: int, piece: "Piece", terms: Sequence[str]) -> Rounds[_Heard]:
        given = replace(
            self._given,
            source=self._path,
            prefix=None if place else self._given.prefix,
            terms=terms,
        )
        listener = Listener(self._setting, given, piece, self._language)
        attempt = yield from repaired(listener, Task(given), REMEDIES)
        # The sound is not kept, so that memory does not grow with the recording.
        searches = [(replace(source, media=None), found) for source, found in attempt.searches]
        words = listener.words(attempt.hypotheses[0])
        return attempt._replace(searches=searches), words

    def _note_homes(self, terms: Sequence[str], piece: "Piece", attempt: Attempt) -> None:
        text = attempt.hypotheses[0].text
        for term in terms:
            likeness = partial_ratio(term.casefold(), text.casefold()) + (term in text)
            if term not in self._homes or likeness > self._homes[term][0]:
                self._homes[term] = likeness, len(self._attempts), piece

    def _joined(self) -> Attempt:
        attempts = self._attempts
        if len(attempts) < 2:
            return attempts[0] if attempts else Attempt((EMPTY_HYPOTHESIS,), [], Faults())
        return merged(attempts, map(self._as_one, by_rank(attempts)))

    def _as_one(self, parts: Sequence[Hypothesis]) -> Hypothesis:
        text = ""
        for part in parts:
            text += space_between(text, part.text) + part.text
        return replace(joined(parts, self._setting.method), text=text)
