"""Prometheus metrics and the log of requests. Both name a route by its template, since paths hold users' IDs."""

import logging
import time
import traceback
from collections.abc import Mapping, Sized

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from recsys_emb.apps.server.guards import error_response
from recsys_emb.apps.server.watcher import WatchedModel

logger = logging.getLogger(__name__)

LATENCY_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)  # in seconds


class Metrics:
    """Those of one server, in a registry of its own."""

    def __init__(self, watched: WatchedModel, queues: Mapping[str, Sized]) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        common: dict = {"namespace": "recsys_emb", "registry": self.registry}
        self.requests = Counter("requests", "Requests, by route and status.", ["route", "status"], **common)
        self.latency = Histogram(
            "request_duration_seconds", "The time to answer.", ["route"], buckets=LATENCY_BUCKETS, **common
        )
        self.lists = Counter(
            "lists", "Lists, by whether they were personal or fell back to popular.", ["source"], **common
        )
        for source in ("personal", "popular"):
            self.lists.labels(source)  # so that their ratio is there before both have been counted
        age = Gauge("model_age_seconds", "The time since the served model's file was written.", **common)
        age.set_function(lambda: time.time() - watched.current.written)
        stale = Gauge("model_stale", "1 if that file has since been removed, or cannot be used.", **common)
        stale.set_function(lambda: watched.is_stale)
        waiting = Gauge("queued_requests", "Requests that wait for the model.", ["queue"], **common)
        for name, queue in queues.items():
            waiting.labels(name).set_function(queue.__len__)


class Monitor:
    """Middleware that counts, times and logs each request, and answers for one that fails by a fault of ours."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start, status = time.perf_counter(), 0

        async def send_and_note(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, send_and_note)
        except Exception as error:
            # An error's message may quote a user's ID, so only the level DEBUG shows it.
            stack = "".join(traceback.format_tb(error.__traceback__)).rstrip()
            logger.error("%s failed with %s\n%s", _route(scope), type(error).__name__, stack)
            logger.debug("The error was: %r", error)
            if not status:
                await error_response(500, "The server failed. Its log has the place.")(scope, receive, send_and_note)
        route, seconds = _route(scope), time.perf_counter() - start
        self._metrics.requests.labels(route, status).inc()
        self._metrics.latency.labels(route).observe(seconds)
        logger.debug("%s %d in %.1f ms", route, status, 1000 * seconds)
        return None


def _route(scope: Scope) -> str:
    return getattr(scope.get("route"), "path_format", "other")
