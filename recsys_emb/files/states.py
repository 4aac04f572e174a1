"""A model's state is a tree of dicts. Its arrays become tensors named by their path, and its other leaves stay JSON."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

State = dict[str, Any]


def as_read(state: State) -> State:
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
