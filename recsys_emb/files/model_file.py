"""The one model file: safetensors, with a JSON header and a checksum, and no pickle.

A model's state is a tree of dicts. Its arrays become tensors named by their path, and its other leaves stay
in the header.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import safetensors
import safetensors.numpy

from recsys_emb import checks, memory
from recsys_emb.errors import MissingExtraError, ModelFileError, TooLargeError
from recsys_emb.files.paths import PathLike, model_path, readable, replacing

FORMAT_VERSION = 1
_KEY = "recsys_emb"
_REMEDY = "Copy it again, or fit the model again."
State = dict[str, Any]


def write_model(path: PathLike, kind: str, state: State) -> None:
    tensors: dict[str, np.ndarray] = {}
    header = {"version": FORMAT_VERSION, "kind": kind, "state": _pack(state, "", tensors)}
    metadata = {_KEY: json.dumps({**header, "checksum": _checksum(header, tensors)})}
    with replacing(model_path(path)) as temporary:
        temporary.write_bytes(safetensors.numpy.save(tensors, metadata))


def as_read(state: State) -> State:
    """As it would come back from a file."""
    tensors: dict[str, np.ndarray] = {}
    return _unpack(json.loads(json.dumps(_pack(state, "", tensors))), tensors)


@contextmanager
def reading_model(path: PathLike, kind: str) -> Iterator[State]:
    """Gives the state. Whatever goes wrong as a model is built from it is the fault of the file."""
    file = readable(path)
    memory.require(file.stat().st_size, f"Loading {file}", "Use a larger machine, or fit with a lower dim.")
    with _blamed(f"{file} is not a recsys_emb model, or is damaged"):
        header, tensors = _contents(file)
    if header["kind"] != kind:
        raise ModelFileError(f"{file} holds a {header['kind']!s:.40}, not a {kind}.")
    with _blamed(f"{file} is damaged: its contents do not fit together"):
        yield _unpack(header["state"], tensors)


def _contents(file: Path) -> tuple[State, dict[str, np.ndarray]]:
    with safetensors.safe_open(file, "numpy") as opened:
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


def _pack(node: Any, name: str, tensors: dict[str, np.ndarray]) -> Any:
    if isinstance(node, Mapping):
        return {key: _pack(value, f"{name}/{key}".lstrip("/"), tensors) for key, value in node.items()}
    if isinstance(node, pd.Index) and not pd.api.types.is_numeric_dtype(node):
        encoded = [text.encode() for text in node]
        tensors[f"{name}/bytes"] = np.frombuffer(b"".join(encoded), np.uint8)
        tensors[f"{name}/offsets"] = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
        return {"$text": name}
    if hasattr(node, "__array__"):
        tensors[name] = np.ascontiguousarray(np.asarray(node))
        return {"$tensor": name}
    return node


def _unpack(node: Any, tensors: dict[str, np.ndarray]) -> Any:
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
    return {key: _unpack(value, tensors) for key, value in node.items()}


def _checksum(header: Mapping[str, Any], tensors: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps(header).encode())
    for name, array in sorted(tensors.items()):
        digest.update(json.dumps([name, array.dtype.name, array.shape]).encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
