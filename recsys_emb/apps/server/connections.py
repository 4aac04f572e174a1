"""Bounds on connections. uvicorn accepts any number, and waits for ever on one that sends nothing or reads nothing."""

import asyncio
import socket
import sys
from typing import Any

from starlette.types import ASGIApp
from uvicorn import Config, Server
from uvicorn.protocols.http.h11_impl import H11Protocol

MAX_CONNECTIONS = 1000
CLIENT_SECONDS = 15.0  # for a client to take in one answer and send the whole of its next request
STOP_SECONDS = 10  # for the requests in hand once the server is told to stop
BACKLOG = 2048  # connections that the kernel holds until they are accepted


def connection_limit() -> int:
    """At most half of the files that the process may open. The rest are for those being accepted, and for models."""
    if sys.platform == "win32":
        return MAX_CONNECTIONS
    import resource

    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return MAX_CONNECTIONS if files == resource.RLIM_INFINITY else min(MAX_CONNECTIONS, files // 2)


class BoundedServer(Server):
    """Past the `limit`, a new connection takes the place of the one that has kept the server waiting longest."""

    def __init__(self, app: ASGIApp, limit: int) -> None:
        shared = {"limit": limit, "timers": {}}
        config = Config(
            app,
            http=type("Protocol", (_BoundedProtocol,), shared),
            loop="asyncio",
            ws="none",
            # asyncio accepts this many at each turn of its loop, and to close as many others takes it four turns.
            backlog=max(1, limit // 16),
            timeout_graceful_shutdown=STOP_SECONDS,
            log_config=None,
            log_level="error",  # it warns of every malformed request
            access_log=False,  # paths hold users' IDs
        )
        super().__init__(config)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for listener in sockets or ():
            listener.listen(BACKLOG)  # or a burst of clients would each wait a second to try again


class _BoundedProtocol(H11Protocol):
    limit: int
    timers: "dict[_BoundedProtocol, asyncio.TimerHandle]"  # of all open connections, the earliest started first

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._restart_timer()
        if len(self.timers) > self.limit:
            next(each for each in self.timers if not each._is_being_answered())._drop()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        super().connection_lost(exc)

    def on_response_complete(self) -> None:
        if self in self.timers:
            self._restart_timer()
        super().on_response_complete()

    def _is_being_answered(self) -> bool:
        """Whether it is the server's turn: the request is whole, and the client has read the earlier answers."""
        cycle = self.cycle
        return cycle is not None and not (cycle.more_body or cycle.response_complete or self.flow.write_paused)

    def _restart_timer(self) -> None:
        self._stop_timer()
        self.timers[self] = self.loop.call_later(CLIENT_SECONDS, self._on_timeout)

    def _stop_timer(self) -> None:
        if timer := self.timers.pop(self, None):
            timer.cancel()

    def _on_timeout(self) -> None:
        if self._is_being_answered():
            self._restart_timer()
        else:
            self._drop()

    def _drop(self) -> None:
        self._stop_timer()
        self.transport.abort()  # `close` would wait for the client to read what is left
