"""Opening the port, and running the server on it."""

import gc
import ipaddress
import os
import re
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import uvicorn

from recsys_emb import checks
from recsys_emb.apps.server.guards import TOKEN_VARIABLE, require_a_local_name, requiring
from recsys_emb.apps.server.routes import application
from recsys_emb.apps.server.watching import WatchedModel
from recsys_emb.errors import SettingError

GRACE = 10  # seconds, for the requests in hand once it is told to stop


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
