"""The FastAPI application, and running it on a port. No route writes anything or takes a file's path."""

import gc
import ipaddress
import os
import re
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, Query
from fastapi.responses import HTMLResponse, JSONResponse
from pydantic import BaseModel
from starlette.convertors import PathConvertor, register_url_convertor
from uvicorn import Config, Server

from recsys_emb import __version__, checks
from recsys_emb.apps.server import batcher, guards, schemas
from recsys_emb.apps.server.guards import TOKEN_VARIABLE
from recsys_emb.apps.server.watcher import WatchedModel
from recsys_emb.errors import SettingError
from recsys_emb.markup import render_page

STOP_SECONDS = 10  # for the requests in hand once it is told to stop


class _IdConvertor(PathConvertor):
    regex = "(?s:.+)"  # slashes and line breaks too


register_url_convertor("id", _IdConvertor())


def create_app(watched: WatchedModel, guard: Callable[..., Any] | None) -> FastAPI:
    """The application. `guard` is checked before every route that tells anything of the data."""
    app = FastAPI(
        title="recsys_emb",
        version=__version__,
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers=guards.ERROR_HANDLERS,
        generate_unique_id_function=lambda route: route.name,
    )
    app.add_middleware(guards.BodyLimit)
    app.include_router(_item_routes(watched, is_open=guard is None), dependencies=[Depends(guard)] if guard else [])
    page = render_page("apps/server/basket.html", title="Try the recommender")

    @app.get("/", include_in_schema=False)
    async def basket_page() -> HTMLResponse:
        return HTMLResponse(page)

    @app.get("/health")
    async def health() -> schemas.Health:
        return schemas.Health(status="ok", saved=watched.current.saved, stale=watched.is_stale)

    return app


def _item_routes(watched: WatchedModel, is_open: bool) -> APIRouter:
    router = APIRouter(responses=guards.ERROR_RESPONSES, dependencies=[Depends(guards.refuse_query_in_post)])
    # An audience scores every user, so it has a thread of its own and keeps no list waiting.
    queue, audience_queue = batcher.Batcher(watched), batcher.Batcher(watched)

    async def answer(handler: batcher.Handler, subject: str | schemas.Visit, request: BaseModel) -> JSONResponse:
        options = request.model_dump(exclude={"q", "candidates", *schemas.Visit.model_fields})
        if is_open and (options.get("columns") or options.get("rules") is not None):
            raise guards.needs_token("rules and columns tell of the items' table")
        for name in ("only", "exclude"):
            watched.current.search.refuse_joined_ids(options.get(name) or ())
        return JSONResponse({"items": await queue.answer(handler, subject, options)})

    @router.get("/users/{user_id:id}/recommendations", response_model=schemas.Recommendations)
    async def recommend(user_id: str, request: Annotated[schemas.UserRequest, Query()]) -> JSONResponse:
        """A user's list."""
        return await answer(batcher.for_users, user_id, request)

    @router.post("/users/{user_id:id}/recommendations", response_model=schemas.Recommendations)
    async def recommend_with_long_filters(user_id: str, request: schemas.UserRequest) -> JSONResponse:
        """The same, for filters that do not fit in a URL."""
        return await answer(batcher.for_users, user_id, request)

    @router.post("/recommendations", response_model=schemas.Recommendations)
    async def recommend_for_basket(request: schemas.BasketRequest) -> JSONResponse:
        """The list for what someone is doing now, on top of any stored history."""
        return await answer(batcher.for_baskets, request, request)

    @router.post("/rank", response_model=schemas.Candidates)
    async def rank(request: schemas.RankRequest) -> JSONResponse:
        """Search results or other candidates, in the order that suits someone."""
        return await answer(batcher.rank, request, request)

    @router.post("/vector", response_model=schemas.Vector)
    async def vector_for(request: schemas.Visit) -> JSONResponse:
        """The vector of a basket, for an index of the exported item vectors."""
        (vector,) = await queue.answer(batcher.vectors, request, {})
        return JSONResponse(vector)

    @router.get("/items/{item_id:id}/similar", response_model=schemas.SimilarItems)
    async def similar_items(item_id: str, request: Annotated[schemas.ListRequest, Query()]) -> JSONResponse:
        """The items most like this one."""
        return await answer(batcher.similar_items, item_id, request)

    async def answer_audience(item_id: str, request: schemas.AudienceRequest) -> JSONResponse:
        if is_open:
            raise guards.needs_token("An audience tells who the users are")
        return JSONResponse({"users": await audience_queue.answer(batcher.audiences, item_id, request.model_dump())})

    @router.get("/items/{item_id:id}/audience", response_model=schemas.Audience)
    async def audience(item_id: str, request: Annotated[schemas.AudienceRequest, Query()]) -> JSONResponse:
        """The users most likely to choose this item."""
        return await answer_audience(item_id, request)

    @router.post("/items/{item_id:id}/audience", response_model=schemas.Audience)
    async def audience_with_long_filters(item_id: str, request: schemas.AudienceRequest) -> JSONResponse:
        """The same, for filters that do not fit in a URL."""
        return await answer_audience(item_id, request)

    @router.get("/items", response_model=schemas.Items)
    async def find_items(request: Annotated[schemas.SearchRequest, Query()]) -> JSONResponse:
        """Items by name or ID, most popular first."""
        return await answer(batcher.search_items, request.q, request)

    return router


def serve(
    path: Path,
    host: str,
    port: int,
    device: str,
    note: Callable[[str], None],
    is_open: bool,
    custom_objects: Sequence[Any],
) -> None:
    gc.freeze()  # or a collection would now and then spend 0.2 s on the libraries' own objects
    with open_server(path, host, port, device, note, is_open, custom_objects) as (server, listener):
        server.run([listener])


@contextmanager
def open_server(
    path: Path,
    host: str,
    port: int,
    device: str,
    note: Callable[[str], None],
    is_open: bool = False,
    custom_objects: Sequence[Any] = (),
) -> Iterator[tuple[Server, socket.socket]]:
    """A server that is ready to run, and its socket. The model file is watched until the block ends."""
    token = _read_token()
    with _listen(host, port) as listener:
        address, port = listener.getsockname()[:2]
        guard: Callable[..., Any] | None = None
        if token:
            guard = guards.token_guard(token)
        elif ipaddress.ip_address(address).is_loopback:
            guard = guards.require_local_host
        elif not is_open:
            raise SettingError(
                f"On {address}, anyone who can reach the port could read users' lists. Set {TOKEN_VARIABLE} to ask "
                "for a token, or pass --open if that is meant."
            )
        watched = WatchedModel(path, device, note, custom_objects)
        app = create_app(watched, guard)
        url_host = f"[{address}]" if ":" in address else address
        note(f"Serving {path} at http://{url_host}:{port}")
        # There is no access log, since paths hold users' IDs.
        config = Config(app, log_config=None, access_log=False, ws="none", timeout_graceful_shutdown=STOP_SECONDS)
        with watched.watching():
            yield Server(config), listener


def _read_token() -> str | None:
    token = os.environ.get(TOKEN_VARIABLE)
    if token is None:
        return None
    if not re.fullmatch("[!-~]+", token.strip()):
        raise SettingError(f"{TOKEN_VARIABLE} is empty, or is not ASCII with no spaces. Mend it, or unset it.")
    return token.strip()


def _listen(host: str, port: int) -> socket.socket:
    port = checks.whole_number("port", port, least=0, most=65_535)
    if not host.strip():  # as from a variable that is not set; the system would take it for every address
        raise SettingError("--host is empty. Leave it out for 127.0.0.1, or give 0.0.0.0 for every address.")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        message = f"Cannot listen on {host!r}, port {port}: {error}. Choose another --host or --port."
        raise SettingError(message) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer's body would wait 40 ms
    return listener
