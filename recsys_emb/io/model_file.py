"""The model file, which is safetensors with a JSON header and a checksum; and the Trainer's checkpoints."""

import hashlib
import io
import json
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import safetensors
import safetensors.numpy

from recsys_emb import checks, memory
from recsys_emb.errors import MissingExtraError, ModelFileError, TooLargeError
from recsys_emb.io.paths import PathLike, atomic_write, readable, replaceable, writable

State = dict[str, Any]  # nested mappings of arrays, indexes of text, and values that JSON can hold
FORMAT_VERSION = 2
_METADATA_KEY = "recsys_emb"
_REMEDY = "Copy it again, or fit the model again."
_DIGEST_LENGTH = 32  # hexadecimal digits in the name of a checkpoint


def round_trip(state: State) -> State:
    """The state as it would come back from a file."""
    tensors: dict[str, np.ndarray] = {}
    return unpack(json.loads(json.dumps(pack(state, "", tensors))), tensors)


def pack(node: Any, name: str, tensors: dict[str, np.ndarray]) -> Any:
    """Move the arrays of a state into `tensors`, and return the rest as JSON values that refer to them by name."""
    if isinstance(node, Mapping):
        return {key: pack(value, f"{name}/{key}".lstrip("/"), tensors) for key, value in node.items()}
    if isinstance(node, pd.Index) and not pd.api.types.is_numeric_dtype(node):
        encoded = [text.encode() for text in node]
        tensors[f"{name}/bytes"] = np.frombuffer(b"".join(encoded), np.uint8)
        tensors[f"{name}/offsets"] = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
        return {"$text": name}
    if hasattr(node, "__array__"):
        tensors[name] = np.ascontiguousarray(np.asarray(node))
        return {"$tensor": name}
    return node


def unpack(node: Any, tensors: dict[str, np.ndarray]) -> Any:
    """Undo `pack`. Each tensor is taken only once, or a short header could have it copied without end."""
    if not isinstance(node, dict):
        return node
    if "$tensor" in node:
        return tensors.pop(node["$tensor"])
    if "$text" in node:
        offsets, data = (tensors.pop(f"{node['$text']}/{piece}") for piece in ("offsets", "bytes"))
        text = pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(data))
        text.validate(full=True)
        return pd.Index(text.to_pandas(), dtype=str)
    return {key: unpack(value, tensors) for key, value in node.items()}


def write_model(path: PathLike, kind: str, state: State) -> None:
    """Save the state of a model whose class is called `kind`."""
    tensors: dict[str, np.ndarray] = {}
    header = {"version": FORMAT_VERSION, "kind": kind, "state": pack(state, "", tensors)}
    metadata = {_METADATA_KEY: json.dumps({**header, "checksum": _checksum(header, tensors)})}
    with atomic_write(model_path(path)) as temporary:
        temporary.write_bytes(safetensors.numpy.save(tensors, metadata))


def model_path(path: PathLike) -> Path:
    """Check where a model is to be saved."""
    return replaceable(path, "a model", _starts_as_model)


def _starts_as_model(file: Path) -> bool:
    """Only the start of the header is read, so that a model that was cut short can be replaced too."""
    with file.open("rb") as opened:
        return f'"__metadata__":{{"{_METADATA_KEY}"'.encode() in opened.read(64)


@contextmanager
def open_model(path: PathLike, kind: str) -> Iterator[State]:
    """Yield the saved state. An error in the block, where a model is built from it, becomes a `ModelFileError`."""
    file = readable(path)
    memory.require(file.stat().st_size, f"Loading {file}", "Use a larger machine, or fit with a lower dim.")
    with _as_model_file_errors(f"{file} is not a recsys_emb model, or is damaged"):
        header, tensors = _read_contents(file)
    if header["kind"] != kind:
        raise ModelFileError(f"{file} holds a {header['kind']!s:.40}, not a {kind}.")
    with _as_model_file_errors(f"{file} is damaged: its contents do not fit together"):
        yield unpack(header["state"], tensors)


def _read_contents(file: Path) -> tuple[State, dict[str, np.ndarray]]:
    # Not mapped into memory, or a file that is written over meanwhile would end the process.
    with safetensors.safe_open(file, "numpy", backend="pread") as opened:
        saved = json.loads((opened.metadata() or {})[_METADATA_KEY])
        if checks.whole_number("version", saved["version"]) > FORMAT_VERSION:
            raise ModelFileError(
                f"{file} has format version {saved['version']}, and this release reads up to {FORMAT_VERSION}. "
                "Upgrade recsys_emb."
            )
        tensors = {name: opened.get_tensor(name) for name in opened.keys()}  # noqa: SIM118
    header = {field: saved[field] for field in ("version", "kind", "state")}
    if saved["checksum"] != _checksum(header, tensors):
        raise ModelFileError(f"{file} is damaged: its checksum is wrong. {_REMEDY}")
    return header, tensors


@contextmanager
def _as_model_file_errors(fault: str) -> Iterator[None]:
    try:
        yield
    except (ModelFileError, MissingExtraError, TooLargeError):
        raise
    except Exception as error:
        raise ModelFileError(f"{fault} ({error!s:.200}). {_REMEDY}") from error


def _checksum(header: Mapping[str, Any], tensors: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps(header).encode())
    for name, array in sorted(tensors.items()):
        digest.update(json.dumps([name, array.dtype.name, array.shape]).encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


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
        import torch  # slow to import, and model files do not need it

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
