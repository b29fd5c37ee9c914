"""LibreTranslate's routes, so that its clients work."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from threading import Event
from typing import Any

from fastapi import HTTPException, Request

from beamcli.errors import InputError, UsageError
from beamcli.options import DecodeOptions
from beamcli.results import Result
from beamcli.server.guard import check_key
from beamcli.server.languages import Languages
from beamcli.server.options import MAX_CHARACTERS
from beamcli.server.requests import check_size, read_list, read_object
from beamcli.server.service import Service
from beamcli.server.texts import FORMATS, Html, Plain
from beamcli.text.languages import name_of

_TYPING_PAUSE = 500  # milliseconds after which a client asks for a translation


class LibreTranslate:
    def __init__(self, service: Service) -> None:
        self._service, self._languages = service, Languages(service)

    async def languages(self, request: Request) -> list[dict[str, Any]]:
        return self._languages.listed()

    async def settings(self, request: Request) -> dict[str, Any]:
        has_key = bool(self._service.server.api_key)
        source, target = ({"code": code, "name": name_of(code)} for code in self._languages.usual())
        return {
            "charLimit": MAX_CHARACTERS,
            "frontendTimeout": _TYPING_PAUSE,
            "apiKeys": has_key,
            "keyRequired": has_key,
            "suggestions": False,
            "filesTranslation": False,
            "supportedFilesFormat": [],
            "language": {"source": source, "target": target},
        }

    async def detect(self, request: Request) -> list[dict[str, Any]]:
        _texts_of(await self._parameters(request, "q"))
        return [self._assumed()]

    async def translate(self, request: Request) -> dict[str, Any]:
        body = await self._parameters(request, "q", "source", "target")
        texts, source, service = _texts_of(body), str(body["source"]), self._service
        if is_assumed := source.lower() == "auto":
            if len(self._languages.sources) > 1:
                raise UsageError("this server does not detect languages; give source as a code")
            source = self._assumed()["language"]
        if not (kind := FORMATS.get(str(body.get("format") or "text"))):
            raise UsageError("format must be text or html")
        options = self._options(source, str(body["target"]), body)
        patterns = [*(options.protect_pattern or ()), *kind.patterns]
        options = replace(options, protect_pattern=patterns)

        def work(abandoned: Event) -> list[list[str]]:
            documents = [kind(text) for text in texts]
            lines = [passage.text for document in documents for passage in document.passages]
            service.admission.add(abandoned, len(lines) - len(texts))
            results = iter(service.run(options, lines, abandoned))
            return [_versions(document, results) for document in documents]

        try:
            lists = await service.admission.answer(request, len(texts), work)
        except InputError as error:
            raise UsageError(error.message) from None  # its clients expect 400
        answer: dict[str, list[Any]] = {"translatedText": [entries[0] for entries in lists]}
        if options.n_best > 1:
            answer["alternatives"] = [entries[1:] for entries in lists]
        if is_assumed:
            answer["detectedLanguage"] = [self._assumed()] * len(lists)
        is_list = isinstance(body["q"], list)
        return answer if is_list else {key: values[0] for key, values in answer.items()}

    def _assumed(self) -> dict[str, Any]:
        """LibreTranslate too gives a confidence of 0 when it cannot tell."""
        return {"confidence": 0.0, "language": self._languages.usual()[0]}

    async def _parameters(self, request: Request, *required: str) -> dict[str, Any]:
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
        for name in required:
            if not body.get(name):
                raise UsageError(f"the parameter {name} is missing")
        return body

    def _options(self, source: str, target: str, body: dict[str, Any]) -> DecodeOptions:
        given = self._languages.options(source, target)
        if not re.fullmatch(r"[0-9]{1,4}", count := str(body.get("alternatives") or 0)):
            raise UsageError("alternatives must be a whole number from 0")
        service, size = self._service, int(count) + 1
        given |= {"split_sentences": True, "protect": True, "n_best": size, "distinct": size > 1}
        if size > service.defaults.beam:
            groups = service.defaults.groups or 1
            given["beam"] = math.ceil(size / groups) * groups
        given |= {"prune": None} if size > 1 else {}  # it would leave few alternatives
        return service.options(given, service.defaults)


def _texts_of(body: dict[str, Any]) -> list[str]:
    texts = read_list(body, "q") if isinstance(body["q"], list) else [body["q"]]
    for text in texts:
        if not isinstance(text, str):
            raise UsageError("q must be a text, or a list of texts")
        check_size(text, "q")
    return texts


def _versions(document: Plain | Html, results: Iterator[Result]) -> list[str]:
    """The best first. A passage with a shorter list repeats its last output."""
    lists = [result.hypotheses for result in islice(results, len(document.passages))]
    versions = (
        document.filled([pool[min(rank, len(pool) - 1)].text or None for pool in lists])
        for rank in range(max(map(len, lists), default=1))
    )
    return list(dict.fromkeys(versions))
