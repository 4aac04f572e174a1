"""Whatever a client got wrong, as a status and one sentence."""

from typing import Any

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from recsys_emb.apps.server.messages import Problem
from recsys_emb.errors import RecsysError, TooLargeError, UnknownIdError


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
