"""The model file, which is safetensors with a JSON header and a checksum."""

import hashlib
import json
import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import safetensors

from recsys_emb import checks, memory
from recsys_emb.errors import FileError, MissingExtraError, ModelFileError, TooLargeError
from recsys_emb.io.paths import PathLike, abandoned_copies, as_path, atomic_write, locked, readable, replaceable
from recsys_emb.io.tensor_file import Layout, layouts, read_arrays, write_arrays

logger = logging.getLogger(__name__)

State = dict[str, Any]  # nested mappings of arrays, indexes of text, and values that JSON can hold
FORMAT_VERSION = 2
_METADATA_KEY = "recsys_emb"
_REMEDY = "Copy it again, or fit the model again."
# What wrong contents raise. A device's failure is a RuntimeError, and a disk's an OSError: neither is the file's fault.
_CONTENT_ERRORS = (LookupError, ValueError, TypeError, AttributeError, AssertionError, ArithmeticError, RecursionError)


class FileVersion(NamedTuple):
    """A model file as it was when it was read or written."""

    path: Path
    checksum: str | None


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
        tensors[name] = np.asarray(np.asarray(node), order="C")  # ascontiguousarray would give a scalar a dimension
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


def write_model(
    path: PathLike, kind: str, state: State, loaded_from: FileVersion | None = None, summary: State | None = None
) -> FileVersion:
    """Save the state of a model whose class is called `kind`, unless that would undo someone else's change."""
    tensors: dict[str, np.ndarray] = {}
    header = {"version": FORMAT_VERSION, "kind": kind, "state": pack(state, "", tensors)}
    header |= {"compressed": (compressed := layouts(tensors)), "summary": summary}
    checksum = _checksum(header, sorted(tensors.items()))
    metadata = {_METADATA_KEY: json.dumps({**header, "checksum": checksum})}
    with locked(model_path(path)):
        now = file_version(path)
        if loaded_from and loaded_from.path == now.path and now.checksum not in (None, loaded_from.checksum, checksum):
            raise FileError(
                f"{path} has changed since this model was loaded from it, and saving would undo that. Load it again "
                "and repeat the change, or save under another name."
            )
        for copy in abandoned_copies(path):  # they may hold users who have been forgotten since
            if not copy.stat().st_size or _starts_as_model(readable(copy)):
                copy.unlink()
        with atomic_write(path) as temporary:
            write_arrays(temporary, tensors, compressed, metadata)
    logger.info("Saved a %s to %s", kind, path)
    return FileVersion(now.path, checksum)


def file_version(path: PathLike) -> FileVersion:
    """It has no checksum if there is no sound model there."""
    return FileVersion(as_path(path).resolve(), read_header(path).get("checksum"))


def read_header(path: PathLike) -> State:
    """The `kind`, `checksum` and other fields of a model file, unchecked. Empty if they cannot be read."""
    try:
        with safetensors.safe_open(as_path(path), "numpy", backend="pread") as opened:
            return dict(json.loads(opened.metadata()[_METADATA_KEY]))
    except (OSError, safetensors.SafetensorError, *_CONTENT_ERRORS):
        return {}


def model_path(path: PathLike) -> Path:
    """Check where a model is to be saved."""
    return replaceable(path, "a model", _starts_as_model)


def _starts_as_model(file: Path) -> bool:
    """Only the start of the header is read, so that a model that was cut short can be replaced too."""
    with file.open("rb") as opened:
        return f'"__metadata__":{{"{_METADATA_KEY}"'.encode() in opened.read(64)


@contextmanager
def open_model(path: PathLike, kind: str) -> Iterator[State]:
    """Yield the saved state. A model is built from it in the block, and a fault in it raises `ModelFileError`."""
    header, tensors = _read_contents(path, kind, keeps_tensors=True)
    with _as_model_file_errors(f"{path} is damaged: its contents do not fit together"):
        yield unpack(header["state"], tensors)
    logger.info("Loaded a %s of format version %s from %s", kind, header["version"], path)


def read_summary(path: PathLike, kind: str) -> State | None:
    """The `text` and `facts` of a sound file, with no need to build its model. A file of version 1 has none."""
    summary = _read_contents(path, kind, keeps_tensors=False)[0].get("summary")
    with _as_model_file_errors(f"{path} is damaged"):
        return None if summary is None else {"text": str(summary["text"]), "facts": summary["facts"]}


def _read_contents(path: PathLike, kind: str, keeps_tensors: bool) -> tuple[State, dict[str, np.ndarray]]:
    file = readable(path)
    if not file.is_file():
        raise FileError(f"Cannot read {file}: a model must be an ordinary file.")
    # Not mapped into memory, or a file that is written over meanwhile would end the process.
    with (
        _as_model_file_errors(f"{file} is not a recsys_emb model, or is damaged"),
        safetensors.safe_open(file, "numpy", backend="pread") as opened,
    ):
        header = dict(json.loads((opened.metadata() or {})[_METADATA_KEY]))
        if checks.whole_number("version", header["version"]) > FORMAT_VERSION:
            raise ModelFileError(
                f"{file} has format version {header['version']}, and this release reads up to {FORMAT_VERSION}. "
                "Upgrade recsys_emb."
            )
        checksum = header.pop("checksum")
        compressed = {name: Layout(*layout) for name, layout in header.get("compressed", {}).items()}
        size = max(file.stat().st_size, sum(abs(layout.nbytes) for layout in compressed.values()))
        memory.require(size, f"Loading {file}", "Use a larger machine, or fit with a lower dim.")
        arrays = read_arrays(opened, compressed)
        tensors = dict(arrays) if keeps_tensors else {}
        if checksum != _checksum(header, tensors.items() if keeps_tensors else arrays):
            raise ModelFileError(f"{file} is damaged: its checksum is wrong. {_REMEDY}")
        if header["kind"] != kind:
            raise ModelFileError(f"{file} holds a {header['kind']!s:.40}, not a {kind}.")
    return header, tensors


@contextmanager
def _as_model_file_errors(fault: str) -> Iterator[None]:
    try:
        yield
    except (ModelFileError, MissingExtraError, TooLargeError, FileError):
        raise
    except safetensors.SafetensorError as error:
        raise ModelFileError(f"{fault}. {_REMEDY} A file from joblib.dump opens with joblib.load.") from error
    except _CONTENT_ERRORS as error:
        raise ModelFileError(f"{fault} ({error!s:.200}). {_REMEDY}") from error


def _checksum(header: Mapping[str, Any], tensors: Iterable[tuple[str, np.ndarray]]) -> str:
    """The tensors must be in order of name."""
    digest = hashlib.sha256(json.dumps(header).encode())
    for name, array in tensors:
        digest.update(json.dumps([name, array.dtype.name, array.shape]).encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def require_valid(condition: object, what: str) -> None:
    """`open_model` reports the error as a damaged file."""
    if not condition:
        raise ValueError(f"{what} are invalid")
