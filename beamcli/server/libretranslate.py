"""LibreTranslate's /translate and /languages, so that its clients work."""

import math
import re
from dataclasses import replace
from typing import Any

from fastapi import HTTPException, Request

from beamcli.errors import InputError, UsageError
from beamcli.pipeline.treatment import Treatment
from beamcli.server.guard import check_key
from beamcli.server.requests import read_list, read_object, read_source
from beamcli.server.service import Service
from beamcli.text.languages import closest_code, name_of, short_code

_NOT_PROSE = r"(?is)<(script|style|pre|code)\b.*?</\1>|<!--.*?-->"


class LibreTranslate:
    def __init__(self, service: Service) -> None:
        self._service = service
        # Each of LibreTranslate's codes, with the options that choose it
        self._sources, self._targets = _languages(service)

    def languages(self) -> list[dict[str, Any]]:
        def targets(code: str) -> list[str]:
            return sorted(self._targets.keys() - {code}) if code in self._sources else []

        codes = sorted({*self._sources, *self._targets})
        return [{"code": c, "name": name_of(c), "targets": targets(c)} for c in codes]

    async def translate(self, request: Request) -> dict[str, Any]:
        is_object = (await request.body()).lstrip().startswith(b"{")  # as from `curl -d`
        if is_object or "json" in request.headers.get("content-type", ""):
            body = await read_object(request)
        else:
            async with request.form(max_files=0) as form:
                body = {**request.query_params, **form}
        try:
            check_key(self._service.server, request, body.get("api_key"))
        except HTTPException:
            raise HTTPException(403, "api_key is missing or wrong") from None
        for name in "q", "source", "target":
            if not body.get(name):
                raise UsageError(f"the parameter {name} is missing")
        is_list = isinstance(body["q"], list)
        texts = read_list(body, "q") if is_list else [body["q"]]
        if not all(isinstance(text, str) for text in texts):
            raise UsageError("q must be a text, or a list of texts")
        source = str(body["source"])
        if is_detected := source == "auto" and len(self._sources) == 1:
            (source,) = self._sources
        options = self._options(source, str(body["target"]), body)
        try:
            results = await self._service.results(request, list(map(read_source, texts)), options)
        except InputError as error:
            raise UsageError(error.message) from None  # its clients expect 400

        # What `decode` takes for the end of a line is part of the text here.
        endings = [text[len(text.removesuffix("\n").removesuffix("\r")) :] for text in texts]
        lists = [
            list(dict.fromkeys(found.text + ending for found in result.hypotheses))
            for result, ending in zip(results, endings, strict=True)
        ]
        answer: dict[str, list[Any]] = {"translatedText": [entries[0] for entries in lists]}
        if options.n_best > 1:
            answer["alternatives"] = [entries[1:] for entries in lists]
        if is_detected:  # it is only assumed
            answer["detectedLanguage"] = [{"confidence": 0, "language": source}] * len(lists)
        return answer if is_list else {key: values[0] for key, values in answer.items()}

    def _options(self, source: str, target: str, body: dict[str, Any]) -> Any:
        if not self._targets:
            raise UsageError(
                "this model's languages are unknown; start the server with --languages"
            )
        for code, known in (source, self._sources), (target, self._targets):
            if code not in known:
                raise UsageError(f"{code!r:.20} is not supported there; see /languages")
        if (kind := body.get("format") or "text") not in ("text", "html"):
            raise UsageError("format must be text or html")
        if not re.fullmatch(r"[0-9]{1,4}", count := str(body.get("alternatives") or 0)):
            raise UsageError("alternatives must be a whole number from 0")
        service, size = self._service, int(count) + 1
        given: dict[str, Any] = {
            "split_sentences": True,
            "protect": True,
            "n_best": size,
            "distinct": size > 1,
        }
        if size > service.defaults.beam:
            groups = service.defaults.groups or 1
            given["beam"] = math.ceil(size / groups) * groups
        given |= {"prune": None} if size > 1 else {}  # it would leave few alternatives
        options = service.options(
            given | self._sources[source] | self._targets[target], service.defaults
        )
        patterns = [*(options.protect_pattern or ()), *[_NOT_PROSE] * (kind == "html")]
        return replace(options, protect_pattern=patterns)


def _languages(service: Service) -> tuple[dict[str, dict[str, Any]], dict[str, dict[str, Any]]]:
    model, defaults = service.decoder.pipeline.model, service.defaults
    if service.modality != "text":
        return {}, {}
    if service.server.languages:
        given = service.server.languages.split(":")
        return {given[0]: {}}, {given[1]: {}}
    slots = {entry for template in model.metadata.frame_templates for entry in template}
    if {"source_lang", "target_lang"} <= slots:
        # A language goes by the model's own code too, which a rare one must.
        codes = {code: code for code in model.metadata.languages}
        shorts = {short for short in map(short_code, codes) if short and len(short) == 2}
        codes |= {short: own for short in shorts if (own := closest_code(short, codes))}
        sources, targets = (
            {short: {slot: code} for short, code in codes.items()}
            for slot in ("source_lang", "target_lang")
        )
        return sources, targets
    source, target = Treatment(model, defaults).languages
    return ({source: {}}, {target: {}}) if source and target else ({}, {})
