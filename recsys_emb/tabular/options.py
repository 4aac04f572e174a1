"""What a table's estimator was asked to be, checked against the table."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd
import torch

from recsys_emb import checks
from recsys_emb.core.devices import resolve_device
from recsys_emb.errors import SettingError
from recsys_emb.estimators import seed_from
from recsys_emb.features.cells import measure_of
from recsys_emb.tabular.inputs import listed, locate


@dataclass(frozen=True)
class Options:
    """None stands for an `auto` that only fitting can settle."""

    dims: Mapping[str, int | None]  # of every categorical column, in the table's order
    vectors: Mapping[str, Any]
    epochs: int | None
    seed: int
    device: torch.device
    progress: bool | None

    @classmethod
    def checked(cls, given: Mapping[str, Any], frame: pd.DataFrame) -> Self:
        names, columns, dim = list(frame), given["columns"], given["dim"]
        if not isinstance(given["vectors"], Mapping | None):
            raise SettingError(
                "vectors must map a column to its vectors, as in vectors={'item': model.item_vectors()}."
            )
        vectors = {locate(column, names, "vectors"): each for column, each in (given["vectors"] or {}).items()}
        dims = {locate(key, names, "dim"): each for key, each in dim.items()} if isinstance(dim, Mapping) else {}
        if columns is None:  # a column that was given vectors or a width is meant, integers or not
            chosen = {name for name in names if measure_of(frame[name]) is None} | {*vectors, *dims}
        else:
            many = isinstance(columns, Iterable) and not isinstance(columns, str)
            chosen = {locate(column, names, "columns") for column in (columns if many else [columns])}
        if stray := sorted({*vectors, *dims} - chosen):
            raise SettingError(
                f"There are vectors or a dim for {listed(stray)}, which columns leaves out. Add it there."
            )
        usual = None if isinstance(dim, Mapping) else _number("dim", dim, checks.LARGEST_DIM)
        widths = {name: _number("dim", each, checks.LARGEST_DIM) for name, each in dims.items()}
        return cls(
            {name: widths.get(name, None if name in vectors else usual) for name in names if name in chosen},
            vectors,
            _number("epochs", given["epochs"]),
            seed_from(given["random_state"]),
            resolve_device(given["device"]),
            given["progress"],
        )


def _number(name: str, value: Any, most: int | None = None) -> int | None:
    return None if isinstance(value, str) and value == "auto" else checks.whole_number(name, value, most=most)
