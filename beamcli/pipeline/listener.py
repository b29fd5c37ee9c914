"""The searches of one piece of a recording, with the checks and the remedies that sound has."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING

from beamcli.errors import InputError
from beamcli.options import DecodeInput
from beamcli.pipeline.attempts import Attempt, Reader, Setting, Task
from beamcli.pipeline.checks import Faults
from beamcli.pipeline.joining import joined
from beamcli.pipeline.media import MediaEncoder
from beamcli.pipeline.remedies import Remedies, without_repeats
from beamcli.pipeline.rounds import Rounds, together
from beamcli.results import Hypothesis, Segment
from beamcli.text.sources import Source
from beamcli.text.words import is_unspaced

if TYPE_CHECKING:
    from beamcli.io.voice import Piece

_LONGEST_WORD = 2.5  # seconds of speech, from one word's start to the next
_CRAMMED_WORDS, _CRAMMED = 4, 0.2  # no one says so many words in so many seconds
_NEAR = 5.0  # seconds to a pause, at which the sound is cut in preference to a word's start
_BLUR, _SHORTEST = 0.8, 2.5  # seconds by which a word's time may be off, and of a sound alone


class Listener(Reader):
    def __init__(
        self, setting: Setting, line: DecodeInput, piece: "Piece", language: str | None
    ) -> None:
        super().__init__(setting, line, None)
        self._piece, self.language, config = piece, language, setting.model.metadata.config
        self._rate, self._is_timed = config["sampling_rate"], "timing_heads" in config
        self._token_texts = cache(setting.model.targets.token_texts)
        self._pauses = [0.0, *accumulate(end - start for start, end in piece.spans)]

    def encode(self, text: str) -> Source:
        assert isinstance(self.setting.encoder, MediaEncoder)
        return self.setting.encoder.of_sound(text, self._piece.samples)

    def attempt(self, task: Task) -> Rounds[Attempt]:
        task = task._replace(variant=task.variant._replace(language=self.language))
        attempt = yield from super().attempt(task)
        self.language = self.language or attempt.searches[0][1].language
        if not attempt.hypotheses:
            return attempt
        return attempt._replace(
            faults=self._with_faults_of_sound(attempt.faults, attempt.hypotheses[0])
        )

    def words(self, output: Hypothesis) -> list[Segment]:
        """Each within one stretch of speech, at its time in the recording."""
        found = []
        for start, end, text in self._words(output).values():
            index = min(bisect_right(self._pauses, (start + end) / 2), len(self._pauses) - 1) - 1
            (first, last), offset = self._piece.spans[index], self._pauses[index]
            start, end = (min(max(first + time - offset, first), last) for time in (start, end))
            found.append(Segment(start, end, text))
        return found

    def heard_again(self, best: Attempt) -> Rounds[Attempt | None]:
        """The stretches of speech at the first fault, each by itself.

        A model skips and invents less in a short sound.
        """
        task, output, options = best.task, best.hypotheses[0], self.setting.options
        is_steered = options.min_length or options.max_length or options.stop_text
        if not task or is_steered or task.line.prefix or task.line.terms:
            return None
        doubts = ((start, end) for _, start, end in self._doubts(output))
        start, end = min(doubts, default=(self._pauses[-1] / 2, 0))
        if best.faults["loop"] or best.faults["capped"]:
            start, end = min(start, self._loop_start(output)), self._pauses[-1]
        cuts = self._cuts(output, start, end)
        if cuts == [0, self._pauses[-1]]:
            return None
        new = yield from together(self._heard_alone(task, *times) for times in pairwise(cuts))
        words = self._words(output)  # each is kept or replaced whole, with its marks
        places, middles = [*words, output.length], [(a + b) / 2 for a, b, _ in words.values()]
        first, last = (places[bisect_left(middles, time)] for time in (cuts[0], cuts[-1]))
        last = output.length if cuts[-1] == self._pauses[-1] else last
        parts = [_part(output, slice(first)), *new, _part(output, slice(last, None))]
        *parts, final = [part for part in parts if part.ids]
        end_id = self.setting.model.metadata.end_id
        parts = [_part(part, slice(part.length - (part.ids[-1] == end_id))) for part in parts]
        whole = joined([*parts, final], self.setting.method)
        whole = replace(whole, text=self.setting.model.targets.text(whole.ids))
        faults = self.setting.checks.faults(task.sentence, best.searches[0][0], whole)
        return best._replace(hypotheses=(whole,), faults=self._with_faults_of_sound(faults, whole))

    def _heard_alone(self, task: Task, start: float, end: float) -> Rounds[Hypothesis]:
        samples = self._piece.samples[int(start * self._rate) : int(end * self._rate)]
        piece = self._piece._replace(samples=samples, spans=((0, end - start),))
        inner = Listener(self.setting, task.line, piece, self.language)
        trial = yield from inner.attempt(task._replace(is_spare=True))
        if not trial.hypotheses:
            raise InputError("has no output")  # and so the remedy is passed over
        times = trial.hypotheses[0].token_times
        return replace(
            trial.hypotheses[0], token_times=tuple((start + a, start + b) for a, b in times)
        )

    def _with_faults_of_sound(self, faults: Faults, output: Hypothesis) -> Faults:
        options = self.setting.options
        is_bare = (options.plain and not options.repair) or self.setting.treatment.is_dictated
        if is_bare or not self._is_timed:
            return faults
        codes = Faults(code for code, *_ in self._doubts(output))
        if not output.finished or options.stop_text:
            return faults
        # People do repeat themselves, but they take time over it.
        return codes + Faults(
            {c: n for c, n in faults.items() if c != "loop" or codes["hallucination"]}
        )

    def _doubts(self, output: Hypothesis) -> Iterator[tuple[str, float, float]]:
        """Speech without words, and words without speech, each with its start and its end."""
        starts = [*(word.start for word in self._words(output).values()), self._pauses[-1]]
        for start, end in pairwise([0.0, *starts]):
            if end - start > _LONGEST_WORD:
                yield "omission", start, end
        for start, end in zip(starts, starts[_CRAMMED_WORDS:], strict=False):
            if end - start < _CRAMMED:
                yield "hallucination", start, end

    def _loop_start(self, output: Hypothesis) -> float:
        """Of the first run of tokens that comes again."""
        runs = list(zip(output.ids, output.ids[1:], output.ids[2:], strict=False))
        place = next((at for at, run in enumerate(runs) if runs.count(run) > 2), len(runs))
        return output.token_times[place][0]

    def _cuts(self, output: Hypothesis, start: float, end: float) -> list[float]:
        """The pauses around and within those times. Far from any, a word's start serves."""
        words = [word.start for word in self._words(output).values()]
        middle = min((start + end) / 2, self._pauses[-1] - 0.01)
        before = max(time for time in self._pauses if time <= min(start + _BLUR, middle))
        after = min(time for time in self._pauses if time > max(end - _BLUR, middle))
        if before < start - _NEAR:
            before = max([before, *(time for time in words if time <= start - 1)])
        if after > end + _NEAR:
            after = min([after, *(time for time in words if time >= end + 1)])
        cuts = [before]
        for time in self._pauses:
            if cuts[-1] + _SHORTEST <= time <= after - _SHORTEST:
                cuts.append(time)
        return [*cuts, after]

    def _words(self, output: Hypothesis) -> dict[int, Segment]:
        """By the places of their first tokens, at their times in the piece.

        A mark's time is the pause after its word.
        """
        words, room, first, done = dict[int, Segment](), len(output.text), 0, 0
        tokens = zip(self._token_texts(output.ids), output.token_times, strict=True)
        for place, (text, (start, end)) in enumerate(tokens):
            text, room = text[:room], max(room - len(text), 0)  # a stop text is cut off
            if not text:  # such as the first bytes of a character
                continue
            if not words and not is_unspaced(text[0]):
                text = f" {text}"
            if not words or text[0].isspace() or is_unspaced(text[0]):
                words[first := done] = Segment(start, end, text)
            else:
                last, is_spoken = words[first], any(map(str.isalnum, text))
                words[first] = Segment(last.start, end if is_spoken else last.end, last.text + text)
            done = place + 1
        return words


def _part(output: Hypothesis, places: slice) -> Hypothesis:
    logprobs = output.token_logprobs[places]
    return replace(
        output,
        ids=output.ids[places],
        token_logprobs=logprobs,
        token_times=output.token_times[places],
        logprob=sum(logprobs),
    )


_OF_SOUND = "loop", "hallucination", "omission"
REMEDIES: Remedies = [
    (_OF_SOUND, Listener.heard_again),
    (_OF_SOUND, Listener.heard_again),  # for the next fault
    (("loop",), without_repeats),
]
