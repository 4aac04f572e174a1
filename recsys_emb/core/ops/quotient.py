"""Dividing by a total that may be zero."""

import torch
from torch import Tensor


def quotient(sums: Tensor, totals: Tensor) -> Tensor:
    """Where a total is zero, as an empty bag's is, the sum is left as it is, and no gradient is NaN."""
    return sums / torch.where(totals == 0, 1, totals)
