"""One run of `decode`: windows of lines in, results out, in order."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from beamcli.errors import BeamcliError, InputError, RunError
from beamcli.models.metadata import Metadata
from beamcli.options import DecodeOptions
from beamcli.results import EMPTY_HYPOTHESIS, Hypothesis, Result
from beamcli.runtime.plan import make_plan
from beamcli.text.lines import NOT_TEXT
from beamcli.text.sources import Source, SourceEncoder, tidy
from beamcli.text.targets import TargetDecoder
from beamcli.text.tokenizers import Tokenizer

if TYPE_CHECKING:
    from beamcli.runtime.engine import Engine, Outcome


class DecodeJob:
    """Making one checks the options against the model; nothing is read until `run` is iterated."""

    def __init__(
        self, engine: Engine, tokenizer: Tokenizer, metadata: Metadata, options: DecodeOptions
    ) -> None:
        self._engine = engine
        self._plan = make_plan(options, metadata)
        self._prompt = metadata.prompt if options.prompt is None else options.prompt
        self._sources = SourceEncoder(
            tokenizer, self._prompt, metadata.end_id, metadata.max_source_length, options.truncate
        )
        self._targets = TargetDecoder(tokenizer, metadata.silent_ids)
        self._vocabulary = tokenizer.fingerprint
        self._stop_at_error = options.on_error == "stop"

    def run(
        self, windows: Iterable[Sequence[str]], progress: Callable[[int], None]
    ) -> Iterator[list[Result]]:
        first_id = 0
        with self._engine.workers() as workers:
            for window in windows:
                lines = {line_id: tidy(line) for line_id, line in enumerate(window, first_id)}
                first_id += len(lines)
                sources, errors = self._encode(lines)
                searched = {line_id: source for line_id, source in sources.items() if source.ids}
                progress(len(lines) - len(searched))
                answers = self._engine.search(
                    list(searched.values()), self._plan, workers, progress
                )
                outcomes = dict(zip(searched, answers, strict=True))
                for line_id, outcome in outcomes.items():
                    if outcome.failure:
                        errors[line_id] = RunError(outcome.failure, line_id + 1)

                results: list[Result] = []
                for line_id, line in lines.items():
                    result = self._unanswered(line_id, line)
                    if line_id not in errors:
                        results.append(
                            self._answer(result, sources[line_id], outcomes.get(line_id))
                        )
                    elif self._stop_at_error:
                        yield results
                        raise errors[line_id]
                    else:
                        results.append(replace(result, error=errors[line_id].message))
                yield results

    def _encode(self, lines: dict[int, str]) -> tuple[dict[int, Source], dict[int, BeamcliError]]:
        sources: dict[int, Source] = {}
        errors: dict[int, BeamcliError] = {}
        for line_id, line in lines.items():
            try:
                sources[line_id] = self._sources.encode(line, line_id + 1)
            except InputError as error:
                errors[line_id] = error
                if self._stop_at_error:
                    break
        return sources, errors

    def _unanswered(self, line_id: int, line: str) -> Result:
        source = NOT_TEXT.sub("\ufffd", line)
        return Result(id=line_id, source=source, prompt=self._prompt, vocabulary=self._vocabulary)

    def _answer(self, result: Result, source: Source, outcome: Outcome | None) -> Result:
        """A blank line has no outcome."""
        result = replace(result, truncated=source.truncated)
        if outcome is None:
            return replace(result, hypotheses=(EMPTY_HYPOTHESIS,))
        hypotheses = tuple(
            Hypothesis(
                text=self._targets.text(found.ids),
                score=found.score,
                logprob=found.logprob,
                length=len(found.ids),
                finished=len(found.ids) < self._plan.cap(source.length),
                ids=tuple(found.ids),
                token_logprobs=tuple(found.token_logprobs),
            )
            for found in outcome.found
        )
        return replace(result, hypotheses=hypotheses, expected_length=outcome.expected_length)
