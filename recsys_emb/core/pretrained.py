"""Pretrained vectors: checking them, and matching them by key to the rows of a table."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeAlias

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from recsys_emb.core.encoder import PADDING, RESERVED, CategoryEncoder
from recsys_emb.errors import DataError


class HasFrame(Protocol):
    """Anything that gives its vectors as a DataFrame indexed by key, as `WordVectors` does."""

    def to_frame(self) -> pd.DataFrame: ...


KeyedVectors: TypeAlias = pd.DataFrame | pd.Series | Mapping[Any, ArrayLike] | HasFrame


@dataclass(frozen=True, repr=False)
class Coverage:
    """How many of an encoder's values had a pretrained vector."""

    total: int
    missing: tuple[int | str, ...]  # the values that had none, in row order

    def state(self) -> dict[str, Any]:
        """The values are an index, which a model file holds as a tensor. Its header has no room for millions."""
        return {"total": self.total, "missing": pd.Index(self.missing)}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        return cls(state["total"], tuple(pd.Index(state["missing"]).tolist()))

    @property
    def found(self) -> int:
        return self.total - len(self.missing)

    @property
    def share(self) -> float:
        return self.found / self.total

    def to_dict(self) -> dict[str, Any]:
        return {"found": self.found, "total": self.total, "share": self.share, "missing": list(self.missing)}

    def __repr__(self) -> str:
        examples = ", ".join(map(repr, self.missing[:5]))
        if len(self.missing) > 5:
            examples += ", ..."
        counts = f"{self.found:,} of {self.total:,} ({self.share:.1%}) have a pretrained vector"
        return f"{counts}. Missing: {examples}" if self.missing else counts


@dataclass(frozen=True)
class PretrainedTable:
    """Pretrained vectors, with one row for each of an encoder's."""

    encoder: CategoryEncoder
    weight: Tensor
    found: Tensor  # by row: whether it had a pretrained vector
    coverage: Coverage

    @classmethod
    def align(cls, vectors: KeyedVectors, encoder: CategoryEncoder, generator: torch.Generator | None = None) -> Self:
        """Match `vectors` to the encoder's values by key.

        The other rows are drawn with the spread of those found, so that no later layer can tell them by their size.
        """
        keys, matrix = keys_and_matrix(vectors)
        keys = type(encoder).from_categories(keys.categories)  # to be matched by the same rule as its values
        sources = torch.from_numpy(np.pad(keys.transform(encoder.categories), (RESERVED, 0))) - RESERVED
        found = sources >= 0
        if not found.any():
            raise DataError(
                f"No key of the vectors (such as {keys.categories[:3].tolist()}) is among the values that need one "
                f"(such as {encoder.categories[:3].tolist()}). A table's keys belong in its index."
            )
        table = matrix[sources.clamp(min=0)]
        known = table[found]
        spread = known.std(0, correction=0) if len(known) > 1 else known.square().mean().sqrt()
        table[~found] = known.mean(0) + spread * torch.randn(int((~found).sum()), table.shape[1], generator=generator)
        table[PADDING] = 0
        missing = encoder.categories[~found[RESERVED:].numpy()]
        return cls(encoder, table, found, Coverage(len(encoder.categories), tuple(missing.tolist())))

    @classmethod
    def from_matrix(cls, keys: CategoryEncoder, matrix: Tensor, coverage: Coverage) -> Self:
        """A table of every vector that `keys_and_matrix` gave. The reserved rows are zeros."""
        weight = torch.cat([matrix.new_zeros(RESERVED, matrix.shape[1]), matrix])
        return cls(keys, weight, torch.arange(len(weight)) >= RESERVED, coverage)

    @property
    def dim(self) -> int:
        return self.weight.shape[1]


def as_matrix(vectors: object, keys: pd.Index | None = None) -> Tensor:
    """A copy of an array or tensor with one vector a row, as float32. `keys` name the rows in errors."""
    if isinstance(vectors, Tensor):
        matrix = vectors.detach().to(torch.float32, copy=True, memory_format=torch.contiguous_format)
    else:
        try:
            with np.errstate(over="ignore"):
                matrix = torch.from_numpy(np.array(vectors, np.float32, order="C"))
        except (TypeError, ValueError) as error:
            raise DataError(
                f"Vectors must be rows of numbers, all of one length ({error}). A table's keys belong in its index."
            ) from None
    if matrix.ndim != 2 or 0 in matrix.shape:
        raise DataError(f"Vectors must have the shape (rows, width), with some of each, not {tuple(matrix.shape)}.")
    if not all(extreme.isfinite() for extreme in matrix.aminmax()):  # which takes no memory
        row = int((~matrix.isfinite()).any(1).nonzero()[0])
        name = f"in row {row}" if keys is None else f"of {keys.tolist()[row]!r}"
        raise DataError(f"The vector {name} holds a NaN or an infinity. Mend it, or leave it out.")
    return matrix


def keys_and_matrix(vectors: KeyedVectors) -> tuple[CategoryEncoder, Tensor]:
    """The keys and vectors of a DataFrame or Series indexed by key, a dict, or `WordVectors`."""
    if isinstance(vectors, Mapping | pd.Series):
        index, rows = pd.Index(list(vectors.keys()), dtype=object), [vector for _, vector in vectors.items()]
    elif isinstance(vectors, pd.DataFrame) or hasattr(vectors, "to_frame"):
        rows = vectors if isinstance(vectors, pd.DataFrame) else vectors.to_frame()
        index = rows.index
    else:
        raise DataError(f"Vectors are matched by key, and a {type(vectors).__name__} has none. Pass a DataFrame.")
    matrix = as_matrix(rows, index)
    return CategoryEncoder.from_categories(index), matrix
