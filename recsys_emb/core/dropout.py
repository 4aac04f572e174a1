"""Dropout that draws fewer random numbers."""

import torch
from torch import Tensor, nn


class Dropout(nn.Dropout):
    """One draw serves four values. On a CPU, torch's draw for each takes a quarter of a Transformer's step."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or not self.p:
            return input
        draws = torch.empty(input.numel() // 4 + 1, dtype=torch.int64, device=input.device).random_(-(2**63), None)
        kept = draws.view(torch.int16)[: input.numel()].view(input.shape) >= int((self.p - 0.5) * 2**16)
        return input * kept.to(input.dtype).div_(1 - self.p)
