"""Scorers that are an item table, dense or sparse, and a way to turn histories into queries for it.

A blend multiplies all the queries with all the tables at once, which is faster than asking each scorer in turn.
"""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import ClassVar, Self

import torch
from torch import Tensor

from recsys_emb.core.ops import jit
from recsys_emb.core.ops.bags import Bags, group_by_key
from recsys_emb.core.ops.sparse import sparse_product_at
from recsys_emb.core.ranking import DenseTerm, Scores, SparseTerm
from recsys_emb.io.model_file import require_valid
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.scorers.base import LinearScorer, Scorer, Settings
from recsys_emb.recommend.scorers.compression import prune_table, quantize
from recsys_emb.recommend.scorers.context import FitContext, UpdateInfo

Shapes = dict[str, tuple[int | None, ...]]  # None stands for any size

MAX_SPARSE_WEIGHTS, MIN_SPARSE_ROW = 2**24, 50  # of a sparse table: its most weights, and the fewest that a row keeps
SPARE_FEATURES = 2**20  # that a model file may number, beyond those that occur
OWN_TOWER = "tower.module."  # how the names of the weights of a user's own tower start
_DTYPES = {**dict.fromkeys(("offsets", "indices", "now"), (torch.int32, torch.int64)), "given": (torch.bool,)}


class TableScorer(Scorer):
    """Its scores are the product of its queries with its table. Kernels read that, so a loaded one is checked."""

    quantized: ClassVar[tuple[str, ...]] = ()  # its large tensors, which are rounded

    @classmethod
    def _of(cls, settings: Settings, learned: object, context: FitContext) -> Self:
        scorer = super()._of(settings, learned, context)
        if scorer.is_pretrained:  # the user's own numbers stay as they are
            return scorer
        rounded = {name: quantize(tensor) for name, tensor in scorer.tensors.items() if name in cls.quantized}
        return cls(settings, {**scorer.tensors, **rounded})

    @classmethod
    def defensive_copy(cls, histories: Histories) -> Histories:
        return histories  # ours change nothing in place

    def score(self, histories: Histories, candidates: Tensor) -> Tensor:
        return self.product(histories).at(Bags.from_matrix(candidates)).view_as(candidates)

    @abstractmethod
    def product(self, histories: Histories) -> Scores: ...

    @property
    @abstractmethod
    def item_count(self) -> int: ...

    def tensor_shapes(self) -> Shapes:
        """The shape of each tensor that does not have just one number for each item.

        Model files fix the names. `patterns` are the right singular vectors of the users x items matrix, which the
        trained scorers keep so that an update can follow them.
        """
        return {"losses": (None,), "patterns": (self.item_count, None)}

    def validate_state(self, warm_count: int, item_count: int) -> None:
        super().validate_state(warm_count, item_count)
        what, shapes = f"the tables of {self.name}", self.tensor_shapes()
        require_valid((item_count if self.knows_cold else warm_count) <= self.item_count <= item_count, what)
        for name, tensor in self.tensors.items():
            if not name.startswith(OWN_TOWER):  # which is checked as it is loaded
                sizes = zip(shapes.get(name, (self.item_count,)), tensor.shape, strict=True)
                require_valid(all(wanted in (None, size) for wanted, size in sizes), what)
                require_valid(tensor.dtype in _DTYPES.get(name, [torch.float32]), what)


class DenseScorer(TableScorer):
    """Its scores are `queries(histories) @ table.T`."""

    @cached_property
    def table(self) -> Tensor:
        return self.tensors["table"]

    @cached_property
    def inverse_lengths(self) -> Tensor:
        """Of the table's rows. A row of zeros gets zero."""
        return self.table.norm(dim=1).reciprocal().nan_to_num(posinf=0)

    @abstractmethod
    def queries(self, histories: Histories) -> Tensor:
        """One row for each history, which depends on that history alone."""

    def product(self, histories: Histories) -> Scores:
        return Scores(self.item_count, DenseTerm(self.queries(histories), self.table))

    def tensor_shapes(self) -> Shapes:
        return super().tensor_shapes() | {"table": (self.item_count, self.settings.get("dim", 1))}

    @property
    def item_count(self) -> int:
        return len(self.table)


class VectorScorer(DenseScorer):
    """A dense scorer whose rows are embeddings: they can be pretrained and exported, and their cosine is similarity."""

    takes_dislikes = True
    item_tensors: ClassVar[tuple[str, ...]]  # those that have a row for each item, if it has them

    def query_terms(self, histories: Histories) -> Tensor | None:
        """For each entry, the vector that it adds to its history's query. None if it cannot tell."""
        return None

    def names_by_item(self) -> list[str]:
        return list(self.item_tensors)

    def forget(self, histories: Histories, info: UpdateInfo, context: FitContext) -> Self:
        """It goes on from the rows that are left, as in an update, so that the vectors stay in their space."""
        rows = {name: self.tensors[name][info.kept_items] for name in self.names_by_item() if name in self.tensors}
        return type(self)(self.settings, {**self.tensors, **rows}).update(histories, info, context)


class SparseScorer(TableScorer):
    """Its table has sparse rows of items, and a query is a weighted bag of those rows."""

    @cached_property
    def table(self) -> Bags:
        return self.stored_bags.narrowed()

    @property
    def stored_bags(self) -> Bags:
        return Bags(self.tensors["offsets"], self.tensors["indices"], self.tensors["weights"])

    @abstractmethod
    def queries(self, histories: Histories) -> Bags: ...

    def product(self, histories: Histories) -> Scores:
        return Scores(self.item_count, sparse=[SparseTerm(self.queries(histories), self.table)])

    def tensor_shapes(self) -> Shapes:
        return super().tensor_shapes() | dict.fromkeys(vars(self.stored_bags), (None,))

    def validate_state(self, warm_count: int, item_count: int) -> None:
        super().validate_state(warm_count, item_count)
        validate_bags(self.stored_bags, None if self.knows_cold else self.item_count)


class ItemToItemScorer(SparseScorer, LinearScorer):
    """Its table has a row for each item, and a query has the entries of the history.

    Where it has the setting `density`, only that share of the weights is kept.
    """

    def pruned(self, densities: Iterable[float], popularity: Tensor) -> Iterator[Self]:
        """From a scorer that has all its weights, one at each of these falling `densities`."""
        table = self.table
        for density in densities:
            table = prune_table(table, popularity, density * len(self.table.indices) / len(table.indices))
            yield type(self)({**self.settings, "density": density}, {**self.tensors, **vars(table)})

    def queries(self, histories: Histories) -> Bags:
        return histories

    def contributions(self, histories: Histories, targets: Tensor) -> Tensor:
        sources, positions = histories.indices.unique(return_inverse=True)
        offsets, order = group_by_key(positions, len(sources))  # so that each row is spread out only once
        wanted = replace(Bags.from_matrix(targets[histories.owners[order]]), offsets=offsets * targets.shape[1])
        rows, width = SparseTerm(Bags.singles(sources), self.table), self.item_count
        cells = torch.empty(len(order), targets.shape[1], device=targets.device)
        found = (
            sparse_product_at(rows, width, wanted) if jit.use_kernel(cells) else Scores(width, sparse=[rows]).at(wanted)
        )
        cells[order] = found.view_as(cells)
        return cells * self.queries(histories).weights[:, None]

    @property
    def item_count(self) -> int:
        return len(self.table)


def pad_rows(table: Tensor, row_count: int) -> Tensor:
    """Add rows of zeros, up to `row_count`. If there are none to add, it is the table itself."""
    if len(table) == row_count:
        return table
    return torch.cat([table, table.new_zeros(row_count - len(table), *table.shape[1:])])


def affordable_row_length(wanted: int, item_count: int) -> int:
    """Less than is `wanted` where a sparse table of such rows would be too large."""
    return min(wanted, max(MIN_SPARSE_ROW, MAX_SPARSE_WEIGHTS // item_count))


def validate_bags(bags: Bags, width: int | None = None) -> None:
    """Raise unless loaded bags are well formed. With no `width`, their indices are of features."""
    offsets, indices, weights = bags.offsets, bags.indices, bags.weights
    require_valid(offsets.dtype == torch.int64 and indices.dtype in (torch.int32, torch.int64), "the types of indices")
    require_valid(weights.dtype == torch.float32 and weights.isfinite().all(), "the weights")
    require_valid(offsets.ndim == 1 and indices.shape == weights.shape == (int(offsets[-1]),), "the lengths of rows")
    require_valid(offsets[0] == 0 and (offsets >= 0).all() and (offsets.diff() >= 0).all(), "the lengths of rows")
    width = len(indices) + SPARE_FEATURES if width is None else width
    require_valid(not len(indices) or 0 <= int(indices.min()) <= int(indices.max()) < width, "the indices")
