"""The model that answers, which gives way to a new one when its file is replaced."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from recsys_emb.apps.server.search import Finder
from recsys_emb.errors import SettingError
from recsys_emb.io.paths import readable
from recsys_emb.recommend.recommender import Recommender

PAUSE = 0.5  # seconds between looks at the file


class Served(NamedTuple):
    model: Recommender
    finder: Finder
    saved: str


class WatchedModel:
    """A request takes `served` once, so all of its answer comes from one model."""

    def __init__(self, path: Path, device: str, note: Callable[[str], None]) -> None:
        self._path, self._device, self._note = readable(path), device, note
        self._tried = self._seen = self._stamp()
        self.served, self.is_stale = self._loaded(), False

    @contextmanager
    def watching(self) -> Iterator[None]:
        done = threading.Event()

        def watch() -> None:
            while not done.wait(PAUSE):
                self.look()

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def look(self) -> None:
        """A file is tried once it is the same at two looks, since a copy into place takes a while."""
        before, self._seen = self._seen, self._stamp()
        if self._seen != before or self._seen == self._tried:
            return
        self._tried = self._seen
        try:
            self.served, self.is_stale = self._loaded(), False
        except Exception as error:  # whatever it is, the earlier model can still answer
            self.is_stale = True
            self._note(f"Warning: still serving the model of {self.served.saved}. {error or type(error).__name__}")
        else:
            self._note(f"Now serving the model of {self.served.saved}")

    def _stamp(self) -> tuple[int, ...]:
        with suppress(OSError):
            facts = self._path.stat()
            return facts.st_ino, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns
        return ()

    def _loaded(self) -> Served:
        saved = datetime.fromtimestamp(readable(self._path).stat().st_mtime, UTC).isoformat(timespec="seconds")
        model = Recommender.load(self._path, device=self._device, progress=False, distributed=False)
        catalogue = model.catalogue()
        # Kernels and tables are made on first use, which no request should wait for.
        model.recommend_for(catalogue.index[:2], diversity=0.5, explain=True)
        with suppress(SettingError):  # `popular` has none
            model.similar_items(catalogue.index[:1])
        return Served(model, Finder(catalogue), saved)
