"""The front end of `score`: from a source with its targets to token ids, and back to a result."""

from dataclasses import replace
from functools import lru_cache
from itertools import islice
from typing import Any

from beamcli.engine.interface import Capabilities
from beamcli.errors import InputError, UsageError
from beamcli.io.pairs import Request, Target
from beamcli.messages import Message
from beamcli.options import DecodeInput, DecodeOptions
from beamcli.pipeline.aligning import Aligner, faults_of, with_links
from beamcli.pipeline.checks import in_order
from beamcli.pipeline.front_end import FrontEnd, Line, check_texts
from beamcli.pipeline.joining import joined
from beamcli.pipeline.model import TextModel
from beamcli.pipeline.plan import make_plan
from beamcli.pipeline.relevance import check_scorable
from beamcli.pipeline.rounds import Rounds
from beamcli.pipeline.treatment import Treatment
from beamcli.pipeline.variants import SCORING_ROWS
from beamcli.results import EMPTY_HYPOTHESIS, Hypothesis, Result
from beamcli.text.sources import Source, SourceEncoder
from beamcli.text.targets import TargetEncoder
from beamcli.text.tidying import legible, tidy


class Scoring(FrontEnd):
    def __init__(
        self, model: TextModel, engine: Capabilities, aligner: Aligner, options: DecodeOptions
    ) -> None:
        check_scorable(options.method)
        self._model, self._options, self._aligner = model, options, aligner
        self._is_path = model.metadata.modality != "text"
        self.plan = replace(make_plan(options, model, engine), rows=SCORING_ROWS)
        self._texts, self._encoders = model.target_decoder(options), lru_cache(16)(self._prepare)
        self._encoders(model.prompt(options), False, True, (), ())

    def _prepare(
        self,
        prompt: str,
        is_cut: bool,
        has_source: bool,
        read_with: tuple[tuple[str, Any], ...],
        messages: tuple[Message, ...],
    ) -> tuple[SourceEncoder, TargetEncoder]:
        options = replace(self._model.with_prompt(self._options, prompt), **dict(read_with))
        check_texts(options)  # which now hold a record's own
        is_instructed = prompt or options.template or options.chat or options.system is not None
        if not (has_source or is_instructed):  # plain text is no reply
            options = replace(options, chat=None if self._is_path else False)
        cutting = replace(options, truncate=is_cut or options.truncate)
        sources = self._model.source_encoder(cutting, is_scored=True)
        if messages:
            sources = self._model.chat_encoder(cutting, messages, is_scored=True)
        return sources, self._model.target_encoder(options, has_source)

    def read(self, item: Request, line_id: int) -> Line:
        targets = tuple(target._replace(text=tidy(target.text)) for target in item.targets)
        request = replace(item, source=tidy(item.source, self._is_path), targets=targets)
        prompt = self._model.prompt(self._options)
        if self._options.prompt is None and request.prompt is not None:
            prompt = request.prompt
        own = {name: value for name, value in request.read_with if value is not None}
        talk = [{"role": role, "content": text} for role, text in request.messages]
        blank = Result(
            id=request.id,
            source=legible(request.source),
            prompt=legible(prompt),
            vocabulary=self._model.tokenizer.fingerprint,
            hypotheses=(EMPTY_HYPOTHESIS,) * len(targets),
            error=request.skipped,
            read_with=own | self._model.read_with(self._options),
            extra={"messages": talk} if talk else {},
        )
        line = Line(request.line, blank, error=request.error)
        has_text = request.source.strip() or any(t.text.strip() or t.ids for t in targets)
        if has_text and targets and not all(target.ids == () for target in targets):
            try:
                line.rounds = self._scored(line, request, prompt)
                self.complete(line, None)
            except (InputError, UsageError) as error:  # the latter for a record's own prompt
                line.error = InputError(error.message, request.line)
        return line

    def _scored(self, line: Line, request: Request, prompt: str) -> Rounds[Result]:
        """A target that was decoded in parts is scored in those, each under its own source."""
        check_texts(DecodeInput("", messages=line.result.extra.get("messages")))
        read_with, has_source = tuple(line.result.read_with.items()), bool(request.source.strip())
        encoder, encoding = self._encoders(
            prompt, request.truncated, has_source, read_with, request.messages
        )
        if self._model.metadata.modality == "audio" and any(t.ids for t in request.targets):
            _encoded(encoder, request.source)  # --by-text would not cure its faults
        sources, targets = dict[str, Source](), dict[str, list[list[int]]]()
        places: list[list[tuple[str, int, bool]]] = []  # each part's source, rank there and cut
        for target in request.targets:
            places.append([])
            for text, given in self._parts(target, request):
                if text not in sources:
                    sources[text], targets[text] = _encoded(encoder, text), []
                taken = len(sources[text].ids) - 1 if self._model.metadata.is_language_model else 0
                ids, is_cut = (
                    encoding.fit(given, taken) if given else encoding.encode(target.text, taken)
                )
                places[-1].append((text, len(targets[text]), is_cut))
                targets[text].append(ids or [self._model.metadata.end_id])  # an empty continuation
        answers = yield [replace(sources[text], targets=tuple(targets[text])) for text in sources]
        outcomes = dict(zip(sources, answers, strict=True))

        def hypothesis(target: Target, parts: list[tuple[str, int, bool]]) -> Hypothesis:
            found = [outcomes[text].hypotheses[rank] for text, rank, _ in parts]
            whole = joined(found, self.plan.ranking.method)
            finished = target.finished and not any(is_cut for *_, is_cut in parts)
            kept = {"text": target.text, "group": target.group, "parts": target.parts}
            return replace(whole, finished=finished, **kept)  # type: ignore[arg-type]

        hypotheses, codes = list(map(hypothesis, request.targets, places)), list[str]()
        for index, parts in enumerate(places if self._options.align else ()):
            readings = [(sources[text], targets[text][rank]) for text, rank, _ in parts]
            sentences = yield from self._aligner.attention(readings, self._options)
            hypotheses[index] = with_links(hypotheses[index], request.source, sentences)
            if not index and self._is_checked(prompt):
                codes = [code for sentence in sentences for code in faults_of(sentence)]
        firsts = [text for text, *_ in places[0]]
        lengths = [outcomes[text].expected_length for text in firsts]
        cuts = [is_cut for parts in places for *_, is_cut in parts]
        return replace(
            line.result,
            hypotheses=tuple(hypotheses),
            warnings=in_order(codes),
            expected_length=None if None in lengths else sum(filter(None, lengths)),
            source_length=sum(sources[text].length for text in firsts),
            truncated=any(cuts) or any(source.truncated for source in sources.values()),
        )

    def _is_checked(self, prompt: str) -> bool:
        options = self._model.with_prompt(self._options, prompt)
        return Treatment(self._model, options).translates_text and self._aligner.is_reliable

    def _parts(self, target: Target, request: Request) -> list[tuple[str, list[int] | None]]:
        """Each one's source, with its ids if the target has any."""
        if not target.ids:
            return [(request.source, None)]
        ids = iter(self._checked_ids(target, request.vocabulary))
        parts = target.parts or [(request.source, len(target.ids))]
        return [(source, list(islice(ids, length))) for source, length in parts if length]

    def _checked_ids(self, target: Target, vocabulary: str | None) -> list[int]:
        assert target.ids
        tokenizer, advice = self._model.tokenizer, "--by-text scores the text instead"
        if vocabulary not in (None, tokenizer.fingerprint) or max(target.ids) >= tokenizer.size:
            raise InputError(f"its ids are of another vocabulary than this model's; {advice}")
        if target.is_edited:
            raise InputError(f"its source or text was changed after it was decoded; {advice}")
        if target.parts:
            return list(target.ids)
        if self._model.metadata.end_id in target.ids[:-1]:
            raise InputError(f'it was decoded sentence by sentence, and has no "parts"; {advice}')
        spelt, is_stopped = (
            tidy(self._texts.text(target.ids)),
            target.ids[-1] != self._model.metadata.end_id,
        )
        if spelt != target.text and not (is_stopped and spelt.startswith(target.text)):
            raise InputError(f"its ids do not spell its text; {advice}")
        return list(target.ids)


def _encoded(encoder: SourceEncoder, text: str) -> Source:
    try:
        return encoder.encode(text, 0, even_if_blank=True)
    except InputError as error:
        raise InputError(f"its source: {error.message}") from None
