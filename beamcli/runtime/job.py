"""One run of `decode`: windows of lines in, results out, in order."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar

from beamcli.errors import BeamcliError, InputError, RunError
from beamcli.options import DecodeInput, DecodeOptions
from beamcli.results import EMPTY_HYPOTHESIS, Hypothesis, Result
from beamcli.runtime.guidance import Guidance
from beamcli.runtime.loaded import LoadedModel
from beamcli.runtime.plan import make_plan
from beamcli.runtime.selection import select
from beamcli.text.lines import NOT_TEXT
from beamcli.text.sources import Source, tidy

if TYPE_CHECKING:
    from beamcli.runtime.batch import Outcome
    from beamcli.runtime.workers import Workers
    from beamcli.search.pools import Found

Item = TypeVar("Item")
Window = Sequence[str | DecodeInput | InputError]  # an error stands for a line that was unreadable


@dataclass
class _Line:
    """An input line on its way to a result. The defaults are a blank line's."""

    id: int
    text: str
    source: Source = field(default_factory=lambda: Source([], 0))
    hypotheses: tuple[Hypothesis, ...] = (EMPTY_HYPOTHESIS,)
    expected_length: float | None = None
    end_steps: tuple[int, ...] = ()
    error: BeamcliError | None = None
    extra: Mapping[str, Any] = field(default_factory=dict)


def up_to_an_error(
    results: list[Result], errors: list[BeamcliError | None], stop: bool
) -> Iterator[list[Result]]:
    """A window's results. With `stop`, only those before its first error, which is then raised."""
    for index, error in enumerate(errors):
        if error and stop:
            yield results[:index]
            raise error
    yield results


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


class DecodeJob:
    """Making one checks the options against the model; nothing is read until `run` is iterated."""

    def __init__(self, model: LoadedModel, options: DecodeOptions) -> None:
        self._engine, self._options = model.engine, options
        self._guidance = Guidance(model, options)
        self._plan = make_plan(options, model, self._guidance.bans)
        self._prompt = model.prompt(options)
        self._sources = model.source_encoder(options)
        self._targets = model.target_decoder(options)
        self._vocabulary = model.tokenizer.fingerprint
        self._stop_at_error = options.on_error == "stop"

    def run(
        self, windows: Iterable[Window], progress: Callable[[int], None], read_ahead: bool
    ) -> Iterator[list[Result]]:
        with self._engine.workers() as workers:
            started = self._start_each(windows, workers, progress)
            for wait in _one_ahead(started) if read_ahead else started:
                lines = wait()
                results, errors = list(map(self._result, lines)), [line.error for line in lines]
                yield from up_to_an_error(results, errors, self._stop_at_error)

    def _start_each(
        self, windows: Iterable[Window], workers: Workers, progress: Callable[[int], None]
    ) -> Iterator[Callable[[], list[_Line]]]:
        first_id = 0
        for window in windows:
            if isinstance(window, str):
                raise TypeError("a window is a list of lines, not one string")
            yield self._start(list(self._read(window, first_id)), workers, progress)
            first_id += len(window)

    def _read(self, window: Window, first_id: int) -> Iterator[_Line]:
        for line_id, given in enumerate(window, first_id):
            line = _Line(line_id, "")
            try:
                if isinstance(given, InputError):
                    raise given
                if not isinstance(given, str | DecodeInput):
                    raise TypeError(f"line {line_id + 1} is {type(given).__name__}, not str")
                own = DecodeInput(given) if isinstance(given, str) else given
                line.text, line.extra = tidy(own.source), own.extra
                source = self._sources.encode(line.text, line_id + 1)
                line.source = self._guidance.add_to(source, own) if source.ids else source
            except InputError as error:
                line.error = InputError(error.message, line_id + 1)
            yield line
            if line.error and self._stop_at_error:
                return

    def _start(
        self, lines: list[_Line], workers: Workers, progress: Callable[[int], None]
    ) -> Callable[[], list[_Line]]:
        """-> what waits for the search, and gives the lines with their answers"""
        plan, searched = self._plan, [line for line in lines if line.source.ids]
        sources = [line.source for line in searched]
        answers = self._engine.start(
            lambda batch: batch.decode(plan),
            sources,
            plan.rows,
            plan.batch_size,
            workers,
            self._select,
        )

        def wait() -> list[_Line]:
            for line, answer in zip(searched, answers(progress), strict=True):
                if isinstance(answer, RunError):
                    line.error = RunError(answer.message, line.id + 1)
                else:
                    outcome, line.hypotheses = answer
                    line.expected_length = outcome.expected_length
                    line.end_steps = tuple(outcome.end_steps)
            progress(len(lines) - len(searched))
            return lines

        return wait

    def _select(self, outcome: Outcome) -> tuple[Outcome, tuple[Hypothesis, ...]]:
        return outcome, select(list(map(self._hypothesis, outcome.found)), self._options)

    def _hypothesis(self, found: Found) -> Hypothesis:
        return Hypothesis(
            text=self._targets.text(found.ids),
            score=found.score,
            logprob=found.logprob,
            length=len(found.ids),
            finished=not found.capped,
            ids=tuple(found.ids),
            token_logprobs=tuple(found.token_logprobs),
            group=found.group,
        )

    def _result(self, line: _Line) -> Result:
        return Result(
            id=line.id,
            source=NOT_TEXT.sub("\ufffd", line.text),
            prompt=self._prompt,
            vocabulary=self._vocabulary,
            expected_length=line.expected_length,
            hypotheses=() if line.error else line.hypotheses,
            source_length=line.source.length,
            end_steps=line.end_steps,
            truncated=line.source.truncated,
            error=line.error.message if line.error else None,
            extra=line.extra,
        )
