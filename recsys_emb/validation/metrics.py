"""How good ranked lists are."""

import torch
from torch import Tensor


def ndcg(hits: Tensor, relevant: Tensor) -> Tensor:
    """NDCG for each user, from a (users, k) mask of hits and each user's number of relevant items.

    The ideal list has min(k, relevant) hits at its top.
    """
    k = hits.shape[1]
    gains = 1 / torch.log2(torch.arange(2, k + 2, device=hits.device))
    return (hits * gains).sum(1) / gains.cumsum(0)[relevant.clamp(1, k) - 1]
