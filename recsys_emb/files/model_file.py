"""The one model file: safetensors, with a JSON header and a checksum, and no pickle.

A model's state is a tree of dicts. Its arrays become tensors named by their path, and its other leaves stay
in the header.
"""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import safetensors
import safetensors.numpy

from recsys_emb.errors import ModelFileError
from recsys_emb.files.paths import PathLike, readable, replacing

FORMAT_VERSION = 1
_KEY = "recsys_emb"
State = dict[str, Any]


def write_model(path: PathLike, kind: str, state: State) -> None:
    tensors: dict[str, np.ndarray] = {}
    header = {"version": FORMAT_VERSION, "kind": kind, "state": _pack(state, "", tensors)}
    metadata = {_KEY: json.dumps({**header, "checksum": _checksum(header, tensors)})}
    with replacing(path) as temporary:
        temporary.write_bytes(safetensors.numpy.save(tensors, metadata))


def read_model(path: PathLike, kind: str) -> State:
    file = readable(path)
    try:
        with safetensors.safe_open(file, "numpy") as opened:
            header = json.loads((opened.metadata() or {})[_KEY])
            if header["version"] > FORMAT_VERSION:
                raise ModelFileError(
                    f"{file} has format version {header['version']}, and this release reads up to "
                    f"{FORMAT_VERSION}. Upgrade recsys_emb."
                )
            tensors = {name: opened.get_tensor(name) for name in opened.keys()}  # noqa: SIM118
        checksum = header.pop("checksum")
    except ModelFileError:
        raise
    except (safetensors.SafetensorError, OSError, KeyError, TypeError, ValueError):
        raise ModelFileError(
            f"{file} is not a recsys_emb model, or is damaged. Copy it again, or fit the model again."
        ) from None
    if checksum != _checksum(header, tensors):
        raise ModelFileError(f"{file} is damaged: its checksum is wrong. Copy it again, or fit the model again.")
    if header["kind"] != kind:
        raise ModelFileError(f"{file} holds a {header['kind']}, not a {kind}.")
    return _unpack(header["state"], tensors)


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
    if not isinstance(node, dict):
        return node
    if "$tensor" in node:
        return tensors[node["$tensor"]]
    if "$text" in node:
        offsets, data = (tensors[f"{node['$text']}/{piece}"] for piece in ("offsets", "bytes"))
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
