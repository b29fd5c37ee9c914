"""From an error to its status and body, in the shape that the route's clients expect."""

import logging
from typing import Any

from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from beamcli.errors import BeamcliError, InputError, UsageError, last_line

log = logging.getLogger(__name__)


def refusal(path: str, error: Exception) -> JSONResponse:
    status, message, headers = 500, "the server failed; its log has the cause", None
    is_openai, line = f"{path}/".startswith("/v1/"), None
    if isinstance(error, HTTPException):
        status, message, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, BeamcliError):
        message, line = error.message if is_openai else str(error), error.line
        if isinstance(error, InputError | UsageError):
            status = 400 if is_openai or isinstance(error, UsageError) else 422
    elif not isinstance(error, ClientDisconnect):
        log.error("unexpected %s in %s: %s", type(error).__name__, path, last_line(error))
    body: dict[str, Any] = {"error": message} | ({"line": line} if line else {})
    if is_openai:
        kind = "invalid_request_error" if status < 500 else "server_error"
        code = "invalid_api_key" if status == 401 else None
        body = {"error": {"message": message, "type": kind, "param": None, "code": code}}
    return JSONResponse(body, status, headers)
