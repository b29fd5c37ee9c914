"""What the endpoints do with the model."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from itertools import count
from threading import Event
from typing import Any

from fastapi import Request

from beamcli.api import Decoder
from beamcli.declaration import are_texts, given_files
from beamcli.errors import BeamcliError, InputError, UsageError
from beamcli.explanation.run import WIDEST_TRIAL, explain
from beamcli.io import pairs
from beamcli.io.formats import as_record
from beamcli.messages import read_messages
from beamcli.options import DecodeInput, DecodeOptions, ScoreOptions
from beamcli.pipeline.front_end import Line
from beamcli.results import Result
from beamcli.server.admission import Admission
from beamcli.server.options import ServerOptions
from beamcli.server.requests import (
    Options,
    check_size,
    read_list,
    read_options,
    read_source,
    split_structure,
    uploaded,
    with_structure,
)
from beamcli.text.tidying import NOT_TEXT_ADVICE

_OF_THE_MODEL = ("prompt", "template", "chat", "system", "source_lang", "target_lang", "truncate")


class Service:
    def __init__(self, decoder: Decoder, server: ServerOptions, defaults: DecodeOptions) -> None:
        self.decoder, self.server, self.defaults = decoder, server, defaults
        self.modality = decoder.pipeline.model.metadata.modality
        self.name = " + ".join(decoder.where.model or ())
        self.admission = Admission(server.max_queue)
        # A request may bring other languages, which choose other parts of these two.
        bilingual = filter(None, [defaults.glossary, defaults.translation_memory])
        files, paths = decoder.pipeline.model.files, given_files(defaults).values()
        with ExitStack() as stack:
            stack.callback(self.admission.close)
            stack.enter_context(files.frozen(paths, bilingual))
            decoder.pipeline.prepare(defaults)  # bad defaults are refused now
            self.close = stack.pop_all().close
        # Most clients send the same options again and again.
        self._decoding_options = lru_cache(32)(
            lambda text: self.options(json.loads(text), defaults)
        )

    def options(self, given: Any, defaults: Options) -> Options:
        return read_options(given, defaults, self.decoder.default_method, self.server.max_beam)

    def decoding_options(self, given: Any) -> DecodeOptions:
        return self._decoding_options(json.dumps(given))

    async def results(
        self, request: Request, items: Sequence[Any], options: Options
    ) -> list[Result]:
        return await self.admission.answer(request, len(items), partial(self.run, options, items))

    async def decode(self, request: Request, body: dict[str, Any]) -> dict[str, Any]:
        given, structure = split_structure(body.get("options"))
        options = self.decoding_options(given)
        with self._sources(read_list(body, "sources")) as (sources, names):
            sources = [with_structure(source, structure) for source in sources]
            return _records(await self.results(request, sources, options), names)

    async def score(self, request: Request, body: dict[str, Any]) -> dict[str, Any]:
        defaults = ScoreOptions(**{name: getattr(self.defaults, name) for name in _OF_THE_MODEL})
        options, targets = self.options(body.get("options"), defaults), read_list(body, "targets")
        for listed in targets:
            check_size(listed, "a line's targets")
        with self._sources(read_list(body, "sources")) as (sources, names):
            if len(sources) != len(targets):
                raise UsageError("give a target, or a list of targets, for each source")
            items = list(map(_scoring_request, count(), sources, targets))
            return _records(await self.results(request, items, options), names)

    async def explain(self, request: Request, body: dict[str, Any]) -> dict[str, Any]:
        given, structure = split_structure(body.get("options"))
        options, reference = self.options(given, self.defaults), body.get("ref")
        if not isinstance(reference, str | None):
            raise UsageError('"ref" must be text')
        check_size(reference, "ref")
        # Each other setting would read a sound or an image again, which takes many seconds.
        widest_beam = min(self.server.max_beam, WIDEST_TRIAL) if self.modality == "text" else None
        with self._sources([body.get("source")]) as ((source,), names):
            if isinstance(source, InputError):
                raise source

            def work(abandoned: Event) -> dict[str, Any]:
                found = explain(
                    self.decoder,
                    with_structure(source, structure),
                    options,
                    reference,
                    widest_beam=widest_beam,
                    abandoned=abandoned,
                )
                record = replace(found, result=_renamed(found.result, names)).record()
                for search in record["searches"]:
                    search["source"] = names.get(search["source"], search["source"])
                return record

            return await self.admission.answer(request, 1, work)

    def run(
        self,
        options: Options,
        items: Sequence[Any],
        abandoned: Event,
        see: Callable[[Line], None] = lambda line: None,  # before its search
    ) -> list[Result]:
        """For items that have each been admitted as one sentence."""

        def count_sentences(line: Line) -> None:
            self.admission.add(abandoned, max(len(line.sources) - 1, 0))
            see(line)

        pipeline = self.decoder.pipeline
        try:
            (results,) = pipeline.run(
                pipeline.prepare(options), [items], abandoned=abandoned, admit=count_sentences
            )
        except InputError as error:  # that advice is for files
            message = error.message.replace(NOT_TEXT_ADVICE, "has a NUL")
            raise InputError(message, error.line) from None
        return results

    @contextmanager
    def _sources(self, items: list[Any]) -> Iterator[tuple[list[Any], dict[str, str]]]:
        """Such a model's sources are paths, so they are always the server's own."""
        if self.modality == "text":
            yield list(map(read_source, items)), {}
            return
        with self.files(items) as found:
            yield found

    @contextmanager
    def files(self, items: list[Any]) -> Iterator[tuple[list[Any], dict[str, str]]]:
        """An error within speaks of a file by its name, and not by its path."""
        with uploaded(items) as names:
            try:
                yield list(map(DecodeInput, names)), names
            except BeamcliError as error:
                raise type(error)(_by_name(error.message, names), error.line) from None


def _scoring_request(place: int, source: DecodeInput | InputError, targets: Any) -> pairs.Request:
    if isinstance(source, InputError):
        return pairs.Request(place, place + 1, error=source)
    if source.prefix or source.terms or source.expected_length:
        raise UsageError("a source to be scored may have a prompt, but no steering", place + 1)
    if not (isinstance(targets, str) or are_texts(targets)):
        raise UsageError("a source's target must be a text or a list of texts", place + 1)
    messages = tuple(read_messages(source.messages)) if source.messages else ()
    request = pairs.from_pair(place, (source.source, targets))
    return replace(request, prompt=source.prompt, messages=messages)


def _by_name(text: str, names: dict[str, str]) -> str:
    for path, name in names.items():
        text = text.replace(path, name)
    return text


def _renamed(result: Result, names: dict[str, str]) -> Result:
    error = result.error and _by_name(result.error, names)
    return replace(result, source=names.get(result.source, result.source), error=error)


def _records(results: list[Result], names: dict[str, str]) -> dict[str, Any]:
    return {"results": [as_record(_renamed(result, names)) for result in results]}
