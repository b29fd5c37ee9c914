"""The searches of one piece of a recording, with the checks and the remedies that sound has."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING

from beamcli.options import DecodeInput
from beamcli.pipeline.attempts import Attempt, Reader, Setting, Task
from beamcli.pipeline.checks import Faults
from beamcli.pipeline.joining import joined
from beamcli.pipeline.media import MediaEncoder
from beamcli.pipeline.remedies import Remedies, without_repeats
from beamcli.pipeline.rounds import Rounds
from beamcli.results import Hypothesis, Segment
from beamcli.text.sources import Source
from beamcli.text.words import is_unspaced

if TYPE_CHECKING:
    from beamcli.io.voice import Piece

_LONGEST_WORD = 2.5  # seconds of speech, from one word's start to the next
_CRAMMED_WORDS, _CRAMMED = 4, 0.2  # no one says so many words in so many seconds
_NEAR = 3.0  # seconds to a pause, at which the sound is cut in preference to a word's start


class Listener(Reader):
    def __init__(self, setting: Setting, line: DecodeInput, piece: "Piece") -> None:
        super().__init__(setting, line, 0, None)
        self._piece, self.language, config = piece, None, setting.model.metadata.config
        self._rate, self._is_timed = config["sampling_rate"], "timing_heads" in config
        self._pauses = [0.0, *accumulate(end - start for start, end in piece.spans)]

    def encode(self, text: str) -> Source:
        assert isinstance(self.setting.encoder, MediaEncoder)
        return self.setting.encoder.of_sound(text, self._piece.samples)

    def attempt(self, task: Task) -> Rounds[Attempt]:
        task = task._replace(
            variant=task.variant._replace(language=task.variant.language or self.language)
        )
        attempt = yield from super().attempt(task)
        self.language = task.variant.language or attempt.searches[0][1].language
        if not attempt.hypotheses:
            return attempt
        return attempt._replace(
            faults=self._with_faults_of_sound(attempt.faults, attempt.hypotheses[0])
        )

    def words(self, output: Hypothesis) -> list[Segment]:
        """Each within one stretch of speech, at its time in the recording."""
        found = []
        for start, end, text in self._words(output):
            index = min(bisect_right(self._pauses, (start + end) / 2), len(self._pauses) - 1) - 1
            (first, last), offset = self._piece.spans[index], self._pauses[index]
            start, end = (min(max(first + time - offset, first), last) for time in (start, end))
            found.append(Segment(start, end, text))
        return found

    def heard_again(self, best: Attempt) -> Rounds[Attempt | None]:
        """The sound around the first fault, by itself. A model skips and invents less in a short one."""
        task, output, options = best.task, best.hypotheses[0], self.setting.options
        is_steered = options.min_length or options.max_length or options.stop_text
        if not task or is_steered or task.line.prefix or task.line.terms:
            return None
        places = sorted(place for _, *place in self._doubts(output))
        start, end = places[0] if places else (self._pauses[-1] / 2, 0)
        if best.faults["loop"] or best.faults["capped"]:
            start, end = min(start, self._loop_start(output)), self._pauses[-1]
        start, end = self._widened(output, start, end)
        if end - start >= self._pauses[-1]:
            return None
        samples = self._piece.samples[int(start * self._rate) : int(end * self._rate)]
        inner = Listener(
            self.setting,
            task.line,
            self._piece._replace(samples=samples, spans=((0, end - start),)),
        )
        inner.language = self.language
        trial = yield from inner.attempt(task._replace(is_spare=True))
        if not trial.hypotheses:
            return None
        middles = [sum(times) / 2 for times in output.token_times]
        first, last = bisect_left(middles, start), bisect_right(middles, end + 0.01)
        new = trial.hypotheses[0]
        new = replace(new, token_times=tuple((start + a, start + b) for a, b in new.token_times))
        if last < len(output.ids):
            new = _part(new, slice(new.length - new.finished))
        parts = _part(output, slice(first)), new, _part(output, slice(last, None))
        whole = joined([part for part in parts if part.ids], self.setting.method)
        whole = replace(
            whole, text=self.setting.model.targets.text(whole.ids), finished=new.finished
        )
        faults = self.setting.checks.faults(task.sentence, best.searches[0][0], whole)
        return best._replace(hypotheses=(whole,), faults=self._with_faults_of_sound(faults, whole))

    def _with_faults_of_sound(self, faults: Faults, output: Hypothesis) -> Faults:
        options = self.setting.options
        if not self._is_timed or (options.plain and not options.repair) or options.choices:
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
        starts = [*(word.start for word in self._words(output)), self._pauses[-1]]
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

    def _widened(self, output: Hypothesis, start: float, end: float) -> tuple[float, float]:
        """To the pauses around it, or else by a few words."""
        words = [word.start for word in self._words(output)]
        before = max(time for time in self._pauses if time <= start + 0.2)
        after = min(time for time in self._pauses if time >= end - 0.2)
        if before < start - _NEAR:
            before = max([before, *(time for time in words if time <= start - 1)])
        if after > end + _NEAR:
            after = min([after, *(time for time in words if time >= end + 1)])
        if after <= before:  # it lies at a pause
            return self._widened(output, max(start - 0.5, -0.2), min(end + 0.5, self._pauses[-1]))
        return before, after

    def _words(self, output: Hypothesis) -> list[Segment]:
        """At their times in the piece. A mark's time is the pause after its word."""
        words, room = list[Segment](), len(output.text)
        texts = self.setting.model.targets.token_texts(output.ids)
        for text, (start, end) in zip(texts, output.token_times, strict=True):
            text, room = text[:room], max(room - len(text), 0)  # a stop text is cut off
            if not words and text and not is_unspaced(text[0]):
                text = f" {text}"
            if text and (not words or text[0].isspace() or is_unspaced(text[0])):
                words.append(Segment(start, end, text))
            elif text:
                last, is_spoken = words[-1], any(map(str.isalnum, text))
                words[-1] = Segment(last.start, end if is_spoken else last.end, last.text + text)
        return words


def _part(output: Hypothesis, places: slice) -> Hypothesis:
    ids, logprobs, times = (
        each[places] for each in (output.ids, output.token_logprobs, output.token_times)
    )
    return replace(
        output, ids=ids, token_logprobs=logprobs, token_times=times, logprob=sum(logprobs)
    )


_OF_SOUND = "loop", "hallucination", "omission"
REMEDIES: Remedies = [
    (_OF_SOUND, Listener.heard_again),
    (_OF_SOUND, Listener.heard_again),  # for the next fault
    (("loop",), without_repeats),
]
