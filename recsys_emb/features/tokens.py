"""Many token lists, held compactly."""

from array import array
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count, islice
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from recsys_emb import ids
from recsys_emb.core.ops.bags import Bags
from recsys_emb.errors import DataError


@dataclass(frozen=True)
class Tokens:
    """List n is `values[offsets[n]:offsets[n + 1]]`. The values are categorical, so each spelling is held once."""

    offsets: np.ndarray
    values: pd.Series

    @classmethod
    def of(cls, lists: Iterable[Iterable[Any]], most: int | None = None) -> Self:
        """One pass, keeping the first `most` tokens of each list."""
        spellings: dict[Any, int] = defaultdict(count().__next__)
        codes, offsets = array("i"), [0]
        for tokens in lists:
            try:
                codes.extend(map(spellings.__getitem__, islice(tokens, most)))
            except TypeError as error:
                raise DataError(f"Text {len(offsets) - 1} is not a string or a list of tokens ({error}).") from None
            offsets.append(len(codes))
        merged, distinct = ids.factorize(list(spellings))
        values = pd.Categorical.from_codes(merged[np.asarray(codes)], distinct)
        return cls(np.array(offsets), pd.Series(values))

    def as_bags(self, rows: np.ndarray) -> Bags:
        """`rows` has one entry for each token."""
        return Bags(torch.from_numpy(self.offsets), torch.from_numpy(rows), torch.ones(len(rows)))
