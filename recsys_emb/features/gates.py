"""Factors that are fitted on held-out rows alone, and so say how far each part of a model can be trusted."""

import torch
from torch import Tensor, nn

HASTE = 16.0  # their logarithms move this much faster than other dense weights


class Gates(nn.Module):
    """A low gate both shrinks its part and slows its learning, much as a strong penalty would."""

    start: Tensor

    def __init__(self, start: Tensor) -> None:
        super().__init__()
        self.register_buffer("start", start)
        self.levels = nn.Parameter(torch.zeros_like(start))

    def forward(self) -> Tensor:
        return self.start * (HASTE * self.levels).exp()


def steer(model: nn.Module, held_out_loss: Tensor) -> None:
    """In the backward pass that follows, the gates get this loss's gradient in place of their own."""
    levels = [each.levels for each in model.modules() if isinstance(each, Gates)]
    gradients = torch.autograd.grad(held_out_loss, levels, retain_graph=True, materialize_grads=True)
    for level, gradient in zip(levels, gradients, strict=True):
        _replace_once(level, gradient)


def _replace_once(level: Tensor, gradient: Tensor) -> None:
    def replace(_: Tensor) -> Tensor:
        handle.remove()
        return gradient

    handle = level.register_hook(replace)
