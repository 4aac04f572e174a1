"""The Trainer's checkpoints, from which an interrupted fit goes on."""

import io
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from recsys_emb.errors import ModelFileError
from recsys_emb.io.paths import PathLike, atomic_write, readable, writable

_DIGEST_LENGTH = 32  # hexadecimal digits in the name of a checkpoint


class Checkpoint:
    """A file for `Trainer.fit`, which each epoch replaces whole. It holds tensors and numbers, and runs no code.

    It is for going on with an interrupted fit under the same release. Keep a result as a model file.

    Args:
        path: The file, which need not exist yet.

    Raises:
        FileError: Its folder does not exist, or it is itself a folder.

    >>> from recsys_emb import Checkpoint
    >>> checkpoint = Checkpoint("run.checkpoint")  # for Trainer.fit(batches, checkpoint=checkpoint)
    """

    def __init__(self, path: PathLike) -> None:
        self.path = writable(path)

    def save(self, state: dict[str, Any]) -> None:
        """Replace the file, whole or not at all. The Trainer calls this after each epoch.

        Args:
            state: Tensors, numbers and text, in any lists and dicts.

        Raises:
            FileError: The file cannot be written.

        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     Checkpoint(f"{folder}/run.checkpoint").save({"epoch": 3})
        """
        import torch  # slow to import

        buffer = io.BytesIO()  # writing to a file, torch would hide a full disk behind an error of its own
        torch.save(state, buffer)
        with atomic_write(self.path) as temporary:
            temporary.write_bytes(buffer.getbuffer())

    def load(self) -> dict[str, Any] | None:
        """Read the file. The Trainer calls this as a fit starts.

        Returns:
            What was last saved, with its tensors on the CPU; None if nothing has been saved yet.

        Raises:
            ModelFileError: The file is damaged, or is not a checkpoint.

        >>> print(Checkpoint("never-saved.checkpoint").load())
        None
        """
        import torch

        if not self.path.exists():
            return None
        file = readable(self.path)
        try:
            with zipfile.ZipFile(file) as archive:
                if archive.testzip() is None:  # torch does not look at the checksums that it writes
                    return torch.load(file, "cpu", weights_only=True)
        except Exception as error:
            raise self._damaged_error() from error
        raise self._damaged_error()

    def __str__(self) -> str:
        return str(self.path)

    def _damaged_error(self) -> ModelFileError:
        return ModelFileError(
            f"{self} is not a checkpoint, or is damaged. Give another name, or delete it to start over."
        )


def checkpoint_in(folder: Path, digest: str) -> Checkpoint:
    return Checkpoint(folder / f"{digest[:_DIGEST_LENGTH]}.checkpoint")


def remove_checkpoints(folder: Path) -> None:
    """Remove the checkpoints that `checkpoint_in` named, and the folder if that leaves it empty."""
    with suppress(OSError):
        for file in folder.expanduser().glob("[0-9a-f]" * _DIGEST_LENGTH + ".checkpoint"):
            file.unlink()
        folder.expanduser().rmdir()
