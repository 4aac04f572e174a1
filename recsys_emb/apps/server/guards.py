"""The checks on who may ask and what they may send, and the JSON response for each kind of error."""

import ipaddress
import reprlib
import secrets
from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from recsys_emb.apps.server.batcher import QueueFullError
from recsys_emb.apps.server.schemas import ErrorResponse
from recsys_emb.errors import RecsysError, TooLargeError, UnknownIdError

TOKEN_VARIABLE = "RECSYS_EMB_TOKEN"
MAX_BODY_BYTES = 2**20
ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {  # for the OpenAPI description
    401: {"model": ErrorResponse, "description": "The token is missing or wrong"},
    403: {"model": ErrorResponse, "description": "The host's name is not local, or it takes a token"},
    404: {"model": ErrorResponse, "description": "An unknown ID"},
    413: {"model": ErrorResponse, "description": "The body is too large"},
    422: {"model": ErrorResponse, "description": "A bad parameter"},
    503: {"model": ErrorResponse, "description": "Too many requests are waiting, or memory is short"},
}
_SHORT = reprlib.Repr()
_SHORT.maxstring, _SHORT.maxlevel = 100, 2


def token_guard(token: str) -> Callable[..., Awaitable[None]]:
    """A FastAPI dependency that refuses requests without this bearer token."""

    async def check(
        given: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
    ) -> None:
        if given is None or not secrets.compare_digest(given.credentials.encode(), token.encode()):
            message = "The token is missing or wrong. Send it in the header 'Authorization: Bearer TOKEN'."
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})

    return check


async def require_local_host(request: Request) -> None:
    """Guard against DNS rebinding, by which a web page points a name of its own at 127.0.0.1 to read the answers."""
    host = request.headers.get("host", "localhost").lower()
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    try:
        if name.rpartition(".")[2] != "localhost":
            ipaddress.ip_address(name)
    except ValueError:
        raise HTTPException(
            403,
            f"With no token, this server answers to localhost and not to {name[:100]!r}. Behind a proxy, have it "
            f"send 'Host: localhost', or set {TOKEN_VARIABLE}.",
        ) from None


def needs_token(reason: str) -> HTTPException:
    """For what a server that is open to anyone does not tell."""
    return HTTPException(403, f"{reason}, and this server is open to anyone. Start it with {TOKEN_VARIABLE} set.")


async def refuse_query_in_post(request: Request) -> None:
    """Refuse a POST that has a query string, since a filter there would be ignored."""
    if request.method == "POST" and request.scope["query_string"]:
        raise HTTPException(422, "A POST takes its parameters in its JSON body. Move those in the URL there.")


class BodyLimit:
    """Middleware that limits a body's size. Unlike Starlette's, it answers in JSON, with the limit and the remedy."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        size = 0

        async def receive_and_count() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            if size > MAX_BODY_BYTES:
                raise HTTPException(413, f"The body is past the limit of {MAX_BODY_BYTES:,} bytes. Send fewer IDs.")
            return message

        await self._app(scope, receive_and_count, send)


async def _on_library_error(request: Request, error: RecsysError) -> JSONResponse:
    if isinstance(error, UnknownIdError):
        return error_response(404, error)
    return error_response(503 if isinstance(error, TooLargeError) else 422, error)


async def _on_full_queue(request: Request, error: QueueFullError) -> JSONResponse:
    return error_response(503, "Too many requests are waiting. Try again in a moment.", {"Retry-After": "1"})


async def _on_invalid_request(request: Request, error: RequestValidationError) -> JSONResponse:
    """Describe the first fault. FastAPI's own handler repeats the input, and fails on what JSON lacks, such as NaN."""
    first = error.errors()[0]
    if first["type"] == "json_invalid":
        return error_response(422, f"The body is not JSON: {first['ctx']['error']}, at character {first['loc'][1]}.")
    if first["type"] == "unknown_parameter":
        return error_response(422, f"There is no parameter {first['ctx']['name']}. /docs lists them.")
    if first["loc"] == ("body",):
        return error_response(
            422, "The body must be a JSON object, sent with the header 'Content-Type: application/json'."
        )
    name = ".".join(map(str, first["loc"][1:]))[:100]
    message = f"{name}: {first['msg'].removeprefix('Value error, ').rstrip('.')}."
    if first["type"] not in ("missing", "too_long"):
        message += f" It is {_SHORT.repr(first['input'])}."
    return error_response(422, message)


async def _on_unreadable_body(request: Request, error: Exception) -> JSONResponse:
    return error_response(422, "The body is not JSON in UTF-8, or is nested too deeply.")


async def _on_unknown_route(request: Request, error: Exception) -> JSONResponse:
    return error_response(404, "There is no such route. /docs lists them.")


async def _on_wrong_method(request: Request, error: Exception) -> JSONResponse:
    headers = getattr(error, "headers", None) or {}
    return error_response(405, f"This route takes {headers.get('Allow')}, not {request.method}.", headers)


def error_response(status: int, message: object, headers: dict[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"detail": str(message).encode(errors="backslashreplace").decode()}, status, headers)


ERROR_HANDLERS: dict[Any, Any] = {
    RecsysError: _on_library_error,
    QueueFullError: _on_full_queue,
    RequestValidationError: _on_invalid_request,
    400: _on_unreadable_body,
    404: _on_unknown_route,
    405: _on_wrong_method,
}
