"""Who may ask and what they may send, and the status and sentence that each refusal gets."""

import ipaddress
import secrets
from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from recsys_emb.apps.server.schemas import Problem
from recsys_emb.errors import RecsysError, TooLargeError, UnknownIdError

TOKEN_VARIABLE = "RECSYS_EMB_TOKEN"
LARGEST_BODY = 2**20  # bytes


def requiring(token: str) -> Callable[..., Awaitable[None]]:
    async def check(
        given: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
    ) -> None:
        if given is None or not secrets.compare_digest(given.credentials.encode(), token.encode()):
            message = "The token is missing or wrong. Send it in the header 'Authorization: Bearer TOKEN'."
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})

    return check


async def require_a_local_name(request: Request) -> None:
    """Any web page can point a name of its own at 127.0.0.1, and would then be let read the answers."""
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


async def refuse_a_query_in_a_post(request: Request) -> None:
    """Or a filter that was left in the URL would be passed over."""
    if request.method == "POST" and request.scope["query_string"]:
        raise HTTPException(422, "A POST takes its parameters in its JSON body. Move those in the URL there.")


class BodyLimit:
    """Unlike Starlette's, it answers as every other error does: in JSON, with the limit and the remedy."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        size = 0

        async def counted() -> Message:
            nonlocal size
            message = await receive()
            if (size := size + len(message.get("body", b""))) > LARGEST_BODY:
                raise HTTPException(413, f"The body is past the limit of {LARGEST_BODY:,} bytes. Send fewer IDs.")
            return message

        await self._app(scope, counted, send)


async def refused(request: Request, error: RecsysError) -> JSONResponse:
    return _problem(
        404 if isinstance(error, UnknownIdError) else 503 if isinstance(error, TooLargeError) else 422, error
    )


async def invalid(request: Request, error: RequestValidationError) -> JSONResponse:
    """FastAPI's own answer repeats the input, and fails on what JSON cannot hold, such as NaN."""
    first = error.errors()[0]
    if first["type"] == "json_invalid":
        return _problem(422, f"The body is not JSON: {first['ctx']['error']}, at character {first['loc'][1]}.")
    if first["loc"] == ("body",):
        return _problem(422, "The body must be a JSON object, sent with the header 'Content-Type: application/json'.")
    name = ".".join(map(str, first["loc"][1:]))[:100]
    if first["type"] == "extra_forbidden":
        return _problem(422, f"There is no parameter {name!r}. /docs lists them.")
    value = f" It is {first['input']!r:.100}." * (first["type"] not in ("missing", "too_long"))
    return _problem(422, f"{name}: {first['msg'].removeprefix('Value error, ')}.{value}")


async def unreadable(request: Request, error: Exception) -> JSONResponse:
    return _problem(422, "The body is not JSON in UTF-8, or is nested too deeply.")


async def unrouted(request: Request, error: Exception) -> JSONResponse:
    return _problem(404, "There is no such route. /docs lists them.")


async def misdirected(request: Request, error: Exception) -> JSONResponse:
    headers = getattr(error, "headers", None) or {}
    return _problem(405, f"This route takes {headers.get('Allow')}, not {request.method}.", headers)


def _problem(status: int, message: object, headers: dict[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"detail": str(message).encode(errors="backslashreplace").decode()}, status, headers)


HANDLERS: dict[Any, Any] = {
    RecsysError: refused,
    RequestValidationError: invalid,
    400: unreadable,
    404: unrouted,
    405: misdirected,
}
_MEANINGS = {
    401: "The token is missing or wrong",
    403: "The host's name is not local",
    404: "An unknown ID",
    413: "The body is too large",
    422: "A bad parameter",
}
RESPONSES: dict[Any, Any] = {status: {"model": Problem, "description": text} for status, text in _MEANINGS.items()}
