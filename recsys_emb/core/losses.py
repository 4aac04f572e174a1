"""Ranking losses.

Both take `positives`, the score of each wanted item, and `negatives`, one row of scores for each query.
`owners` names each positive's query, so that all of a query's positives share its negatives; left out,
positive n belongs to query n. A negative scored -inf is ignored. The result is the mean over the positives,
by `weights` if given, so a weight of zero masks one.
"""

import torch
from torch import Tensor
from torch.nn.functional import softplus

from recsys_emb.core.ops.bags import safe_divide


def sampled_softmax_loss(
    positives: Tensor, negatives: Tensor, *, owners: Tensor | None = None, weights: Tensor | None = None
) -> Tensor:
    """Cross-entropy of each positive against its query's negatives.

    Where negatives are drawn unevenly, first subtract from every score the log of its chance of being drawn.

    >>> round(sampled_softmax_loss(torch.zeros(1), torch.zeros(1, 3)).exp().item(), 3)
    4.0
    """
    # torch's logsumexp makes more passes, and its gradient over nothing but -inf is NaN.
    peaks = negatives.detach().amax(1).clamp(min=torch.finfo(negatives.dtype).min)
    rivals = peaks + (negatives - peaks[:, None]).exp_().sum(1).clamp(min=0.5).log()
    return _mean(softplus(_for_each_positive(rivals, owners) - positives), weights)


def bpr_loss(
    positives: Tensor, negatives: Tensor, *, owners: Tensor | None = None, weights: Tensor | None = None
) -> Tensor:
    """Bayesian personalised ranking: -log sigmoid(positive - negative), averaged over the negatives.

    >>> round(bpr_loss(torch.zeros(1), torch.zeros(1, 3)).exp().item(), 3)
    2.0
    """
    rivals = _for_each_positive(negatives, owners)
    counts = (~rivals.isneginf()).sum(1).clamp(min=1)
    return _mean(softplus(rivals - positives[:, None]).sum(1) / counts, weights)


LOSSES = {"softmax": sampled_softmax_loss, "bpr": bpr_loss}


def _for_each_positive(by_query: Tensor, owners: Tensor | None) -> Tensor:
    return by_query if owners is None else by_query.index_select(0, owners)


def _mean(losses: Tensor, weights: Tensor | None) -> Tensor:
    weights = torch.ones_like(losses) if weights is None else weights.to(losses.dtype)
    return safe_divide((losses * weights).sum(), weights.sum())
