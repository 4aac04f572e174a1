"""Ranking losses over sampled negatives: sampled softmax, and Bayesian personalised ranking (BPR)."""

import torch
from torch import Tensor
from torch.nn.functional import softplus

from recsys_emb.core.ops.bags import safe_divide


def sampled_softmax_loss(
    positives: Tensor, negatives: Tensor, *, owners: Tensor | None = None, weights: Tensor | None = None
) -> Tensor:
    """The cross-entropy of each positive against its query's negatives.

    Where negatives are drawn unevenly, first subtract from every score the log of its chance of being drawn.

    Args:
        positives: (n,), the score of each wanted item.
        negatives: (queries, m), each query's scores for sampled items. `-inf` is ignored.
        owners: (n,), each positive's query. Left out, positive i belongs to query i.
        weights: (n,), each positive's weight in the mean. Zero masks it.

    Returns:
        The mean loss over the positives.

    >>> import torch
    >>> sampled_softmax_loss(torch.zeros(1), torch.zeros(1, 3))  # log 4
    tensor(1.3863)
    """
    # torch's logsumexp makes more passes, and its gradient over nothing but -inf is NaN.
    maxima = negatives.detach().amax(1).clamp(min=torch.finfo(negatives.dtype).min)
    log_sums = maxima + (negatives - maxima[:, None]).exp_().sum(1).clamp(min=0.5).log()
    return weighted_mean(softplus(for_each_positive(log_sums, owners) - positives), weights)


def bpr_loss(
    positives: Tensor, negatives: Tensor, *, owners: Tensor | None = None, weights: Tensor | None = None
) -> Tensor:
    """-log sigmoid(positive - negative), averaged over the negatives: the BPR loss of Rendle et al. (2009).

    Args:
        positives: (n,), the score of each wanted item.
        negatives: (queries, m), each query's scores for sampled items. `-inf` is ignored.
        owners: (n,), each positive's query. Left out, positive i belongs to query i.
        weights: (n,), each positive's weight in the mean. Zero masks it.

    Returns:
        The mean loss over the positives.

    >>> import torch
    >>> bpr_loss(torch.zeros(1), torch.zeros(1, 3))  # log 2
    tensor(0.6931)
    """
    negatives = for_each_positive(negatives, owners)
    counts = (~negatives.isneginf()).sum(1).clamp(min=1)
    return weighted_mean(softplus(negatives - positives[:, None]).sum(1) / counts, weights)


LOSSES = {"softmax": sampled_softmax_loss, "bpr": bpr_loss}


def for_each_positive(by_query: Tensor, owners: Tensor | None) -> Tensor:
    return by_query if owners is None else by_query.index_select(0, owners)


def weighted_mean(losses: Tensor, weights: Tensor | None) -> Tensor:
    weights = torch.ones_like(losses) if weights is None else weights.to(losses.dtype)
    return safe_divide((losses * weights).sum(), weights.sum())
