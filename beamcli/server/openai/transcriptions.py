"""/v1/audio/transcriptions."""

import json
import re
import zlib
from contextlib import suppress
from dataclasses import replace
from threading import Event
from typing import Any

from fastapi import Request
from fastapi.responses import PlainTextResponse

from beamcli.declaration import check_choice
from beamcli.errors import UsageError
from beamcli.io import audio
from beamcli.io.captions import CAPTIONS
from beamcli.options import DecodeOptions
from beamcli.results import Result
from beamcli.server.openai.events import Send, streamed
from beamcli.server.openai.parameters import search_options, take
from beamcli.server.requests import split_structure
from beamcli.server.service import Service
from beamcli.text.languages import name_of, short_code

_FORMATS = ("json", "text", "srt", "vtt", "verbose_json")
_TEXTS = ("prompt", "language", "prefix", "regex", "grammar")  # even if they read as JSON
_BREAK = re.compile(r"[,;:\n\u3001\u3002\uff0c]|[.!?](?:\s|$)")
_MOST_WORDS = 4  # of a name


async def transcribe(service: Service, request: Request) -> Any:
    if service.modality != "audio":
        raise UsageError("this model does not read sound")
    upload, body = await _form(request)
    kind, is_streamed = take(body, "response_format", str) or "json", take(body, "stream", bool)
    check_choice("response_format", kind, _FORMATS)
    if is_streamed and kind not in ("json", "text"):
        raise UsageError("a stream has only text; leave out response_format or stream")
    body, structure = split_structure(body)
    options = _options(service, body, bool(structure))

    with service.files([upload]) as ((line,), _):

        def work(abandoned: Event) -> Any:
            (result,) = service.run(options, [replace(line, **structure)], abandoned)
            if kind == "verbose_json":
                return _verbose(service, options, result, audio.duration(line.source))
            return CAPTIONS[kind](result, 1) if kind in CAPTIONS else result.text

        answer = await service.admission.answer(request, 1, work)

    async def events(send: Send) -> None:
        send({"type": "transcript.text.delta", "delta": answer})
        send({"type": "transcript.text.done", "text": answer})

    if is_streamed:
        return await streamed(request.url.path, events)
    if kind.endswith("json"):
        return {"text": answer} if kind == "json" else answer
    return PlainTextResponse(answer + "\n" * (kind == "text"))


async def _form(request: Request) -> tuple[dict[str, Any], dict[str, Any]]:
    """-> the file, and the other fields. A name that ends in [] adds to a list."""
    upload, body = None, dict[str, Any]()
    async with request.form(max_files=1) as form:
        for key, value in form.multi_items():
            if not isinstance(value, str):
                upload = {"data": await value.read(), "name": value.filename}
            elif key.endswith("[]"):
                body[key[:-2]] = form.getlist(key)
            elif value:
                body[key] = value
                with suppress(ValueError, RecursionError):
                    body[key] = value if key in _TEXTS else json.loads(value)
    if upload is None or "file" in body:
        raise UsageError("send a multipart form, with the recording as its file")
    return upload, body


def _options(service: Service, body: dict[str, Any], has_structure: bool) -> DecodeOptions:
    language, metadata = take(body, "language", str), service.decoder.pipeline.model.metadata
    if language and (metadata.languages or short_code(language) != "en"):
        body["source_lang"] = language
    listed = (part.strip() for part in _BREAK.split(take(body, "prompt", str) or ""))
    names = [name for name in listed if 0 < len(name.split()) <= _MOST_WORDS]
    if names := names + (take(body, "keywords", list) or []):
        body["boost"] = [*(take(body, "boost", list) or service.defaults.boost or ()), *names]
    return search_options(service, body, has_structure)


def _verbose(
    service: Service, options: DecodeOptions, result: Result, seconds: float | None
) -> dict[str, Any]:
    model, best, cues = service.decoder.pipeline.model, result.hypotheses[0], result.segments or ()
    code = short_code(result.language or model.language_codes(options)[0])
    code = code or (None if model.metadata.languages else "en")
    segments = [
        {
            "id": place,
            "seek": 0,
            **cue._asdict(),
            "tokens": model.literal.encode(cue.text),
            "temperature": (options.temperature or 1.0) * (options.strategy == "sample"),
            "avg_logprob": best.logprob / max(best.length, 1),
            "compression_ratio": len(cue.text.encode()) / len(zlib.compress(cue.text.encode())),
            "no_speech_prob": 0.0,  # silence is left out before the model hears it
        }
        for place, cue in enumerate(cues)
    ]
    return {
        "task": "transcribe",
        "language": name_of(code).lower() if code else "",
        "duration": seconds or max((cue.end for cue in cues), default=0.0),
        "text": result.text,
        "segments": segments,
    }
