"""One run of `score`: windows of requests in, results out, in order."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import TYPE_CHECKING

from beamcli.errors import BeamcliError, InputError, RunError, UsageError
from beamcli.io.pairs import Request, Target
from beamcli.options import ScoreOptions
from beamcli.pipeline.decoding import up_to_an_error
from beamcli.pipeline.model import LoadedModel
from beamcli.pipeline.plan import make_plan
from beamcli.pipeline.relevance import check_scorable
from beamcli.results import EMPTY_HYPOTHESIS, Hypothesis, Result
from beamcli.text.sources import Source
from beamcli.text.tidying import NOT_TEXT, tidy

if TYPE_CHECKING:
    from beamcli.engine.batch import Batch, Outcome
    from beamcli.engine.workers import Workers

# Batches the size of this beam's: large enough for efficient products, and small enough that
# little is padding and the workers finish together.
_ROWS = 14


@dataclass
class _Line:
    """A request on its way to a result. The defaults are a blank line's."""

    request: Request
    prompt: str
    source: Source = field(default_factory=lambda: Source([], 0))
    ids: list[list[int]] = field(default_factory=list)
    cut: list[bool] = field(default_factory=list)  # by target
    outcome: Outcome | None = None
    error: BeamcliError | None = None


class ScoreJob:
    """Making one checks the options against the model; nothing is read until `run` is iterated."""

    def __init__(self, model: LoadedModel, options: ScoreOptions) -> None:
        if not isinstance(options, ScoreOptions):
            raise TypeError(f"scoring takes ScoreOptions, not {type(options).__name__}")
        check_scorable(options)
        self._model, self._options = model, options.for_decoding()
        self._plan = make_plan(self._options, model)
        self._targets = model.target_encoder(self._options)
        self._texts = model.target_decoder(self._options)
        self._source_encoder = lru_cache(16)(
            lambda prompt, cut: model.source_encoder(
                replace(self._options, prompt=prompt, truncate=cut or options.truncate)
            )
        )
        self._source_encoder(options.prompt, False)

    def run(
        self, windows: Iterable[Sequence[Request]], progress: Callable[[int], None]
    ) -> Generator[list[Result]]:
        stop = self._options.on_error == "stop"
        with self._model.engine.workers() as workers:
            for window in windows:
                lines = []
                for request in window:
                    lines.append(self._read(request))
                    if stop and lines[-1].error:
                        break
                self._score(lines, workers, progress)
                errors = [line.error for line in lines]
                yield from up_to_an_error(list(map(self._result, lines)), errors, stop)

    def _read(self, request: Request) -> _Line:
        targets = tuple(target._replace(text=tidy(target.text)) for target in request.targets)
        request = replace(request, source=tidy(request.source), targets=targets)
        prompt = self._model.prompt(self._options)
        if self._options.prompt is None and request.prompt is not None:
            prompt = request.prompt
        line = _Line(request, prompt, error=request.error)
        has_text = request.source.strip() or any(t.text.strip() or t.ids for t in targets)
        if has_text and targets and not all(target.ids == () for target in targets):
            try:
                self._encode(line)
            except (InputError, UsageError) as error:  # the latter for a record's own prompt
                line.error = InputError(error.message, request.line)
        return line

    def _encode(self, line: _Line) -> None:
        request = line.request
        sources = self._source_encoder(line.prompt, request.truncated)
        try:
            line.source = sources.encode(request.source, request.line, even_if_blank=True)
        except InputError as error:
            raise InputError(f"its source: {error.message}") from None
        encoded = [self._target_ids(target, request.vocabulary) for target in request.targets]
        line.ids, line.cut = [ids for ids, _ in encoded], [cut for _, cut in encoded]

    def _target_ids(self, target: Target, vocabulary: str | None) -> tuple[list[int], bool]:
        if not target.ids:
            return self._targets.encode(target.text)
        tokenizer, advice = self._model.tokenizer, "--by-text scores the text instead"
        if vocabulary not in (None, tokenizer.fingerprint) or max(target.ids) >= tokenizer.size:
            raise InputError(f"its ids are of another vocabulary than this model's; {advice}")
        if tidy(self._texts.text(target.ids)) != target.text:
            raise InputError(f"its ids do not spell its text; {advice}")
        return self._targets.fit(list(target.ids))

    def _score(self, lines: list[_Line], workers: Workers, progress: Callable[[int], None]) -> None:
        scored = [line for line in lines if line.ids]

        def work(batch: Batch) -> list[Outcome | RunError]:
            return batch.score(self._plan, [scored[index].ids for index in batch.indices])

        sources, batch_size = [line.source for line in scored], self._plan.batch_size
        outcomes = self._model.engine.start(work, sources, _ROWS, batch_size, workers)(progress)
        progress(len(lines) - len(scored))
        for line, outcome in zip(scored, outcomes, strict=True):
            if isinstance(outcome, RunError):
                line.error = RunError(outcome.message, line.request.line)
            else:
                line.outcome = outcome

    def _result(self, line: _Line) -> Result:
        request = line.request
        hypotheses = () if line.error else (EMPTY_HYPOTHESIS,) * len(request.targets)
        if line.outcome:
            hypotheses = tuple(
                Hypothesis(
                    text=target.text,
                    score=found.score,
                    logprob=found.logprob,
                    length=len(found.ids),
                    finished=target.finished and not cut,
                    ids=tuple(found.ids),
                    token_logprobs=tuple(found.token_logprobs),
                    group=target.group,
                )
                for target, cut, found in zip(
                    request.targets, line.cut, line.outcome.found, strict=True
                )
            )
        return Result(
            id=request.id,
            source=NOT_TEXT.sub("\ufffd", request.source),
            prompt=NOT_TEXT.sub("\ufffd", line.prompt),
            vocabulary=self._model.tokenizer.fingerprint,
            expected_length=line.outcome.expected_length if line.outcome else None,
            hypotheses=hypotheses,
            source_length=line.source.length,
            truncated=line.source.truncated or any(line.cut),
            error=line.error.message if line.error else request.skipped,
        )
