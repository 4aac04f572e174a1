"""Ragged rows of weighted indices: a batch for `nn.EmbeddingBag`, and equally a sparse matrix in CSR form."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from recsys_emb.core.ops import jit

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MIN_COUNTED_KEYS = 256  # for fewer, a counting sort is no quicker than torch


@dataclass(frozen=True)
class Bags:
    """Bag b holds the entries `offsets[b]:offsets[b + 1]`. A subclass may add tensors, one value an entry."""

    offsets: Tensor
    indices: Tensor
    weights: Tensor

    @classmethod
    def from_pairs(cls, owners: Tensor, indices: Tensor, count: int, weights: Tensor | None = None) -> "Bags":
        """Make `count` bags, in which entry n goes to the bag `owners[n]`. The entries of a bag keep their order."""
        offsets, order = group_by_key(owners, count)
        weights = torch.ones(len(order), device=order.device) if weights is None else weights.index_select(0, order)
        return Bags(offsets, indices.index_select(0, order), weights)

    @classmethod
    def singles(cls, indices: Tensor) -> "Bags":
        """One bag for each index."""
        return cls.from_matrix(indices[:, None])

    @classmethod
    def from_matrix(cls, indices: Tensor) -> "Bags":
        """One bag for each row of a matrix."""
        offsets = torch.arange(len(indices) + 1, device=indices.device) * indices.shape[1]
        return Bags(offsets, indices.flatten(), torch.ones(indices.numel(), device=indices.device))

    @classmethod
    def empty(cls, count: int, device: torch.device) -> "Bags":
        offsets = torch.zeros(count + 1, dtype=torch.int64, device=device)
        return Bags(offsets, offsets[:0], torch.ones(0, device=device))

    @classmethod
    def concat(cls, parts: "Sequence[Bags]") -> "Bags":
        """The bags of all the parts, one part after another."""
        lengths, indices, weights = zip(*((part.lengths, part.indices, part.weights) for part in parts), strict=True)
        return Bags(offsets_from_lengths(torch.cat(lengths)), torch.cat(indices), torch.cat(weights))

    def __len__(self) -> int:
        return self.offsets.shape[0] - 1

    @property
    def lengths(self) -> Tensor:
        return self.offsets.diff()

    @property
    def owners(self) -> Tensor:
        """The bag of each entry."""
        if len(self) == 1:  # as in most requests
            return torch.zeros_like(self.indices, dtype=torch.int64)
        return self.by_entry(torch.arange(len(self), device=self.offsets.device))

    @property
    def pairs(self) -> Tensor:
        """One integer for each entry, which sorts by bag and then by index."""
        return (self.owners << 32) + self.indices

    @property
    def positions(self) -> Tensor:
        """For each entry, the number that come before it in its bag."""
        return torch.arange(len(self.indices), device=self.offsets.device) - self.offsets[self.owners]

    @property
    def distance_from_end(self) -> Tensor:
        """For each entry, the number that come after it in its bag."""
        return self.offsets[1:][self.owners] - torch.arange(1, len(self.indices) + 1, device=self.offsets.device)

    @property
    def arguments(self) -> tuple[Tensor, Tensor, Tensor]:
        """The indices, starts and weights, as `nn.EmbeddingBag` and the towers of bags take them."""
        return self.indices, self.offsets[:-1], self.weights

    def by_entry(self, values: Tensor) -> Tensor:
        """Each bag's value, once for each of its entries."""
        return _repeat(values, self.lengths, len(self.indices))

    def norms(self) -> Tensor:
        """The Euclidean length of each bag's weights."""
        return self.weights.new_zeros(len(self)).index_add_(0, self.owners, self.weights.square()).sqrt()

    def largest(self, values: Tensor) -> Tensor:
        """For each entry, the largest of its bag's `values`, or zero if that is larger."""
        owners = self.owners
        return values.new_zeros(len(self)).scatter_reduce_(0, owners, values, "amax")[owners]

    def find(self, bags: "Bags") -> Tensor:
        """For each entry of `bags`, the entry of its counterpart here that has the same index, or -1."""
        if not len(self.indices):
            return torch.full_like(bags.indices, -1)
        pairs, entries = self.pairs.sort()
        wanted = bags.pairs
        positions = torch.searchsorted(pairs[:-1], wanted)
        return torch.where(pairs[positions] == wanted, entries[positions], -1)

    def take(self, rows: Tensor) -> Self:
        """The bags numbered `rows`, in that order."""
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        offsets = offsets_from_lengths(lengths)
        shift = _repeat(starts - offsets[:-1], lengths, None)
        return self._select(offsets, torch.arange(len(shift), device=shift.device) + shift)

    def span(self, start: int, stop: int) -> Self:
        """The bags from `start` to `stop`, as a view of the same memory."""
        if start == 0 and stop >= len(self):
            return self
        offsets = self.offsets[start : stop + 1]
        first = int(offsets[0])
        return self._select(offsets - first, slice(first, int(offsets[-1])))

    def chunk_bounds(self, entries: int) -> Iterator[tuple[int, int]]:
        """Cut the bags into spans of about this many `entries`, and give the start and stop of each."""
        counts = (self.offsets[:-1] // entries).unique_consecutive(return_counts=True)[1]
        return pairwise([0, *counts.cumsum(0).tolist()])

    def where(self, keep: Tensor) -> Self:
        """The same bags with only the entries at which the mask `keep` is True."""
        if keep.all():
            return self
        (kept,) = keep.nonzero(as_tuple=True)
        return self._select(torch.searchsorted(kept, self.offsets), kept)

    def extended(self, count: int) -> Self:
        """The same bags followed by empty ones, `count` in all."""
        return replace(self, offsets=torch.cat([self.offsets, self.offsets[-1:].expand(count - len(self))]))

    def joined(self, other: "Bags") -> "Bags":
        """Each bag followed by its counterpart in `other`."""
        owners, indices = torch.cat([self.owners, other.owners]), torch.cat([self.indices, other.indices])
        return Bags.from_pairs(owners, indices, len(self), torch.cat([self.weights, other.weights]))

    def transpose(self, width: int) -> "Bags":
        """For each of `width` indices, the bags that hold it."""
        return Bags.from_pairs(self.indices.long(), self.owners, width, self.weights)

    def narrowed(self) -> "Bags":
        """With indices of 32 bits, as the table of a sparse product has them."""
        return Bags(self.offsets, self.indices.int(), self.weights)

    def to_dense(self, width: int) -> Tensor:
        """The matrix, with a row for each bag and `width` columns."""
        matrix = self.weights.new_zeros(len(self), width)
        return matrix.index_put_((self.owners, self.indices.long()), self.weights, accumulate=True)

    def to_scipy(self, width: int) -> "csr_array":
        """The same matrix, as a copy in SciPy's CSR form."""
        from scipy.sparse import csr_array

        arrays = tuple(tensor.cpu().numpy() for tensor in (self.weights, self.indices, self.offsets))
        return csr_array(arrays, (len(self), width), copy=True)

    def clone(self) -> Self:
        return replace(self, **{name: value.clone() for name, value in vars(self).items() if value is not None})

    def to(self, device: torch.device) -> Self:
        return replace(self, **{name: value.to(device) for name, value in vars(self).items() if value is not None})

    def _select(self, offsets: Tensor, entries: Tensor | slice) -> Self:
        fields = vars(self) | {"offsets": offsets}
        for name, values in vars(self).items():
            if isinstance(values, Tensor) and name != "offsets":
                fields[name] = values[entries] if isinstance(entries, slice) else values.index_select(0, entries)
        return type(self)(**fields)


def _repeat(values: Tensor, counts: Tensor, total: int | None) -> Tensor:
    if values.is_cpu:  # torch would wake its threads for even a few
        return torch.from_numpy(values.numpy().repeat(counts.numpy()))
    return values.repeat_interleave(counts, output_size=total)


def offsets_from_lengths(lengths: Tensor) -> Tensor:
    """The offsets of bags of these lengths: their running total, starting from zero."""
    return functional.pad(lengths.cumsum(0), (1, 0))


def group_by_key(keys: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`(offsets, order)`, where `order[offsets[k]:offsets[k + 1]]` are the positions of key k, ascending."""
    if len(keys) >= MIN_COUNTED_KEYS and jit.use_kernel(keys):
        offsets = offsets_from_lengths(keys.bincount(minlength=count))
        if len(offsets) > count + 1:
            raise IndexError("a key is out of range")
        positions = np.empty(len(keys), np.int64)
        _counting_sort(keys.numpy(), offsets.numpy().copy(), positions)
        return offsets, torch.from_numpy(positions)
    ordered, order = keys.sort(stable=True)
    return torch.searchsorted(ordered, torch.arange(count + 1, device=keys.device)), order


@jit.kernel
def _counting_sort(keys: np.ndarray, next_slots: np.ndarray, order: np.ndarray) -> None:
    for position in range(len(keys)):
        key = np.uint64(keys[position])
        order[next_slots[key]] = position
        next_slots[key] += 1


def bag_sums(table: Tensor, bags: Bags) -> Tensor:
    """The product `bags @ table`: each bag's weighted sum of rows. The weights get no gradient."""
    return _BagSums.apply(table, bags) if table.requires_grad and jit.use_kernel(table) else _embedding_bag(table, bags)


def _embedding_bag(table: Tensor, bags: Bags) -> Tensor:
    weights = bags.weights.detach().to(table.dtype)
    return functional.embedding_bag(bags.indices, table, bags.offsets[:-1], mode="sum", per_sample_weights=weights)


class _BagSums(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, table: Tensor, bags: Bags) -> Tensor:
        context.bags, context.shape = bags, table.shape
        return _embedding_bag(table.detach(), bags)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        inputs = context.bags.offsets, context.bags.indices, context.bags.weights, gradients[0]
        total = np.zeros(context.shape, np.float32)
        _scatter_add(*(tensor.contiguous().numpy() for tensor in inputs), total)
        return torch.from_numpy(total), None


@jit.kernel
def _scatter_add(
    offsets: np.ndarray, indices: np.ndarray, weights: np.ndarray, by_bag: np.ndarray, total: np.ndarray
) -> None:
    for bag in range(len(by_bag)):
        for entry in range(offsets[bag], offsets[bag + 1]):
            row, weight = np.uint64(indices[entry]), weights[entry]
            for j in range(total.shape[1]):
                total[row, j] += weight * by_bag[bag, j]


def scatter_pool(vectors: Tensor, starts: Tensor, weights: Tensor, mode: str) -> Tensor:
    """Pool runs of `vectors` by `sum`, `mean` or `max`, with operators that ONNX has. A weight of 0 leaves one out."""
    marks = starts.new_zeros(vectors.shape[0] + 1).scatter_add(0, starts, torch.ones_like(starts))
    owners = marks.cumsum(0)[:-1] - 1
    totals = weights.new_zeros(starts.shape[0]).scatter_add(0, owners, weights)[:, None]
    pooled, places = vectors.new_zeros(starts.shape[0], vectors.shape[1]), owners[:, None].expand_as(vectors)
    if mode == "max":
        kept = vectors.masked_fill(weights[:, None] == 0, -torch.inf)
        return (pooled - torch.inf).scatter_reduce(0, places, kept, "amax").masked_fill(totals == 0, 0)
    sums = pooled.scatter_add(0, places, vectors * weights[:, None])
    return safe_divide(sums, totals) if mode == "mean" else sums


def safe_divide(sums: Tensor, totals: Tensor) -> Tensor:
    """`sums / totals`, but a total of zero, such as an empty bag's, counts as one, so that no gradient is NaN."""
    return sums / torch.where(totals == 0, 1, totals)
