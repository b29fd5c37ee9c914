"""The server's routes."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from fastapi import FastAPI, Request
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import JSONResponse, Response
from starlette.exceptions import HTTPException

from beamcli._version import __version__
from beamcli.api import Decoder
from beamcli.explanation.report import WEB
from beamcli.options import DecodeOptions
from beamcli.search.methods import METHODS
from beamcli.server.guard import Guard, check_key
from beamcli.server.libretranslate import LibreTranslate
from beamcli.server.openai.completions import complete
from beamcli.server.openai.models import Models
from beamcli.server.openai.transcriptions import transcribe
from beamcli.server.options import ServerOptions
from beamcli.server.refusals import refusal
from beamcli.server.requests import read_object
from beamcli.server.service import Service

Handler = Callable[[Request], Awaitable[Any]]
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}


def make_app(decoder: Decoder, server: ServerOptions, defaults: DecodeOptions) -> FastAPI:
    service = Service(decoder, server, defaults)
    libre, models = LibreTranslate(service), Models(service)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        yield
        service.close()

    def with_body(answer: Callable[..., Awaitable[Any]], *keys: str) -> Handler:
        async def handler(request: Request) -> Any:
            return await answer(request, await read_object(request, (*keys, "options")))

        return handler

    async def health(request: Request) -> Any:
        return {"status": "ok", "version": __version__, "lines": service.admission.sentences}

    async def model(request: Request) -> Any:
        return {
            "name": service.name,
            "modality": service.modality,
            "methods": list(METHODS),
            "max_beam": server.max_beam,
            "aligns": decoder.pipeline.aligner.is_able,
        }

    app = FastAPI(
        lifespan=lifespan, openapi_url=None
    )  # its pages would load scripts from elsewhere
    routes: list[tuple[str, str, Handler]] = [
        ("POST", "/decode", with_body(service.decode, "sources")),
        ("POST", "/score", with_body(service.score, "sources", "targets")),
        ("POST", "/explain", with_body(service.explain, "source", "ref")),
        ("GET", "/v1/models", models.listed),
        ("GET", "/v1/models/{name:path}", models.one),
        ("POST", "/v1/completions", partial(complete, service, False)),
        ("POST", "/v1/chat/completions", partial(complete, service, True)),
        ("POST", "/v1/audio/transcriptions", partial(transcribe, service)),
        ("GET", "/model", model),
    ]
    for method, path, handler in routes:
        app.add_route(path, _as_json(handler, partial(check_key, server)), [method])
    routes = [  # which need no key, or look for it in their body
        ("POST", "/translate", libre.translate),
        ("POST", "/detect", libre.detect),
        ("GET", "/languages", libre.languages),
        ("POST", "/languages", libre.languages),
        ("GET", "/frontend/settings", libre.settings),
        ("GET", "/health", health),
    ]
    for method, path, handler in routes:
        app.add_route(path, _as_json(handler, lambda request: None), [method])
    for name in "index.html", "style.css", "tree.js", "page.js":
        app.add_route("/" + name.removesuffix("index.html"), _file(name), ["GET"])
    app.add_exception_handler(HTTPException, _refusal)
    if server.allow_origin:
        # OpenAI's clients add headers of their own.
        cors: Any = {"allow_methods": ["GET", "POST"], "allow_headers": ["*"]}
        app.add_middleware(CORSMiddleware, allow_origins=server.allow_origin, **cors)
    app.add_middleware(Guard, server=server, takes_files=service.modality != "text")
    return app


def _as_json(handler: Handler, check: Callable[[Request], None]) -> Handler:
    async def respond(request: Request) -> Response:
        try:
            check(request)
            answer = await handler(request)
            return answer if isinstance(answer, Response) else JSONResponse(answer)
        except Exception as error:
            return await _refusal(request, error)

    return respond


async def _refusal(request: Request, error: Exception) -> Response:
    return refusal(request.url.path, error)


def _file(name: str) -> Handler:
    content, kind = (WEB / name).read_bytes(), _TYPES[name.rpartition(".")[2]]

    async def respond(request: Request) -> Response:
        return Response(content, headers=_PAGE_HEADERS, media_type=kind)

    return respond
