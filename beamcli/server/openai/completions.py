"""/v1/completions and /v1/chat/completions."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from threading import Event
from typing import Any

from fastapi import Request

from beamcli.engine.scheduler import Scheduler
from beamcli.errors import RunError, UsageError
from beamcli.options import DecodeInput, DecodeOptions
from beamcli.pipeline.front_end import Line
from beamcli.pipeline.relevance import with_recommended
from beamcli.pipeline.streaming import RUN, before_loop, follow
from beamcli.pipeline.structures import is_structured
from beamcli.pipeline.treatment import Treatment
from beamcli.results import Hypothesis, Result
from beamcli.server.openai.events import Send, streamed
from beamcli.server.openai.parameters import search_options, take, take_structure
from beamcli.server.openai.prompts import conversation, prompts
from beamcli.server.openai.replies import Reply, Tokens, usage
from beamcli.server.requests import read_object
from beamcli.server.service import Service


async def complete(service: Service, is_chat: bool, request: Request) -> Any:
    body = await read_object(request)
    body = {key: value for key, value in body.items() if value is not None or key == "prune"}
    is_streamed, how = take(body, "stream", bool), take(body, "stream_options", dict) or {}
    logprobs = take(body, "logprobs", bool if is_chat else int)
    if logprobs not in (None, 0, 1):
        raise UsageError("this server lists no rival tokens, so logprobs must be 0 or 1")
    has_logprobs, structure = logprobs if is_chat else logprobs is not None, take_structure(body)

    async def answer(send: Send | None = None) -> Any:
        with (conversation if is_chat else prompts)(service, body) as lines:
            lines = [replace(line, **structure) for line in lines]
            options = search_options(service, body, bool(structure))
            job = _Job(service, options, lines, is_chat, has_logprobs, send)
            last = await service.admission.answer(request, len(lines), job.run)
        if not send:
            return last
        if how.get("include_usage"):
            send(last)
        send("[DONE]")

    return await (streamed(request.url.path, answer) if is_streamed else answer())


class _Job:
    """One request's search. With `send`, its choices go there, and are not returned."""

    def __init__(
        self,
        service: Service,
        options: DecodeOptions,
        lines: list[DecodeInput],
        is_chat: bool,
        has_logprobs: bool,
        send: Send | None,
    ) -> None:
        self._service, self._lines = service, lines
        self._model, self._has_logprobs = service.decoder.pipeline.model, has_logprobs
        self._reply, self._send = Reply(service.name, is_chat, bool(send)), send
        if options.recommended:
            options = with_recommended(options, self._model.metadata)
        self._is_structured = bool(is_structured(options) or is_structured(lines[0]))
        is_free = not (is_chat or self._is_structured) and options.output_as == "text"
        self._continues = is_free and self._model.metadata.is_language_model
        # The usual repairs would take back text that is streamed, so such an output has its own.
        treatment = Treatment(self._model, options, self._is_structured)
        flows = options.repair is None and not (treatment.translates or treatment.is_dictated)
        self._options = replace(options, repair=False) if flows else options
        is_lone = options.n_best == 1 and options.output_as == "text"
        self._may_resume = flows and is_chat and is_lone and treatment.may_repair
        self._read, self._sent = 0, defaultdict[int, str](str)

    def run(self, abandoned: Event) -> dict[str, Any]:
        try:
            results = self._service.run(self._options, self._lines, abandoned, self._see)
        except RunError as error:  # a client would repeat a 500, and again find no match
            raise UsageError(error.message) if self._is_structured else error from None
        if self._may_resume and "loop" in results[0].warnings:
            results = [self._resumed(results[0], abandoned)]
        choices, written = [], 0
        for place, result in enumerate(results):
            for index, found in enumerate(result.hypotheses, place * self._options.n_best):
                written += len(found.ids) - found.ids.count(self._model.metadata.end_id)
                space = self._space(place, found.text, found.ids)
                text, tokens = space + found.text, self._tokens(found, space)
                reason = "stop" if found.finished or self._is_structured else "length"
                if self._send:
                    self._stream(index, text)
                    self._send(self._reply.of([self._reply.choice(index, "", reason, tokens)]))
                else:
                    choices.append(self._reply.choice(index, text, reason, tokens))
        return self._reply.of(choices, usage=usage(self._read, written))

    def _resumed(self, first: Result, abandoned: Event) -> Result:
        """It goes on from where it began to repeat itself, and may then repeat nothing."""
        kept = before_loop(self._model, self._options, first.hypotheses[0].ids)
        kept = max(kept, self._options.prefix or "", key=len)
        options = replace(self._options, no_repeat_ngram=RUN, on_error="skip")
        (second,) = self._service.run(options, [replace(self._lines[0], prefix=kept)], abandoned)
        is_better = "loop" not in second.warnings or not first.hypotheses[0].finished
        return second if is_better and not second.error and second.text.startswith(kept) else first

    def _see(self, line: Line) -> None:
        self._read += sum(len(source.ids) for source in line.sources)
        # A worker in another process reports nothing before the end.
        pipeline = self._service.decoder.pipeline
        if self._send and isinstance(pipeline.scheduler, Scheduler):
            tell = partial(self._agreed, line.number - 1)
            follow(line, pipeline, self._options, tell, self._may_resume)

    def _agreed(self, place: int, text: str, ids: list[int]) -> None:
        text, index = self._space(place, text, ids) + text, place * self._options.n_best
        if len(text) > len(self._sent[index]) and text.startswith(self._sent[index]):
            self._stream(index, text)

    def _stream(self, index: int, text: str) -> None:
        assert self._send
        if not text.startswith(sent := self._sent[index]):
            raise RunError("the search took back text that was streamed; ask without stream")
        if text != sent or not text:
            self._sent[index] = text
            self._send(self._reply.of([self._reply.choice(index, text[len(sent) :])]))

    def _space(self, place: int, text: str, ids: Sequence[int]) -> str:
        """What `decode` takes off the start of a continuation, less what its prompt ends in."""
        if not (self._continues and text):
            return ""
        added, prompt = self._model.targets.added_texts, self._lines[place].source
        written = "".join(added[token] for token in ids if token < len(added))
        given = len(prompt) - len(prompt.rstrip(" "))
        return " " * (len(written) - len(written.lstrip(" ")) - given)

    def _tokens(self, found: Hypothesis, space: str) -> Tokens | None:
        if not self._has_logprobs:
            return None
        texts = self._service.decoder.token_texts(found)
        texts[:1] = [space + text for text in texts[:1]]
        tokens = zip(found.ids, texts, found.token_logprobs, strict=True)
        end_id = self._model.metadata.end_id
        return [(text, logprob) for token, text, logprob in tokens if token != end_id]
