"""The one path of decoding and scoring: windows of items in, results out, in order."""

from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from itertools import accumulate, islice
from pathlib import Path
from threading import Event
from typing import Any, TypeVar, cast

from beamcli.declaration import given_files
from beamcli.engine.interface import Engine, Outcome, Plan, Priority
from beamcli.errors import InputError, RunError
from beamcli.options import DecodeOptions, ScoreOptions
from beamcli.pipeline.aligning import Aligner
from beamcli.pipeline.decoding import Decoding
from beamcli.pipeline.front_end import FrontEnd, Line, check_texts
from beamcli.pipeline.model import TextModel
from beamcli.pipeline.relevance import with_recommended
from beamcli.pipeline.scoring import Scoring
from beamcli.results import Result
from beamcli.text.sources import Source

Item = TypeVar("Item")
Answers = list[dict[int, Future[Outcome | RunError]]]  # for each plan, by the source's place
_KEPT_PLANS, _RANKED_AT_ONCE = 32, 32
_SHORT = 1000  # characters of a window that is urgent


class Pipeline:
    def __init__(self, model: TextModel, scheduler: Engine, cache: Path | None = None) -> None:
        """`cache` is a file for the choice of the heads that align words."""
        self.model, self.scheduler = model, scheduler
        self.aligner = Aligner(model, scheduler, cache)
        self._prepared: deque[tuple[object, FrontEnd]] = deque(maxlen=_KEPT_PLANS)

    def prepare(self, options: DecodeOptions | ScoreOptions) -> FrontEnd:
        """Check the options and read their files, unless that was done for a recent call."""
        files = list(map(self.model.files.version, given_files(options).values()))
        key = _identities(options), files, options, getattr(options, "has_chosen_beam", None)
        for known, front_end in list(self._prepared):
            if known == key:
                return front_end
        check_texts(options)
        if options.align:
            self.aligner.check()
        parts = self.model, self.scheduler.capabilities, self.aligner
        if isinstance(options, ScoreOptions):
            front_end = Scoring(*parts, options.for_decoding())
        else:
            if options.recommended:
                options = with_recommended(options, self.model.metadata)
            front_end = Decoding(*parts, options)
        self._prepared.append((key, front_end))
        return front_end

    def decoding(self, options: DecodeOptions) -> Decoding:
        return cast(Decoding, self.prepare(options))

    def run(
        self,
        front_end: FrontEnd,
        windows: Iterable[Sequence[Any]],
        progress: Callable[[float], None] = lambda lines: None,
        read_ahead: bool = False,
        first_id: int = 0,
        abandoned: Event | None = None,  # another thread may set it, to end the work
        admit: Callable[[Line], None] = lambda line: None,  # it may raise, before any search
    ) -> Generator[list[Result]]:
        """One list for each window. A line that stops the run raises after the lines before it."""
        is_ours, abandoned = abandoned is None, abandoned or Event()
        try:
            started = self._start_each(front_end, windows, first_id, abandoned, admit)
            for lines, promised in _one_ahead(started) if read_ahead else started:
                _finish(front_end, lines, promised, progress)
                priority = _priority(lines, Priority.OVERDUE)
                recordings, told = [line for line in lines if line.heard is not None], 0.0
                while True:
                    done = sum((line.heard or 0) if line.sources else 1 for line in recordings)
                    if done > told:
                        progress(done - told)
                    if not (waiting := [line for line in lines if line.sources]):
                        break
                    told = done
                    promised = self._submit(front_end, waiting, abandoned, priority)
                    _finish(front_end, waiting, promised, lambda lines: None)
                results = [line.result for line in lines]
                for index, line in enumerate(lines):
                    if line.error and front_end.stops_at_error:
                        yield results[:index]
                        raise line.error
                yield results
        finally:
            if is_ours:
                abandoned.set()

    def _start_each(
        self,
        front_end: FrontEnd,
        windows: Iterable[Sequence[Any]],
        first_id: int,
        abandoned: Event,
        admit: Callable[[Line], None],
    ) -> Iterator[tuple[list[Line], Answers]]:
        for window in windows:
            if isinstance(window, str):
                raise TypeError("a window is a list of lines, not one string")
            lines, is_last = [], False
            for line_id, item in enumerate(window, first_id):
                lines.append(front_end.read(item, line_id))
                admit(lines[-1])
                if is_last := bool(lines[-1].error) and front_end.stops_at_error:
                    break
            yield lines, self._submit(front_end, lines, abandoned, _priority(lines, Priority.USUAL))
            if is_last:
                return
            first_id += len(window)

    def _submit(
        self, front_end: FrontEnd, lines: list[Line], abandoned: Event, priority: Priority
    ) -> Answers:
        """Each source under its own plan. The places count the sources of all lines."""
        by_plan = defaultdict[Plan, dict[int, Source]](dict)
        for place, source in enumerate(source for line in lines for source in line.sources):
            by_plan[front_end.plan_of(source)][place] = source
        submit = self.scheduler.submit
        return [
            dict(zip(sources, submit(plan, [*sources.values()], abandoned, priority), strict=True))
            for plan, sources in by_plan.items()
        ]


def _priority(lines: list[Line], otherwise: Priority) -> Priority:
    is_short = sum(len(line.result.source) for line in lines) <= _SHORT
    return Priority.URGENT if is_short and not any(line.heard for line in lines) else otherwise


def _finish(
    front_end: FrontEnd, lines: list[Line], promised: Answers, progress: Callable[[float], None]
) -> None:
    """Wait for the lines' sources, make their texts, and then each line's result."""
    sources = [source for line in lines for source in line.sources]
    # A line counts as done with its last source.
    ends = zip(accumulate(len(line.sources) for line in lines), lines, strict=True)
    last_of_lines = {end - 1 for end, line in ends if line.sources and line.heard is None}
    found: dict[int, Outcome | RunError] = {}
    for futures in promised:
        # In the order in which they are searched, so that texts are made meanwhile
        order = sorted(futures, key=lambda place: -len(sources[place].ids))
        for first in range(0, len(order), _RANKED_AT_ONCE):
            places = order[first : first + _RANKED_AT_ONCE]
            found |= {place: futures[place].result() for place in reversed(places)}
            good = [place for place in places if isinstance(found[place], Outcome)]
            outcomes: list[Any] = [found[place] for place in good]
            ranked = front_end.rank([sources[place] for place in good], outcomes) if good else ()
            found |= zip(good, ranked, strict=True)
            progress(len(last_of_lines.intersection(places)))
    answers = (found[place] for place in range(len(sources)))
    progress(sum(line.heard is None for line in lines) - len(last_of_lines))
    for line in lines:
        outcomes = [
            Outcome((), None) if source.is_spare and isinstance(answer, RunError) else answer
            for source, answer in zip(line.sources, answers, strict=False)
        ]
        if error := next((answer for answer in outcomes if isinstance(answer, RunError)), None):
            line.error = RunError(error.message, line.number)
        line.searched, line.sources = line.sources, []
        if outcomes and not line.error:
            try:
                front_end.complete(line, outcomes)
            except InputError as refusal:
                line.error = InputError(refusal.message, line.number)
        if line.error:
            line.result = replace(line.result, hypotheses=(), error=line.error.message)


def _one_ahead(items: Iterator[Item]) -> Iterator[Item]:
    """Each item once the next has been made. If making one fails, the one before still comes."""
    held = list(islice(items, 1))
    while held:
        try:
            held += islice(items, 1)
        except Exception:
            yield held[0]
            raise
        yield held.pop(0)


def _identities(options: DecodeOptions | ScoreOptions) -> list[int]:
    """Of a user's objects. They are compared first, since == may not work on what they hold."""
    plugins = (
        options.method,
        getattr(options, "select", None),
        *(getattr(options, "rule", None) or ()),
    )
    return [0 if isinstance(plugin, str) else id(plugin) for plugin in plugins]
