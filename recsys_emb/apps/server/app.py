"""The routes, and running them on a port. Each hands its question to the library, and none writes or takes a path."""

import gc
import ipaddress
import os
import re
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import uvicorn
from fastapi import APIRouter, Depends, FastAPI, Query
from fastapi.responses import HTMLResponse, JSONResponse
from starlette.convertors import PathConvertor, register_url_convertor

from recsys_emb import __version__, checks
from recsys_emb.apps.server.batcher import Ask, Batcher, for_baskets, for_users, matching, similar_to
from recsys_emb.apps.server.guards import (
    HANDLERS,
    RESPONSES,
    TOKEN_VARIABLE,
    BodyLimit,
    refuse_a_query_in_a_post,
    require_a_local_name,
    requiring,
)
from recsys_emb.apps.server.schemas import (
    Filtered,
    ForBasket,
    ForUser,
    Health,
    Items,
    Question,
    Recommendations,
    Search,
    SimilarItems,
)
from recsys_emb.apps.server.watcher import WatchedModel
from recsys_emb.errors import SettingError
from recsys_emb.markup import render_page

GRACE = 10  # seconds, for the requests in hand once it is told to stop


class _AnyText(PathConvertor):
    regex = "(?s:.+)"  # slashes and line breaks too


register_url_convertor("id", _AnyText())


def application(watched: WatchedModel, guard: Callable[..., Any] | None) -> FastAPI:
    """`guard` stands before every route that tells anything of the data."""
    app = FastAPI(
        title="recsys_emb",
        version=__version__,
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers=HANDLERS,
        generate_unique_id_function=lambda route: route.name,
    )
    app.add_middleware(BodyLimit)
    app.include_router(_questions(watched), dependencies=[Depends(guard)] if guard else [])
    page = render_page("apps/server/basket.html", title="Try the recommender")

    @app.get("/", include_in_schema=False)
    async def basket_page() -> HTMLResponse:
        return HTMLResponse(page)

    @app.get("/health")
    async def health() -> Health:
        return Health(status="ok", saved=watched.served.saved, stale=watched.is_stale)

    return app


def _questions(watched: WatchedModel) -> APIRouter:
    router, batcher = APIRouter(responses=RESPONSES, dependencies=[Depends(refuse_a_query_in_a_post)]), Batcher(watched)

    async def answer(ask: Ask, subject: Any, question: Question) -> JSONResponse:
        options = question.model_dump(exclude={"items", "q"})
        for name in ("only", "exclude"):
            watched.served.finder.refuse_joined(options.get(name) or ())
        return JSONResponse({"items": await batcher.answer(ask, subject, options)})

    @router.get("/users/{user_id:id}/recommendations", response_model=Recommendations)
    async def recommend(user_id: str, question: Annotated[ForUser, Query()]) -> JSONResponse:
        """A user's list."""
        return await answer(for_users, user_id, question)

    @router.post("/users/{user_id:id}/recommendations", response_model=Recommendations)
    async def recommend_with_long_filters(user_id: str, question: ForUser) -> JSONResponse:
        """The same, for filters that do not fit in a URL."""
        return await answer(for_users, user_id, question)

    @router.post("/recommendations", response_model=Recommendations)
    async def recommend_for_basket(question: ForBasket) -> JSONResponse:
        """The list for an anonymous basket."""
        return await answer(for_baskets, question.items, question)

    @router.get("/items/{item_id:id}/similar", response_model=SimilarItems)
    async def similar_items(item_id: str, question: Annotated[Filtered, Query()]) -> JSONResponse:
        """The items most like this one."""
        return await answer(similar_to, item_id, question)

    @router.get("/items", response_model=Items)
    async def find_items(question: Annotated[Search, Query()]) -> JSONResponse:
        """Items by name or ID, most popular first."""
        return await answer(matching, question.q, question)

    return router


def serve(path: Path, host: str, port: int, device: str, note: Callable[[str], None]) -> None:
    gc.freeze()  # or a collection would now and then spend 0.2 s on the libraries' own objects
    with prepared(path, host, port, device, note) as (server, listener):
        server.run([listener])


@contextmanager
def prepared(
    path: Path, host: str, port: int, device: str, note: Callable[[str], None]
) -> Iterator[tuple[uvicorn.Server, socket.socket]]:
    token = _token()
    with _listener(host, port) as listener:
        address, port = listener.getsockname()[:2]
        is_local = ipaddress.ip_address(address).is_loopback
        watched = WatchedModel(path, device, note)
        app = application(watched, requiring(token) if token else require_a_local_name if is_local else None)
        if not (token or is_local):
            note(
                f"Warning: whoever can reach this port can read users' lists. Set {TOKEN_VARIABLE} to ask for a token."
            )
        note(f"Serving {path} at http://{f'[{address}]' if ':' in address else address}:{port}")
        # There is no access log, since paths hold users' IDs.
        config = uvicorn.Config(app, log_config=None, access_log=False, ws="none", timeout_graceful_shutdown=GRACE)
        with watched.watching():
            yield uvicorn.Server(config), listener


def _token() -> str | None:
    token = os.environ.get(TOKEN_VARIABLE)
    if token is not None and not re.fullmatch("[!-~]+", token := token.strip()):
        raise SettingError(f"{TOKEN_VARIABLE} is empty, or is not ASCII with no spaces. Mend it, or unset it.")
    return token


def _listener(host: str, port: int) -> socket.socket:
    port = checks.whole_number("port", port, least=0, most=65_535)
    if not host.strip():  # as from a variable that is not set; the system would take it for every address
        raise SettingError("--host is empty. Leave it out for 127.0.0.1, or give 0.0.0.0 for every address.")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        raise SettingError(
            f"Cannot listen on {host!r}, port {port}: {error}. Choose another --host or --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer's body would wait 40 ms
    return listener
