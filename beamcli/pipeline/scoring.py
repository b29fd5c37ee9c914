"""The front end of `score`: from a source with its targets to token ids, and back to a result."""

from dataclasses import replace
from functools import lru_cache

from beamcli.engine.interface import Capabilities, Outcome
from beamcli.errors import InputError, UsageError
from beamcli.io.pairs import Request, Target
from beamcli.options import DecodeOptions
from beamcli.pipeline.front_end import FrontEnd, Line
from beamcli.pipeline.model import TextModel
from beamcli.pipeline.plan import make_plan
from beamcli.pipeline.relevance import check_scorable
from beamcli.results import EMPTY_HYPOTHESIS, Result
from beamcli.text.sources import SourceEncoder
from beamcli.text.targets import TargetEncoder
from beamcli.text.tidying import NOT_TEXT, tidy

# Batches the size of this beam's: large enough for efficient products, and small enough that
# little is padding and the workers finish together.
_ROWS = 14


class Scoring(FrontEnd):
    def __init__(self, model: TextModel, engine: Capabilities, options: DecodeOptions) -> None:
        check_scorable(options.method)
        self._model, self._options, self._is_path = (
            model,
            options,
            model.metadata.modality != "text",
        )
        self.plan = replace(make_plan(options, model, engine), rows=_ROWS)
        self._texts, self._encoders = model.target_decoder(options), lru_cache(16)(self._prepare)
        self._encoders(model.prompt(options), False, True)

    def _prepare(
        self, prompt: str, is_cut: bool, has_source: bool
    ) -> tuple[SourceEncoder, TargetEncoder]:
        options = replace(self._options, prompt=prompt)
        if not (
            has_source or prompt or options.template or options.chat or options.system is not None
        ):
            options = replace(
                options, chat=None if self._is_path else False
            )  # plain text is no reply
        cutting = replace(options, truncate=is_cut or options.truncate)
        sources = self._model.source_encoder(cutting, is_scored=True)
        return sources, self._model.target_encoder(options, has_source)

    def read(self, item: Request, line_id: int) -> Line:
        targets = tuple(target._replace(text=tidy(target.text)) for target in item.targets)
        request = replace(item, source=tidy(item.source, self._is_path), targets=targets)
        prompt = self._model.prompt(self._options)
        if self._options.prompt is None and request.prompt is not None:
            prompt = request.prompt
        blank = Result(
            id=request.id,
            source=NOT_TEXT.sub("\ufffd", request.source),
            prompt=NOT_TEXT.sub("\ufffd", prompt),
            vocabulary=self._model.tokenizer.fingerprint,
            hypotheses=(EMPTY_HYPOTHESIS,) * len(targets),
            error=request.skipped,
        )
        line = Line(request.line, blank, error=request.error)
        has_text = request.source.strip() or any(t.text.strip() or t.ids for t in targets)
        if has_text and targets and not all(target.ids == () for target in targets):
            try:
                self._encode(line, request, prompt)
            except (InputError, UsageError) as error:  # the latter for a record's own prompt
                line.error = InputError(error.message, request.line)
        return line

    def complete(self, line: Line, outcomes: list[Outcome]) -> None:
        ((scored, expected_length, *_),) = outcomes
        hypotheses = tuple(
            replace(found, text=given.text, finished=given.finished, group=given.group)
            for found, given in zip(scored, line.result.hypotheses, strict=True)
        )
        line.result = replace(line.result, hypotheses=hypotheses, expected_length=expected_length)

    def _encode(self, line: Line, request: Request, prompt: str) -> None:
        encoder, targets = self._encoders(prompt, request.truncated, bool(request.source.strip()))
        try:
            source = encoder.encode(request.source, request.line, even_if_blank=True)
        except InputError as error:
            raise InputError(f"its source: {error.message}") from None
        line.result = replace(line.result, source_length=source.length, truncated=source.truncated)
        taken = len(source.ids) - 1 if self._model.metadata.is_language_model else 0
        encoded = (
            targets.fit(self._checked_ids(target, request.vocabulary), taken)
            if target.ids
            else targets.encode(target.text, taken)
            for target in request.targets
        )
        ids, cuts = zip(*encoded, strict=True)
        ids = tuple(row or [self._model.metadata.end_id] for row in ids)  # an empty continuation
        given = tuple(
            replace(EMPTY_HYPOTHESIS, text=t.text, finished=t.finished and not cut, group=t.group)
            for t, cut in zip(request.targets, cuts, strict=True)
        )
        line.sources = [replace(source, targets=ids)]
        line.result = replace(
            line.result, hypotheses=given, truncated=source.truncated or any(cuts)
        )

    def _checked_ids(self, target: Target, vocabulary: str | None) -> list[int]:
        assert target.ids
        tokenizer, advice = self._model.tokenizer, "--by-text scores the text instead"
        if vocabulary not in (None, tokenizer.fingerprint) or max(target.ids) >= tokenizer.size:
            raise InputError(f"its ids are of another vocabulary than this model's; {advice}")
        if self._model.metadata.end_id in target.ids[:-1]:
            raise InputError(f"it was decoded sentence by sentence; {advice}")
        spelt, is_stopped = (
            tidy(self._texts.text(target.ids)),
            target.ids[-1] != self._model.metadata.end_id,
        )
        if spelt != target.text and not (is_stopped and spelt.startswith(target.text)):
            raise InputError(f"its ids do not spell its text; {advice}")
        return list(target.ids)
