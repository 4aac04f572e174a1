"""Who may ask, and what they may send."""

import ipaddress
import secrets
from collections.abc import Awaitable, Callable
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.types import ASGIApp, Message, Receive, Scope, Send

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
