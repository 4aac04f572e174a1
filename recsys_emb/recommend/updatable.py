"""What `Recommender` and `RatingModel` share so that no change is lost: one at a time, in memory and on disk."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import torch

from recsys_emb import checks
from recsys_emb.core.devices import device_for_file, resolve_device
from recsys_emb.io.model_file import FileVersion, State, file_version, open_model, write_model
from recsys_emb.io.paths import PathLike, readable
from recsys_emb.io.sources import Source
from recsys_emb.pickling import SavedStateMixin

_CREATION_LOCK = threading.Lock()


class UpdatableModel(SavedStateMixin):
    """`_fitted` never changes, but is replaced. So questions need no lock, and only changes and saves take `_lock`."""

    _kind: ClassVar[str]  # as the model file names it
    _state_attributes: ClassVar[tuple[str, ...]] = ("_fitted", "_own_lock", "_loaded_from")
    _fitted: Any
    _loaded_from: FileVersion | None = None  # a new fit clears it, and so may replace any model file
    _is_auto_device = False  # if so, each fit chooses by its size

    def _set_device(self, device: str | torch.device) -> None:
        self._device, self._is_auto_device = resolve_device(device, is_large=False), str(device) == "auto"

    def _device_to_fit_on(self, is_large: bool) -> torch.device:
        return resolve_device("auto", is_large) if self._is_auto_device else self._device

    @property
    def _lock(self) -> "threading.RLock":
        with _CREATION_LOCK:  # it is made on first use, since neither a pickle nor a copy has one
            return vars(self).setdefault("_own_lock", threading.RLock())

    def __copy__(self) -> Any:
        duplicate = super().__copy__()
        vars(duplicate).pop("_own_lock", None)
        return duplicate

    def _save(self, path: PathLike, summary: State | None = None) -> None:
        with self._lock:
            checks.fitted(self, self._fitted)
            written = write_model(path, self._kind, self._state(), self._loaded_from, summary)
            if self._loaded_from is not None and written.path == self._loaded_from.path:
                self._loaded_from = written

    @contextmanager
    def _open(self, path: PathLike) -> Iterator[State]:
        # Before the contents: if the file is replaced between the two, a later save is refused rather than wrong.
        self._loaded_from = file_version(readable(path))
        if self._is_auto_device:
            self._device = device_for_file("auto", readable(path))
        with open_model(path, self._kind) as state:
            yield state


def side_tables(items: Source | None, users: Source | None) -> dict[str, Source]:
    """Those that are given, by role."""
    return {role: table for role, table in (("item", items), ("user", users)) if table is not None}
