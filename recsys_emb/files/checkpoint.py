"""Where a Trainer keeps its state between epochs."""

import io
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from recsys_emb.errors import ModelFileError
from recsys_emb.files.paths import PathLike, readable, replacing, writable

DIGITS = 32


class Checkpoint:
    """A file for `Trainer.fit`, which each epoch replaces whole. It holds tensors and numbers, and runs no code.

    It is for going on with an interrupted fit under the same release. Keep a result as a model file.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = writable(path)

    def save(self, state: dict[str, Any]) -> None:
        torch.save(state, stream := io.BytesIO())  # into a file, it would hide a full disk behind an error of its own
        with replacing(self.path) as temporary:
            temporary.write_bytes(stream.getbuffer())

    def load(self) -> dict[str, Any] | None:
        """None if nothing has been saved yet."""
        if not self.path.exists():
            return None
        file = readable(self.path)
        try:
            with zipfile.ZipFile(file) as archive:
                if archive.testzip() is None:  # torch does not look at the checksums that it writes
                    return torch.load(file, "cpu", weights_only=True)
        except Exception as error:
            raise self._damaged() from error
        raise self._damaged()

    def __str__(self) -> str:
        return str(self.path)

    def _damaged(self) -> ModelFileError:
        return ModelFileError(
            f"{self} is not a checkpoint, or is damaged. Give another name, or delete it to start over."
        )


def checkpoint_in(folder: Path, digest: str) -> Checkpoint:
    return Checkpoint(folder / f"{digest[:DIGITS]}.checkpoint")


def remove_checkpoints(folder: Path) -> None:
    """Those that are named by a digest, and the folder if that leaves it empty."""
    with suppress(OSError):
        for file in folder.expanduser().glob("[0-9a-f]" * DIGITS + ".checkpoint"):
            file.unlink()
        folder.expanduser().rmdir()
