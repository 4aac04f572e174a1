"""Reloading the served model when its file is replaced.

The path is polled with `stat`, since watchfiles would leave an old model serving. Its notifications miss a write
through a link and a swapped link to a folder, and its polling misses a roll-back to an older file.
"""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from recsys_emb.errors import SettingError
from recsys_emb.io.paths import readable
from recsys_emb.recommend.recommender import Recommender

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.5


class LoadedModel(NamedTuple):
    model: Recommender
    written: float  # the time of its file
    space_id: str | None

    @property
    def saved(self) -> str:
        return datetime.fromtimestamp(self.written, UTC).isoformat(timespec="seconds")


class WatchedModel:
    """Holds the last good model of a file. A batch reads `current` once, so each answer comes from one model."""

    def __init__(self, path: Path, device: str, custom_objects: Sequence[Any] = ()) -> None:
        self._path, self._device, self._custom_objects = readable(path), device, custom_objects
        self._last_tried = self._last_seen = self._stat()
        self.current = self._load()
        self.is_stale = False

    @contextmanager
    def watching(self) -> Iterator[None]:
        done = threading.Event()

        def watch() -> None:
            while not done.wait(POLL_SECONDS):
                self.poll()

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def poll(self) -> None:
        """Load a changed file once it is the same at two polls, since a copy into place takes a while."""
        previous, self._last_seen = self._last_seen, self._stat()
        if self._last_seen != previous or self._last_seen == self._last_tried:
            return
        self._last_tried = self._last_seen
        try:
            self.current = self._load()
        except Exception as error:  # whatever it is, the earlier model can still answer
            self.is_stale = True
            logger.warning("Still serving the model of %s. %s", self.current.saved, str(error) or type(error).__name__)
        else:
            self.is_stale = False
            logger.info("Now serving the model of %s", self.current.saved)

    def _stat(self) -> tuple[int, ...]:
        """Numbers that change when the file does, or none if it is missing."""
        with suppress(OSError):
            stat = self._path.stat()
            return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
        return ()

    def _load(self) -> LoadedModel:
        written = readable(self._path).stat().st_mtime
        model = Recommender.load(
            self._path, custom_objects=self._custom_objects, device=self._device, progress=False, distributed=False
        )
        catalogue = model.catalogue()
        # Kernels, tables and indexes are made on first use, which no request should wait for.
        first_user = next(iter(model._model.users.categories), None)
        model.recommend_for(catalogue.index[:2], user=first_user, diversity=0.5, explain=True)
        model.recommend_for(catalogue.index[:2])
        model.recommend([] if first_user is None else [first_user])
        model.search("")
        with suppress(SettingError):  # `popular` has none
            model.similar_items(catalogue.index[:1])
        space = model._model.space
        return LoadedModel(model, written, None if space is None else space.id)
