"""Pretrained vectors for a column's values, kept whole, so that a value which training never saw has its own too."""

from dataclasses import dataclass
from typing import Any, Self

import pandas as pd
import torch
from torch import Tensor

from recsys_emb.core.encoder import RESERVED, CategoryEncoder
from recsys_emb.core.pretrained import Coverage, align_vectors, keys_and_matrix
from recsys_emb.io.model_file import State

LENGTH = 3.0  # of the usual vector, as a network sees it


@dataclass(frozen=True)
class GivenValues:
    """A network sees them centred and at one scale, and `restore` takes its vectors back to theirs."""

    keys: CategoryEncoder
    matrix: Tensor
    centre: Tensor
    scale: float
    coverage: Coverage

    @classmethod
    def of(cls, vectors: Any, encoder: CategoryEncoder) -> Self:
        table, found, coverage = align_vectors(vectors, encoder, torch.Generator())
        centre = table[found].mean(0)
        length = float((table[found] - centre).square().sum(1).mean().sqrt()) or float(centre.norm()) or 1.0
        return cls(*keys_and_matrix(vectors), centre, length / LENGTH, coverage)

    @property
    def width(self) -> int:
        return len(self.centre)

    def look_up(self, values: pd.Index) -> Tensor:
        """A value with no vector gets zeros: the mean of the others."""
        places = torch.from_numpy(self.keys.transform(values)) - RESERVED
        return (self.matrix[places] - self.centre) / self.scale * (places >= 0)[:, None]

    def restore(self, vectors: Tensor) -> Tensor:
        return vectors * self.scale + self.centre

    def state(self) -> State:
        return {**vars(self), "keys": self.keys.categories, "coverage": vars(self.coverage)}

    @classmethod
    def from_state(cls, state: State) -> Self:
        matrix, centre = torch.from_numpy(state["matrix"]), torch.from_numpy(state["centre"])
        if matrix.shape != (len(state["keys"]), len(centre)):
            raise ValueError("the given vectors do not match their keys")
        coverage = Coverage.from_state(state["coverage"])
        return cls(CategoryEncoder.from_categories(state["keys"]), matrix, centre, state["scale"], coverage)
