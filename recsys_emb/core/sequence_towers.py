"""Towers that turn a padded sequence of indices into a vector: by pooling, an LSTM, a GRU or a Transformer."""

import torch
from torch import Tensor, nn

from recsys_emb import checks
from recsys_emb.core.padding import POOLINGS, checked_mask, masked_pool
from recsys_emb.core.positions import LearnedPositions, SinusoidalPositions
from recsys_emb.errors import SettingError

_POSITIONS = {"sinusoidal": SinusoidalPositions, "learned": LearnedPositions}


class PoolingTower(nn.Module):
    """Pools the vectors of a sequence's tokens. Neither the amount of padding nor its position changes a result.

    Args:
        table: The embedding layer of the tokens.
        pooling: `mean`, `sum`, `max`, `first` or `last`.
        dropout: The dropout rate of the token vectors.

    Attributes:
        output_dim: The width of the result.

    >>> from recsys_emb.core import Embedding, pad
    >>> tower = PoolingTower(Embedding.from_pretrained([[0.0], [2.0], [4.0]], padding_idx=0))
    >>> tower(*pad([[1, 2], [2], []])).tolist()
    [[3.0], [4.0], [0.0]]
    """

    def __init__(self, table: nn.Embedding, *, pooling: str = "mean", dropout: float = 0.0) -> None:
        super().__init__()
        self.table = table
        self.output_dim = table.embedding_dim
        self.pooling = checks.one_of("pooling", pooling, POOLINGS)
        self.dropout = nn.Dropout(checks.fraction("dropout", dropout))

    def forward(self, indices: Tensor, mask: Tensor | None = None, added: Tensor | None = None) -> Tensor:
        """Turn each sequence into one vector.

        Args:
            indices: (sequences, length).
            mask: True at real tokens. Left out, it is wherever the indices are not the table's `padding_idx`.
            added: (sequences, length, width), a further vector for each token, such as that of its features.

        Returns:
            (sequences, output_dim), with zeros for an empty sequence.

        >>> from recsys_emb.core import Embedding, pad
        >>> PoolingTower(Embedding(9, 4))(*pad([[5, 6, 7], [8]])).shape
        torch.Size([2, 4])
        """
        states, packed_mask, _ = self._packed_states(indices, mask, added)
        return self._pool(states, packed_mask)

    def states(self, indices: Tensor, mask: Tensor | None = None, added: Tensor | None = None) -> Tensor:
        """Give the vector of each token, before pooling.

        Args:
            indices, mask, added: As for `forward`.

        Returns:
            (sequences, length, output_dim), with zeros at padding.

        >>> from recsys_emb.core import Embedding, pad
        >>> PoolingTower(Embedding(9, 4)).states(*pad([[5, 6, 7], [8]])).shape
        torch.Size([2, 3, 4])
        """
        states, packed_mask, places = self._packed_states(indices, mask, added)
        return _reorder(states.masked_fill(~packed_mask[..., None], 0), places)

    def _packed_states(
        self, indices: Tensor, mask: Tensor | None, added: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The states and their mask, with real tokens moved to the front for `_encode`, and where each token went."""
        if mask is None:
            mask = indices != (-1 if self.table.padding_idx is None else self.table.padding_idx)
        mask = checked_mask(mask, indices.shape)
        if not mask.shape[1]:  # torch's sequence layers refuse a length of zero
            return self.table.weight.new_zeros(*mask.shape, self.output_dim), mask, indices.long()
        # Counting does what a stable sort would, and ONNX has none.
        real_before, positions = mask.long().cumsum(1), torch.arange(mask.shape[1], device=mask.device)
        places = torch.where(mask, real_before - 1, real_before[:, -1:] + positions - real_before)
        order = torch.zeros_like(places).scatter(1, places, positions.expand_as(places))
        tokens = indices.masked_fill(~mask, self.table.padding_idx or 0).gather(1, order)
        mask = mask.gather(1, order)
        vectors = self.table(tokens)
        if added is not None:
            vectors = vectors + _reorder(added, order).masked_fill(~mask[..., None], 0)
        return self._encode(self.dropout(vectors), mask), mask, places

    def _encode(self, vectors: Tensor, mask: Tensor) -> Tensor:
        return vectors

    def _pool(self, states: Tensor, mask: Tensor) -> Tensor:
        return masked_pool(states, mask, self.pooling)


class _RecurrentTower(PoolingTower):
    """Each direction is a network of its own, run on the padded batch: torch's packed sequences are slower."""

    cell: type[nn.LSTM | nn.GRU]

    def __init__(
        self,
        table: nn.Embedding,
        hidden_dim: int | None = None,
        *,
        layers: int = 1,
        bidirectional: bool = True,
        pooling: str = "max",
        dropout: float = 0.0,
    ) -> None:
        super().__init__(table, pooling=pooling, dropout=dropout)
        self.hidden_dim = table.embedding_dim if hidden_dim is None else checks.whole_number("hidden_dim", hidden_dim)
        self.output_dim = 2 * self.hidden_dim if checks.flag("bidirectional", bidirectional) else self.hidden_dim
        widths = [table.embedding_dim] + [self.output_dim] * (checks.whole_number("layers", layers) - 1)
        self.onward = nn.ModuleList(self.cell(width, self.hidden_dim, batch_first=True) for width in widths)
        self.reverse = nn.ModuleList()
        if bidirectional:
            self.reverse.extend(self.cell(width, self.hidden_dim, batch_first=True) for width in widths)

    def _encode(self, vectors: Tensor, mask: Tensor) -> Tensor:
        positions = torch.arange(mask.shape[1], device=mask.device)
        mirror = torch.where(mask, mask.sum(1, keepdim=True) - 1 - positions, positions)  # reverses the real tokens
        for depth, onward in enumerate(self.onward):
            inputs = self.dropout(vectors) if depth else vectors
            vectors = onward(inputs)[0]
            if self.reverse:
                backward = self.reverse[depth](_reorder(inputs, mirror))[0]
                vectors = torch.cat([vectors, _reorder(backward, mirror)], 2)
        return vectors

    def _pool(self, states: Tensor, mask: Tensor) -> Tensor:
        if self.pooling != "last" or not self.reverse:
            return super()._pool(states, mask)
        onward, reverse = states.split(self.hidden_dim, 2)  # the reverse direction ends at the first token
        return torch.cat([masked_pool(onward, mask, "last"), masked_pool(reverse, mask, "first")], 1)


class LSTMTower(_RecurrentTower):
    """Runs an LSTM over the token vectors, and pools its states.

    Args:
        table: The embedding layer of the tokens.
        hidden_dim: The width of each direction; by default the table's.
        layers: The number of stacked layers.
        bidirectional: Whether to read both ways, which doubles `output_dim`.
        pooling, dropout: As for `PoolingTower`. `last` gives each direction's final state.

    >>> from recsys_emb.core import Embedding, pad
    >>> LSTMTower(Embedding(9, 4, padding_idx=0), 16)(*pad([[5, 6, 7], [8]])).shape
    torch.Size([2, 32])
    """

    cell = nn.LSTM


class GRUTower(_RecurrentTower):
    """Runs a GRU over the token vectors, and pools its states.

    Args:
        table, hidden_dim, layers, bidirectional, pooling, dropout: As for `LSTMTower`.

    >>> from recsys_emb.core import Embedding, pad
    >>> GRUTower(Embedding(9, 4, padding_idx=0), bidirectional=False)(*pad([[5, 6, 7], [8]])).shape
    torch.Size([2, 4])
    """

    cell = nn.GRU


class TransformerTower(PoolingTower):
    """Runs the token vectors, times √width and plus positions, through pre-norm Transformer layers, and pools them.

    Args:
        table: The embedding layer of the tokens.
        layers: The number of Transformer layers.
        heads: The number of attention heads; by default the most, up to 4, that divide the width.
        hidden_dim: The width of each feed-forward layer; by default 4 times the table's.
        positions: `sinusoidal` or `learned`.
        max_length, layer_norm: As for `SinusoidalPositions`.
        causal: Whether to keep each token from seeing later ones.
        pooling, dropout: As for `PoolingTower`.

    Raises:
        SettingError: `heads` does not divide the width.

    >>> from recsys_emb.core import Embedding, pad
    >>> TransformerTower(Embedding(9, 8, padding_idx=0))(*pad([[5, 6, 7], [8]])).shape
    torch.Size([2, 8])
    """

    def __init__(
        self,
        table: nn.Embedding,
        *,
        layers: int = 2,
        heads: int | None = None,
        hidden_dim: int | None = None,
        positions: str = "sinusoidal",
        max_length: int = 512,
        layer_norm: bool = False,
        causal: bool = False,
        pooling: str = "mean",
        dropout: float = 0.0,
    ) -> None:
        super().__init__(table, pooling=pooling, dropout=dropout)
        dim = table.embedding_dim
        if heads is None:
            heads = next(count for count in (4, 3, 2, 1) if dim % count == 0)
        if dim % checks.whole_number("heads", heads):
            raise SettingError(f"heads must divide the table's width of {dim}, and {heads} does not.")
        hidden_dim = 4 * dim if hidden_dim is None else checks.whole_number("hidden_dim", hidden_dim)
        self.causal = checks.flag("causal", causal)
        kind = _POSITIONS[checks.one_of("positions", positions, _POSITIONS)]
        self.positions = kind(max_length, dim, layer_norm=layer_norm)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(dim, heads, hidden_dim, dropout, batch_first=True, norm_first=True)
            for _ in range(checks.whole_number("layers", layers))
        )
        self.norm = nn.LayerNorm(dim)

    def _encode(self, vectors: Tensor, mask: Tensor) -> Tensor:
        vectors = self.positions(vectors * self.output_dim**0.5, mask)
        positions = torch.arange(mask.shape[1], device=mask.device)
        # In torch's masks True means hidden. The first position never is, since attending to nothing gives NaN.
        later = positions > positions[:, None] if self.causal else None
        padding = None if self.causal else ~mask & (positions > 0)  # padding comes last, so `later` hides it already
        for layer in self.layers:
            vectors = layer(vectors, later, padding, self.causal)
        return self.norm(vectors)


class Dropout(nn.Dropout):
    """Dropout with one random draw for four values. On a CPU, torch's takes a quarter of a Transformer's step."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or not self.p:
            return input
        draws = torch.empty(input.numel() // 4 + 1, dtype=torch.int64, device=input.device).random_(-(2**63), None)
        kept = draws.view(torch.int16)[: input.numel()].view(input.shape) >= int((self.p - 0.5) * 2**16)
        return input * kept.to(input.dtype).div_(1 - self.p)


def _reorder(vectors: Tensor, order: Tensor) -> Tensor:
    """Permute each sequence's vectors: `order[n, p]` is the position in sequence n that moves to position p."""
    rows = order + order.shape[1] * torch.arange(order.shape[0], device=order.device)[:, None]
    return vectors.flatten(0, 1).index_select(0, rows.flatten()).view(vectors.shape)
