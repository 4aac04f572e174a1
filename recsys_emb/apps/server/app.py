"""The FastAPI application, and running it on a port."""

import gc
import ipaddress
import logging
import os
import re
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fastapi import Depends, FastAPI
from fastapi.responses import HTMLResponse, Response
from prometheus_client import exposition
from uvicorn import Server

from recsys_emb import __version__, checks
from recsys_emb.apps.server import guards, schemas
from recsys_emb.apps.server.connections import BoundedServer, connection_limit
from recsys_emb.apps.server.guards import TOKEN_VARIABLE
from recsys_emb.apps.server.monitoring import Metrics, Monitor
from recsys_emb.apps.server.routes import make_queues, model_routes
from recsys_emb.apps.server.watcher import WatchedModel
from recsys_emb.errors import SettingError
from recsys_emb.markup import render_page

logger = logging.getLogger(__name__)


def create_app(watched: WatchedModel, guard: Callable[..., Any] | None, connections: int) -> FastAPI:
    """The application. `guard` is checked before every route that tells anything of the data or the traffic."""
    app = FastAPI(
        title="recsys_emb",
        version=__version__,
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers=guards.ERROR_HANDLERS,
        generate_unique_id_function=lambda route: route.name,
    )
    queues, guarded = make_queues(watched, connections), [Depends(guard)] if guard else []
    metrics = Metrics(watched, queues)
    app.add_middleware(guards.BodyLimit)
    app.add_middleware(Monitor, metrics=metrics)
    app.include_router(model_routes(watched, queues, metrics, is_open=guard is None), dependencies=guarded)
    page = render_page("apps/server/basket.html", title="Try the recommender", has_rules=guard is not None)

    @app.get("/", include_in_schema=False)
    async def basket_page() -> HTMLResponse:
        return HTMLResponse(page)

    @app.head("/health", include_in_schema=False)
    @app.get("/health")
    async def health() -> schemas.Health:
        return schemas.Health(status="ok", saved=watched.current.saved, stale=watched.is_stale)

    @app.get("/metrics", include_in_schema=False, dependencies=guarded)
    async def prometheus_metrics() -> Response:
        return Response(exposition.generate_latest(metrics.registry), media_type="text/plain; version=0.0.4")

    return app


def serve(path: Path, host: str, port: int, device: str, is_open: bool, custom_objects: Sequence[Any]) -> None:
    gc.freeze()  # or a collection would now and then spend 0.2 s on the libraries' own objects
    with open_server(path, host, port, device, is_open, custom_objects) as (server, listener):
        server.run([listener])


@contextmanager
def open_server(
    path: Path, host: str, port: int, device: str, is_open: bool = False, custom_objects: Sequence[Any] = ()
) -> Iterator[tuple[Server, socket.socket]]:
    """A server that is ready to run, and its socket. The model file is watched until the block ends."""
    token = _read_token()
    with _listen(host, port) as listener:
        address, port = listener.getsockname()[:2]
        guard: Callable[..., Any] | None
        if token:
            guard = guards.token_guard(token)
        elif is_open:  # on loopback too, where a proxy may make it public
            guard = None
        elif ipaddress.ip_address(address).is_loopback:
            guard = guards.require_local_host
        else:
            raise SettingError(
                f"On {address}, anyone who can reach the port could read users' lists. Set {TOKEN_VARIABLE} to ask "
                "for a token, or pass --open if that is meant."
            )
        watched, connections = WatchedModel(path, device, custom_objects), connection_limit()
        server = BoundedServer(create_app(watched, guard, connections), connections)
        logger.info("Serving %s at http://%s:%d", path, f"[{address}]" if ":" in address else address, port)
        with watched.watching():
            yield server, listener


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
