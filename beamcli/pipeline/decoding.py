"""One run of `decode`: windows of lines in, results out, in order."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar

from beamcli.errors import BeamcliError, InputError, RunError
from beamcli.options import DecodeInput, DecodeOptions
from beamcli.pipeline.constraints import Guidance
from beamcli.pipeline.model import LoadedModel
from beamcli.pipeline.plan import make_plan
from beamcli.pipeline.reranking import select
from beamcli.results import EMPTY_HYPOTHESIS, Hypothesis, Result
from beamcli.text.sentences import rejoin, split_sentences
from beamcli.text.sources import Source
from beamcli.text.tidying import NOT_TEXT, tidy
from beamcli.text.tokenizers import LANGUAGE_TAG

if TYPE_CHECKING:
    from beamcli.engine.batch import Outcome
    from beamcli.engine.workers import Workers
    from beamcli.search.state import Found

Item = TypeVar("Item")
Window = Sequence[str | DecodeInput | InputError]  # an error stands for a line that was unreadable


@dataclass
class _Line:
    """An input line on its way to a result. The defaults are a blank line's."""

    id: int
    text: str
    parts: list[Source] = field(default_factory=list)  # several if it was split
    truncated: bool = False
    hypotheses: tuple[Hypothesis, ...] = (EMPTY_HYPOTHESIS,)
    expected_length: float | None = None
    end_steps: tuple[int, ...] = ()
    error: BeamcliError | None = None
    extra: Mapping[str, Any] = field(default_factory=dict)

    def take(self, answers: list[tuple[Outcome, tuple[Hypothesis, ...]]]) -> None:
        """One for each part."""
        outcomes, lists = zip(*answers, strict=True)
        self.hypotheses = lists[0] if len(lists) == 1 else rejoin(lists)
        self.end_steps = tuple(outcomes[0].end_steps)
        if outcomes[0].expected_length is not None:
            self.expected_length = sum(outcome.expected_length for outcome in outcomes)


def up_to_an_error(
    results: list[Result], errors: list[BeamcliError | None], stop: bool
) -> Iterator[list[Result]]:
    """A window's results. With `stop`, only those before its first error, which is then raised."""
    for index, error in enumerate(errors):
        if error and stop:
            yield results[:index]
            raise error
    yield results


def one_ahead(items: Iterator[Item]) -> Iterator[Item]:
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
        self,
        windows: Iterable[Window],
        progress: Callable[[int], None],
        read_ahead: bool,
        first_id: int,
    ) -> Generator[list[Result]]:
        with self._engine.workers() as workers:
            started = self._start_each(windows, workers, progress, first_id)
            for wait in one_ahead(started) if read_ahead else started:
                lines = wait()
                results, errors = list(map(self._result, lines)), [line.error for line in lines]
                yield from up_to_an_error(results, errors, self._stop_at_error)

    def _start_each(
        self,
        windows: Iterable[Window],
        workers: Workers,
        progress: Callable[[int], None],
        first_id: int,
    ) -> Iterator[Callable[[], list[_Line]]]:
        for window in windows:
            if isinstance(window, str):
                raise TypeError("a window is a list of lines, not one string")
            lines = list(self._read(window, first_id))
            yield self._start(lines, workers, progress)
            if self._stop_at_error and lines and lines[-1].error:
                return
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
                self._encode(line, own)
            except InputError as error:
                line.error = InputError(error.message, line_id + 1)
            yield line
            if line.error and self._stop_at_error:
                return

    def _encode(self, line: _Line, given: DecodeInput) -> None:
        inputs = [given]
        if self._options.split_long and self._sources.is_too_long(line.text):
            if given.terms or self._options.term or given.expected_length is not None:
                raise InputError("must be split, so its terms or expected length fit no one part")
            first, *others = split_sentences(line.text) or [""]
            if tag := LANGUAGE_TAG.match(first):
                others = [f"{tag[0]} {one}" for one in others]
            inputs = [DecodeInput(first, given.prefix), *(DecodeInput(one, "") for one in others)]
        sources = [self._sources.encode(tidy(own.source), line.id + 1) for own in inputs]
        line.truncated = any(source.truncated for source in sources)
        pairs = zip(sources, inputs, strict=True)
        line.parts = [self._guidance.add_to(source, own) for source, own in pairs if source.ids]

    def _start(
        self, lines: list[_Line], workers: Workers, progress: Callable[[int], None]
    ) -> Callable[[], list[_Line]]:
        """-> what waits for the search, and gives the lines with their answers"""
        plan, searched = self._plan, [line for line in lines if line.parts]
        sources = [source for line in searched for source in line.parts]
        answers = self._engine.start(
            lambda batch: batch.decode(plan),
            sources,
            plan.rows,
            plan.batch_size,
            workers,
            self._select,
        )

        def wait() -> list[_Line]:
            remaining = iter(answers(progress))
            for line in searched:
                own = list(islice(remaining, len(line.parts)))
                if error := next((one for one in own if isinstance(one, RunError)), None):
                    line.error = RunError(error.message, line.id + 1)
                else:
                    line.take(own)
            progress(len(lines) - len(sources))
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
            source_length=sum(source.length for source in line.parts),
            end_steps=line.end_steps,
            truncated=line.truncated,
            error=line.error.message if line.error else None,
            extra=line.extra,
        )
