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
import torch

from recsys_emb import checks, memory
from recsys_emb.errors import MissingExtraError, ModelFileError, TooLargeError
from recsys_emb.io.paths import PathLike, atomic_write, model_path, readable, writable

State = dict[str, Any]
FORMAT_VERSION = 1
_KEY = "recsys_emb"
_REMEDY = "Copy it again, or fit the model again."
DIGITS = 32


def round_trip(state: State) -> State:
    """As it would come back from a file."""
    tensors: dict[str, np.ndarray] = {}
    return unpack(json.loads(json.dumps(pack(state, "", tensors))), tensors)


def pack(node: Any, name: str, tensors: dict[str, np.ndarray]) -> Any:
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
    """A tensor serves once, or a short header could have it copied without end."""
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
    tensors: dict[str, np.ndarray] = {}
    header = {"version": FORMAT_VERSION, "kind": kind, "state": pack(state, "", tensors)}
    metadata = {_KEY: json.dumps({**header, "checksum": _checksum(header, tensors)})}
    with atomic_write(model_path(path)) as temporary:
        temporary.write_bytes(safetensors.numpy.save(tensors, metadata))


@contextmanager
def open_model(path: PathLike, kind: str) -> Iterator[State]:
    """Gives the state. Whatever goes wrong as a model is built from it is the fault of the file."""
    file = readable(path)
    memory.require(file.stat().st_size, f"Loading {file}", "Use a larger machine, or fit with a lower dim.")
    with _blamed(f"{file} is not a recsys_emb model, or is damaged"):
        header, tensors = _contents(file)
    if header["kind"] != kind:
        raise ModelFileError(f"{file} holds a {header['kind']!s:.40}, not a {kind}.")
    with _blamed(f"{file} is damaged: its contents do not fit together"):
        yield unpack(header["state"], tensors)


def _contents(file: Path) -> tuple[State, dict[str, np.ndarray]]:
    # Not mapped into memory, or a file that is written over meanwhile would end the process.
    with safetensors.safe_open(file, "numpy", backend="pread") as opened:
        saved = json.loads((opened.metadata() or {})[_KEY])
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
def _blamed(fault: str) -> Iterator[None]:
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
    """

    def __init__(self, path: PathLike) -> None:
        self.path = writable(path)

    def save(self, state: dict[str, Any]) -> None:
        torch.save(state, stream := io.BytesIO())  # into a file, it would hide a full disk behind an error of its own
        with atomic_write(self.path) as temporary:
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
