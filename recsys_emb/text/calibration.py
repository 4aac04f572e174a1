"""Making held-out scores into probabilities that can be taken at their word."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

PRIOR = 2.0  # the pull of the log of the scale, and of each shift, toward zero


class Calibration(NamedTuple):
    """Logits are best read as `scale * logits + shifts`, which has this mean log loss."""

    scale: float
    shifts: Tensor
    loss: float


def calibrate(logits: Tensor, labels: Tensor, log_shares: Tensor) -> Calibration:
    """Only a logit's distance from its class's `log_shares` is scaled, so that weak evidence favours no class."""
    evidence, terms = (logits - log_shares).double(), torch.zeros(1 + len(log_shares), dtype=torch.float64)
    optimiser = torch.optim.LBFGS([terms.requires_grad_()], max_iter=30, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        total = cross_entropy(terms[0].exp() * evidence + log_shares + terms[1:], labels, reduction="sum")
        mean = (total + PRIOR * terms.square().sum()) / len(labels)
        mean.backward()
        return mean.detach()

    with torch.enable_grad():
        optimiser.step(loss)
        reached = float(loss())
    scale = float(terms.detach()[0].exp())
    return Calibration(scale, (terms.detach()[1:] + (1 - scale) * log_shares).float(), reached)
