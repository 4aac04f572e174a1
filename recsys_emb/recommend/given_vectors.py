"""Item vectors from elsewhere, from which one part's table starts."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from recsys_emb import checks
from recsys_emb.core.encoder import CategoryEncoder
from recsys_emb.core.pretrained import align_vectors
from recsys_emb.errors import DataError, SettingError


@dataclass(frozen=True)
class GivenVectors:
    """By item row. `freeze` is None if it is left to the search."""

    part: str
    table: Tensor
    found: Tensor
    freeze: bool | int | None

    @classmethod
    def checked(
        cls, vectors: Any, freeze: Any, items: CategoryEncoder, method: str, dim: int | None, seed: int
    ) -> Self | None:
        freeze = None if isinstance(freeze, str) and freeze == "auto" else checks.freeze_setting(freeze)
        if vectors is None:
            if freeze:
                raise SettingError("There is nothing to freeze. Pass item_vectors= too.")
            return None
        if method in ("neighbours", "popular"):
            raise SettingError(f"The method {method!r} has no vectors to start. Fit auto, als, two-tower or sequence.")
        table, found, _ = align_vectors(vectors, items, torch.Generator().manual_seed(seed))
        width = checks.whole_number("The width of item_vectors", table.shape[1], most=checks.LARGEST_DIM)
        if dim not in (None, width):
            raise SettingError(f"dim is {dim}, but item_vectors are {width} wide. Leave dim out: it follows them.")
        if not table.any():
            raise DataError("item_vectors are all zeros, which gives nothing to start from.")
        return cls("two-tower" if method == "auto" else method, table, found, freeze)
