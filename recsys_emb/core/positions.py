"""Positional encodings, sinusoidal or learned: Vaswani et al. (2017), "Attention is all you need"."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from recsys_emb import checks
from recsys_emb.core.padding import checked_mask
from recsys_emb.errors import DataError


class _Positions(nn.Module):
    weight: Tensor

    def __init__(self, max_length: int, dim: int, layer_norm: bool) -> None:
        super().__init__()
        self.max_length = checks.whole_number("max_length", max_length)
        self.dim = checks.whole_number("dim", dim)
        self.norm = nn.LayerNorm(dim) if checks.flag("layer_norm", layer_norm) else nn.Identity()

    def forward(self, vectors: Tensor, mask: Tensor | None = None) -> Tensor:
        """Add each token's position to its vector. Padding takes no position.

        Args:
            vectors: (sequences, length, dim).
            mask: (sequences, length), True at real tokens. Left out, all are real.

        Returns:
            Vectors of the same shape, with zeros at padding.

        Raises:
            DataError: A sequence has more than `max_length` tokens.

        >>> import torch
        >>> SinusoidalPositions(10, 2)(torch.zeros(1, 2, 2), torch.tensor([[False, True]])).tolist()
        [[[0.0, 0.0], [0.0, 1.0]]]
        """
        mask = torch.ones_like(vectors[..., 0]) if mask is None else mask
        mask = checked_mask(mask, vectors.shape[:-1])
        if (
            not torch.compiler.is_exporting()
            and mask.shape[1] > self.max_length
            and (mask.sum(1) > self.max_length).any()
        ):
            raise DataError(
                f"A sequence has {int(mask.sum(1).max()):,} tokens, and there are {self.max_length:,} positions. "
                "Raise max_length, or cut the sequences with pad(..., max_length=)."
            )
        positions = functional.embedding((mask.cumsum(1) - 1).clamp(min=0), self.weight)
        return self.norm(vectors + positions).masked_fill(~mask[..., None], 0)

    def extra_repr(self) -> str:
        return f"{self.max_length}, {self.dim}"


class SinusoidalPositions(_Positions):
    """Adds sines and cosines, in alternate columns, of wavelengths from 2π to 10,000 x 2π. `weight` is a buffer.

    Args:
        max_length, dim: The number of positions, and the width of the vectors.
        layer_norm: Whether to normalise the sum of vector and position.

    >>> import torch
    >>> SinusoidalPositions(10, 4)(torch.zeros(1, 2, 4))[0, 0]
    tensor([0., 1., 0., 1.])
    """

    def __init__(self, max_length: int, dim: int, *, layer_norm: bool = False) -> None:
        super().__init__(max_length, dim, layer_norm)
        columns = torch.arange(dim, dtype=torch.float64)
        angles = torch.arange(max_length)[:, None] * 10_000 ** (-(columns - columns % 2) / dim)
        self.register_buffer("weight", torch.where(columns % 2 == 0, angles.sin(), angles.cos()).float())


class LearnedPositions(_Positions):
    """Adds a trained vector for each position. Most are used in every step, so the gradient is dense.

    Args:
        max_length, dim: The number of positions, and the width of the vectors.
        layer_norm: Whether to normalise the sum of vector and position.

    >>> import torch
    >>> LearnedPositions(10, 4, layer_norm=True)(torch.zeros(3, 2, 4)).shape
    torch.Size([3, 2, 4])
    """

    def __init__(self, max_length: int, dim: int, *, layer_norm: bool = False) -> None:
        super().__init__(max_length, dim, layer_norm)
        self.weight = nn.Parameter(torch.randn(max_length, dim) * dim**-0.5)
