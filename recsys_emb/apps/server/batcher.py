"""Dynamic batching: requests that come while the model is busy share one call. Eight lists cost about three alone."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from recsys_emb.apps.server.watcher import LoadedModel, WatchedModel
from recsys_emb.errors import RecsysError

MAX_BATCH_SIZE = 32

Answer = dict[str, Any]  # the body of one response
# Takes a `LoadedModel`, a list of subjects (users, baskets, items or searches) and options, and answers each subject.
Handler = Callable[..., list[Answer]]


class QueueFullError(Exception):
    """Raised when a request cannot wait, since too many do."""


class _Job(NamedTuple):
    handler: Handler
    subject: Any
    options: dict[str, Any]
    key: tuple[Handler, str]  # jobs with the same one can share a call


class Batcher:
    """A bounded queue and the thread that serves it. No request waits for a batch to fill."""

    def __init__(self, watched: WatchedModel, capacity: int) -> None:
        self._watched, self._capacity = watched, capacity
        self._executor = ThreadPoolExecutor(1)  # several threads would only queue for the GIL
        self._lock = threading.Lock()
        self._waiting: dict[Future, _Job] = {}  # oldest first

    def __len__(self) -> int:
        return len(self._waiting)

    def submit(self, handler: Handler, subject: Any, options: dict[str, Any], group: object = None) -> Future:
        """The answer to come; to cancel it frees its place. Only jobs of equal `options` and `group` share a call."""
        future: Future = Future()
        future.add_done_callback(self._discard)
        with self._lock:
            if len(self._waiting) >= self._capacity:
                raise QueueFullError
            self._waiting[future] = _Job(handler, subject, options, (handler, repr((options, group))))
        self._executor.submit(self._run_batch)
        return future

    def _discard(self, future: Future) -> None:
        with self._lock:
            self._waiting.pop(future, None)

    def _take_batch(self) -> dict[Future, _Job]:
        """The oldest job, and those that can share its call."""
        with self._lock:
            oldest = next(iter(self._waiting.values()), None)
            futures = [future for future, job in self._waiting.items() if oldest and job.key == oldest.key]
            batch = {future: self._waiting.pop(future) for future in futures[:MAX_BATCH_SIZE]}
        return {future: job for future, job in batch.items() if future.set_running_or_notify_cancel()}

    def _run_batch(self) -> None:
        if batch := self._take_batch():
            _answer(self._watched.current, batch)


def _answer(loaded: LoadedModel, batch: dict[Future, _Job]) -> None:
    """Give each future its answer or error. A refused batch is tried one by one, so that a bad ID fails alone."""
    first = next(iter(batch.values()))
    try:
        answers = first.handler(loaded, [job.subject for job in batch.values()], **first.options)
    except Exception as error:
        for future, job in batch.items():
            if len(batch) > 1 and isinstance(error, RecsysError):
                _answer(loaded, {future: job})
            else:
                future.set_exception(error)
    else:
        for future, answer in zip(batch, answers, strict=True):
            future.set_result(answer)
