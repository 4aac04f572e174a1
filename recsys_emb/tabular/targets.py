"""What is predicted: one of some classes, or a number. Each kind of target has its own encoding and loss."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.functional import pad, softplus

from recsys_emb import checks
from recsys_emb.errors import DataError
from recsys_emb.features.cells import measure_of
from recsys_emb.io.model_file import State
from recsys_emb.supervision import check_labels, encode_labels, find_classes, pack_classes, unpack_classes

MAX_INTEGER_CLASSES = 20  # under `auto`, integers with more distinct values are a number


@dataclass(frozen=True)
class ClassTarget:
    """One of `values`, learned by log loss. Two classes share one output."""

    values: np.ndarray

    @classmethod
    def fit(cls, column: np.ndarray) -> tuple[Self, Tensor]:
        classes, codes = encode_labels(column)
        return cls(classes), torch.from_numpy(codes)

    def encode(self, column: np.ndarray) -> Tensor:
        return torch.from_numpy(find_classes(column, self.values))

    @property
    def outputs(self) -> int:
        return 1 if len(self.values) == 2 else len(self.values)

    def initial_bias(self, labels: Tensor, weights: Tensor) -> Tensor:
        log_shares = (labels.bincount(weights).clamp(min=1e-3) / weights.sum()).log().float()
        return log_shares.diff() if self.outputs == 1 else log_shares

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        if self.outputs == 1:
            return softplus(outputs[..., 0] * (1 - 2 * labels))
        return -outputs.log_softmax(-1).gather(-1, labels.expand(outputs.shape[:-1])[..., None])[..., 0]

    def decode(self, outputs: Tensor) -> np.ndarray:
        return pad(outputs, (len(self.values) - self.outputs, 0)).softmax(1).numpy()

    def state(self) -> State:
        return {"classes": pack_classes(self.values)}


@dataclass(frozen=True)
class NumberTarget:
    """A number, learned as a standard score by least squares."""

    mean: float
    spread: float  # the standard deviation
    outputs = 1

    @classmethod
    def fit(cls, column: np.ndarray) -> tuple[Self, Tensor]:
        numbers = _finite_numbers(column)
        target = cls(float(numbers.mean()), float(numbers.std()))
        return target, target.encode(numbers)

    def encode(self, column: np.ndarray) -> Tensor:
        return torch.from_numpy((_finite_numbers(column) - self.mean) / (self.spread or 1)).float()

    def initial_bias(self, labels: Tensor, weights: Tensor) -> Tensor:
        return (labels @ weights / weights.sum())[None]

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return (outputs[..., 0] - labels).square() / 2

    def decode(self, outputs: Tensor) -> np.ndarray:
        return outputs[:, 0].numpy() * self.spread + self.mean

    def state(self) -> State:
        return dict(vars(self))


Target = ClassTarget | NumberTarget
TARGET_TYPES: dict[str, type[Target]] = {"classes": ClassTarget, "number": NumberTarget}


def fit_target(y: ArrayLike | None, row_count: int, target_type: str) -> tuple[Target, Tensor]:
    """The target, and `y` encoded for it. Under `auto`, floats and integers with many values are a number."""
    column = check_labels(y, row_count, "row")
    if checks.one_of("target_type", target_type, ("auto", *TARGET_TYPES)) == "auto":
        distinct = pd.unique(column)
        is_codes = pd.api.types.infer_dtype(column) == "integer" and len(distinct) <= MAX_INTEGER_CLASSES
        is_flag = len(distinct) == 2 and set(distinct) == {0, 1}  # one gap in a file turns these into floats
        is_numeric = measure_of(pd.Series(column)) == "number" and getattr(y, "dtype", None) != "category"
        target_type = "number" if is_numeric and not (is_codes or is_flag) else "classes"
    return TARGET_TYPES[target_type].fit(column)


def target_from_state(state: State) -> Target:
    if "classes" in state:
        return ClassTarget(unpack_classes(state["classes"]))
    return NumberTarget(checks.finite_number("mean", state["mean"]), checks.finite_number("spread", state["spread"]))


def _finite_numbers(column: np.ndarray) -> np.ndarray:
    numbers = pd.to_numeric(pd.Series(column), errors="coerce").to_numpy(np.float64)
    if not np.isfinite(numbers).all():
        row = np.isfinite(numbers).argmin()
        raise DataError(f"y must hold finite numbers, with no infinity or text, and row {row} is {column[row]!r:.60}.")
    return numbers
