"""An estimator's parameters and classes, in the form that a model file holds."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from recsys_emb.io.model_file import State


def pack_parameters(parameters: Mapping[str, Any]) -> State:
    """Objects, such as pretrained vectors, have done their work in `fit` and become None."""
    return {name: _plain(value) for name, value in parameters.items() if name != "device"}


def unpack_parameters(state: State) -> dict[str, Any]:
    return {name: dict(value["items"]) if isinstance(value, dict) else value for name, value in state.items()}


def pack_classes(classes: np.ndarray) -> State:
    return {"values": classes.tolist(), "dtype": classes.dtype.str}


def unpack_classes(state: State) -> np.ndarray:
    if (kind := np.dtype(state["dtype"])).kind not in "biufO":  # any other can have any size
        raise ValueError(f"classes cannot be of the type {kind}")
    return np.array(state["values"], kind)


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):  # as pairs, since JSON would turn every key into text
        items = [[_scalar(key), _scalar(each)] for key, each in value.items()]
        return None if any(None in item for item in items) else {"items": items}
    if isinstance(value, list | tuple | set) or (isinstance(value, Iterable) and getattr(value, "ndim", 0) == 1):
        return [_scalar(each) for each in value]
    return _scalar(value)


def _scalar(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    return value if isinstance(value, str | int | float) else None
