"""What every request must pass before it is parsed."""

import asyncio
import hmac
from typing import Any
from urllib.parse import urlsplit

from fastapi import HTTPException, Request
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from beamcli.server.options import (
    BODY_SECONDS,
    MAX_BODY_BYTES,
    MAX_REQUESTS,
    MAX_UPLOAD_BYTES,
    ServerOptions,
    as_address,
    is_loopback,
)
from beamcli.server.refusals import refusal

BUSY = {"Retry-After": "1"}
FILES_TOO_LARGE = f"the files of a request may have {MAX_UPLOAD_BYTES >> 20} MiB together"


def check_key(server: ServerOptions, request: Request, in_body: Any = None) -> None:
    given = in_body or request.headers.get("authorization", "").partition(" ")[2]
    keys = (str(key).encode(errors="replace") for key in (given, server.api_key))
    if server.api_key and not hmac.compare_digest(*keys):
        problem = "this server needs its API key, as in: Authorization: Bearer KEY"
        raise HTTPException(401, problem, {"WWW-Authenticate": "Bearer"})


class Guard:
    def __init__(self, app: ASGIApp, server: ServerOptions, takes_files: bool) -> None:
        self._app, self._server, self._takes_files = app, server, takes_files
        # Base64 makes four bytes of three.
        self._most_bytes = MAX_BODY_BYTES + takes_files * MAX_UPLOAD_BYTES * 4 // 3
        self._names = {name.lower() for name in (server.host, *(server.allow_host or ()))}
        self._open = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        self._open += 1
        try:
            self._check(Headers(scope=scope))
            await self._app(scope, self._bounded(receive), send)
        except HTTPException as error:
            await refusal(scope["path"], error)(scope, receive, send)
        finally:
            self._open -= 1

    def _check(self, headers: Headers) -> None:
        host, origin = headers.get("host", ""), headers.get("origin")
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            name = ""
        # A web page can point a name of its own at this machine, but not an address.
        by_address = as_address(name) and not is_loopback(self._server.host)
        if not (is_loopback(name) or name in self._names or by_address):
            raise HTTPException(403, "this Host is not the server's; see --allow-host")
        origins = (f"http://{host}", f"https://{host}", *(self._server.allow_origin or ()))
        if origin is not None and origin not in origins:
            raise HTTPException(403, "pages of this Origin may not call; see --allow-origin")
        if int(headers.get("content-length", 0)) > self._most_bytes:
            raise self._too_large()
        if self._open > MAX_REQUESTS:
            raise HTTPException(503, f"the server has {MAX_REQUESTS} requests already", BUSY)

    def _too_large(self) -> HTTPException:
        if self._takes_files:
            return HTTPException(413, FILES_TOO_LARGE)
        return HTTPException(413, f"the body is over the limit of {self._most_bytes:,} bytes")

    def _bounded(self, receive: Receive) -> Receive:
        size, deadline = 0, asyncio.get_running_loop().time() + BODY_SECONDS
        is_read = False

        async def bounded() -> Message:
            nonlocal size, is_read
            try:
                async with asyncio.timeout_at(None if is_read else deadline):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(408, f"the body took over {BODY_SECONDS} seconds") from None
            is_read = not message.get("more_body")
            if (size := size + len(message.get("body", b""))) > self._most_bytes:
                raise self._too_large()
            return message

        return bounded
