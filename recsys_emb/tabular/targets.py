"""What is predicted: one of some classes, or a number."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import pad

from recsys_emb import checks
from recsys_emb.errors import DataError
from recsys_emb.estimators import check_labels, encode_labels, pack_classes, unpack_classes
from recsys_emb.features.cells import measure_of
from recsys_emb.io.model_file import State

MOST_INTEGER_CLASSES = 20


@dataclass(frozen=True)
class Classes:
    """Two classes share one output."""

    values: np.ndarray

    @classmethod
    def fit(cls, column: np.ndarray) -> tuple[Self, Tensor]:
        classes, codes = encode_labels(column)
        return cls(classes), torch.from_numpy(codes)

    @property
    def outputs(self) -> int:
        return 1 if len(self.values) == 2 else len(self.values)

    def baseline(self, truth: Tensor) -> Tensor:
        shares = (truth.bincount() / len(truth)).log()
        return shares.diff() if self.outputs == 1 else shares

    def losses(self, outputs: Tensor, truth: Tensor) -> Tensor:
        if self.outputs == 1:
            return torch.nn.functional.softplus(outputs[..., 0] * (1 - 2 * truth))
        return -outputs.log_softmax(-1).gather(-1, truth.expand(outputs.shape[:-1])[..., None])[..., 0]

    def strata(self, truth: Tensor) -> np.ndarray:
        return truth.numpy()

    def decode(self, outputs: Tensor) -> np.ndarray:
        return pad(outputs, (len(self.values) - self.outputs, 0)).softmax(1).numpy()

    def state(self) -> State:
        return {"classes": pack_classes(self.values)}


@dataclass(frozen=True)
class Number:
    """Learned as a standard score."""

    mean: float
    spread: float
    outputs = 1

    @classmethod
    def fit(cls, column: np.ndarray) -> tuple[Self, Tensor]:
        numbers = pd.to_numeric(pd.Series(column), errors="coerce").to_numpy(np.float64)
        if not np.isfinite(numbers).all():
            place = np.isfinite(numbers).argmin()
            raise DataError(
                f"y must hold finite numbers, with no infinity or text, and row {place} is {column[place]!r:.60}."
            )
        target = cls(float(numbers.mean()), float(numbers.std()))
        return target, torch.from_numpy((numbers - target.mean) / (target.spread or 1)).float()

    def baseline(self, truth: Tensor) -> Tensor:
        return torch.zeros(1)

    def losses(self, outputs: Tensor, truth: Tensor) -> Tensor:
        return (outputs[..., 0] - truth).square() / 2

    def strata(self, truth: Tensor) -> np.ndarray:
        """Runs of like values, so that every fold has its part of the extremes."""
        return truth.argsort(stable=True).argsort().numpy() // 20

    def decode(self, outputs: Tensor) -> np.ndarray:
        return outputs[:, 0].numpy() * self.spread + self.mean

    def state(self) -> State:
        return dict(vars(self))


Target = Classes | Number
KINDS: dict[str, type[Target]] = {"classes": Classes, "number": Number}


def fit_target(y: Any, row_count: int, kind: str) -> tuple[Target, Tensor]:
    """Under `auto`, floats are a number, and so are integers with many values. All else is classes."""
    column = check_labels(y, row_count, "row")
    if checks.one_of("target_type", kind, ("auto", *KINDS)) == "auto":
        many = pd.api.types.infer_dtype(column) != "integer" or len(pd.unique(column)) > MOST_INTEGER_CLASSES
        is_numeric = measure_of(pd.Series(column)) == "number" and getattr(y, "dtype", None) != "category"
        kind = "number" if is_numeric and many else "classes"
    return KINDS[kind].fit(column)


def target_from_state(state: State) -> Target:
    if "classes" in state:
        return Classes(unpack_classes(state["classes"]))
    return Number(*(checks.finite_number(name, state[name]) for name in ("mean", "spread")))
