"""What every scorer is: an item table, and a way to turn histories into queries for it. Scorers see only indices."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from recsys_emb.core.ops.bags import Bags, group_by_key
from recsys_emb.core.ops.sparse import prune_rows
from recsys_emb.core.ranking import Scores, SparseTerm
from recsys_emb.io.model_file import require_valid
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.scorers.context import FitContext, UpdateInfo

Settings = Mapping[str, Any]
Tensors = Mapping[str, Tensor]
SearchSpace = Mapping[str, Sequence[Any]]  # for each setting, the values worth trying, in order
Shapes = dict[str, tuple[int | None, ...]]  # None stands for any size

MAX_SPARSE_WEIGHTS, MIN_SPARSE_ROW = 2**24, 50  # of a sparse table: its most weights, and the fewest that a row keeps
# Limits on what a model file may claim:
MAX_SIZE_SETTING = 2**16
SPARE_FEATURES = 2**20  # that may be numbered, beyond those that occur


class Scorer(ABC):
    """A fitted scorer is its settings and its tensors, and never changes. Those two are all that is saved."""

    name: ClassVar[str]  # in a summary and a model file
    description: ClassVar[str]  # in a summary
    is_method: ClassVar[bool] = False  # whether `Recommender(name)` fits it alone
    public_settings: ClassVar[Mapping[str, Callable[[str, Any], Any]]] = {}  # that a user may give, each with its check
    size_settings: ClassVar[tuple[str, ...]] = ()  # those by which memory is taken
    vector_copies: ClassVar[tuple[int, int]] = (0, 0)  # that a fit holds at least, for each user and for each item
    personal: ClassVar[bool] = True  # whether its scores depend on the history
    discovers: ClassVar[bool] = True  # whether it finds each user items that are new to them
    needs_order: ClassVar[bool] = False  # whether, with no times, it goes by the order of the file
    takes_features: ClassVar[bool] = False  # whether `FeatureTowers` can be put on top of it
    knows_cold: ClassVar[bool] = False  # whether it takes items that have no interactions
    concentrated: ClassVar[bool] = False  # whether a few items take most of its scores, so small blend weights matter
    reweighting_power: ClassVar[float] = 1  # to which the factors on its scores are raised
    takes_dislikes: ClassVar[bool] = False  # whether its table tells which items are alike, so that those can go down

    def __init__(self, settings: Settings, tensors: Tensors) -> None:
        self.settings = settings
        self.tensors = tensors

    @classmethod
    def is_candidate(cls, histories: Histories, context: FitContext) -> bool:
        """Whether `auto` tries it in its first round."""
        return True

    @classmethod
    def fit(cls, histories: Histories, given: Settings, context: FitContext, start: Self | None = None) -> Self:
        """Fit with the `given` settings. `start` is an earlier fit to much the same histories, for a warm start."""
        positives = histories.positives()
        settings = {**cls.defaults(positives, given, context), **given}
        return cls(settings, cls.learn(positives, settings, context, start))

    @classmethod
    def defaults(cls, histories: Histories, given: Settings, context: FitContext) -> Settings:
        """A starting value for every setting."""
        return {}

    @classmethod
    @abstractmethod
    def learn(cls, histories: Histories, settings: Settings, context: FitContext, start: "Scorer | None") -> Tensors:
        """The algorithm itself."""

    def update(self, histories: Histories, info: UpdateInfo, context: FitContext) -> Self:
        """A new scorer with the same settings, for histories that have grown."""
        tensors = self.relearn(histories.positives(), info, context)
        return type(self)(self.settings, with_earlier_losses(self, tensors))

    def relearn(self, histories: Histories, info: UpdateInfo, context: FitContext) -> Tensors:
        """The tensors after an update. A costly scorer goes on from those it has, which it must not change."""
        return self.learn(histories, self.settings, context, None)

    def forget(self, histories: Histories, info: UpdateInfo, context: FitContext) -> Self:
        """A new scorer with the same settings, for histories that have lost rows, and perhaps items."""
        return type(self)(self.settings, self.learn(histories.positives(), self.settings, context, None))

    def search_space(self, histories: Histories, context: FitContext) -> SearchSpace:
        """The settings to search, those that matter most first. Each one's values include its present one."""
        return {}

    def refit_cost(self, histories: Histories, change: Settings) -> float:
        """Roughly what it costs to fit again from here with `change`, in multiply-adds.

        Each scorer counts its main steps. Its constants say how many multiply-adds take as long as one such step.
        """
        return 100 * len(histories.indices)

    def changed_settings(self, settings: Settings) -> set[str]:
        return {name for name, value in settings.items() if value != self.settings[name]}

    def tensor_shapes(self) -> Shapes:
        """The shape of each tensor that does not have just one number for each item.

        Model files fix the names. `patterns` are the right singular vectors of the users x items matrix, which several
        scorers keep so that an update can warm-start its SVD.
        """
        return {"losses": (None,), "patterns": (self.item_count, None)}

    def validate_state(self) -> None:
        """Raise unless what was loaded fits together. Kernels check no bounds, and a checksum can be forged."""
        what, shapes = f"the tables of {self.name}", self.tensor_shapes()
        for size in map(self.settings.get, self.size_settings):
            require_valid(isinstance(size, int) and 0 <= size <= MAX_SIZE_SETTING, what)
        for name, tensor in self.tensors.items():
            sizes = zip(shapes.get(name, (self.item_count,)), tensor.shape, strict=True)
            require_valid(all(wanted in (None, size) for wanted, size in sizes), what)

    @property
    def losses(self) -> list[float]:
        """The loss of each epoch that went into its table, if it is fitted by epochs."""
        return self.tensors["losses"].cpu().tolist() if "losses" in self.tensors else []

    @property
    def ignored_reweighting(self) -> frozenset[str]:
        """The settings of `Reweighting` that it has no use for."""
        return frozenset()

    @property
    def is_calibrated(self) -> bool:
        """Whether its scores compare between users, so that a blend takes them as they are."""
        return False

    @property
    def is_pretrained(self) -> bool:
        """Whether it started from a user's item vectors. The tensor `given` then marks their rows."""
        return "freeze" in self.settings

    @property
    def is_frozen(self) -> bool:
        """Whether its pretrained rows never move."""
        return self.settings.get("freeze") is True

    @property
    @abstractmethod
    def item_count(self) -> int: ...


class DenseScorer(Scorer):
    """Its scores are `queries(histories) @ table.T`."""

    @cached_property
    def table(self) -> Tensor:
        return self.tensors["table"]

    @abstractmethod
    def queries(self, histories: Histories) -> Tensor:
        """One row for each history, which depends on that history alone."""

    def tensor_shapes(self) -> Shapes:
        return super().tensor_shapes() | {"table": (self.item_count, self.settings.get("dim", 1))}

    @property
    def item_count(self) -> int:
        return len(self.table)


class VectorScorer(DenseScorer):
    """A dense scorer whose rows are embeddings: they can be pretrained and exported, and their cosine is similarity."""

    takes_dislikes = True
    item_tensors: ClassVar[tuple[str, ...]]  # those that have a row for each item, if it has them

    def forget(self, histories: Histories, info: UpdateInfo, context: FitContext) -> Self:
        """It goes on from the rows that are left, as in an update, so that the vectors stay in their space."""
        rows = {name: self.tensors[name][info.kept_items] for name in self.item_tensors if name in self.tensors}
        return type(self)(self.settings, {**self.tensors, **rows}).update(histories, info, context)


class LinearScorer(Scorer):
    """Its score is a sum, with one term for each item of the history."""

    @abstractmethod
    def contributions(self, histories: Histories, targets: Tensor) -> Tensor:
        """Those terms, by (history entry, target). `targets` has a row of items for each history."""


class SparseScorer(Scorer):
    """Its table has sparse rows of items, and a query is a weighted bag of those rows."""

    @cached_property
    def table(self) -> Bags:
        return self.stored_bags

    @property
    def stored_bags(self) -> Bags:
        return Bags(self.tensors["offsets"], self.tensors["indices"], self.tensors["weights"])

    @abstractmethod
    def queries(self, histories: Histories) -> Bags: ...

    def tensor_shapes(self) -> Shapes:
        return super().tensor_shapes() | dict.fromkeys(vars(self.stored_bags), (None,))

    def validate_state(self) -> None:
        super().validate_state()
        validate_bags(self.stored_bags, None if self.knows_cold else self.item_count)


class ItemToItemScorer(SparseScorer, LinearScorer):
    """Its table has a row for each item, and a query has the entries of the history."""

    def queries(self, histories: Histories) -> Bags:
        return histories

    def contributions(self, histories: Histories, targets: Tensor) -> Tensor:
        sources, positions = histories.indices.unique(return_inverse=True)
        offsets, order = group_by_key(positions, len(sources))  # so that each row is spread out only once
        wanted = replace(Bags.from_matrix(targets[histories.owners[order]]), offsets=offsets * targets.shape[1])
        rows = Scores(self.item_count, sparse=[SparseTerm(Bags.singles(sources), self.table)])
        cells = torch.empty(len(order), targets.shape[1], device=targets.device)
        cells[order] = rows.at(wanted).view_as(cells)
        return cells * self.queries(histories).weights[:, None]

    @property
    def item_count(self) -> int:
        return len(self.table)


def with_earlier_losses(start: Scorer | None, tensors: Tensors) -> Tensors:
    """Put the losses of the fit that a run went on from before the run's own."""
    if start is None or "losses" not in tensors:
        return tensors
    return {**tensors, "losses": torch.cat([start.tensors["losses"], tensors["losses"]])}


def pad_rows(table: Tensor, row_count: int) -> Tensor:
    """Add rows of zeros, up to `row_count`."""
    return torch.cat([table, table.new_zeros(row_count - len(table), *table.shape[1:])])


def affordable_row_length(wanted: int, item_count: int) -> int:
    """Less than is `wanted` where a sparse table of such rows would be too large."""
    return min(wanted, max(MIN_SPARSE_ROW, MAX_SPARSE_WEIGHTS // item_count))


def pruned_product(bags: Bags, table: Bags, width: int, count: int) -> Bags:
    """Each row of `bags @ table`, which is `width` wide, cut to its `count` largest cells."""
    blocks = Scores(width, sparse=[SparseTerm(bags, table)]).blocks()
    return Bags.concat([prune_rows(block, count, block.new_zeros(len(block))) for _, _, block in blocks])


def validate_bags(bags: Bags, width: int | None = None) -> None:
    """Raise unless loaded bags are well formed. With no `width`, their indices are of features."""
    offsets, indices, weights = bags.offsets, bags.indices, bags.weights
    require_valid(offsets.dtype == torch.int64 and indices.dtype in (torch.int32, torch.int64), "the types of indices")
    require_valid(weights.dtype == torch.float32 and weights.isfinite().all(), "the weights")
    require_valid(offsets.ndim == 1 and indices.shape == weights.shape == (int(offsets[-1]),), "the lengths of rows")
    require_valid(offsets[0] == 0 and (offsets >= 0).all() and (offsets.diff() >= 0).all(), "the lengths of rows")
    width = len(indices) + SPARE_FEATURES if width is None else width
    require_valid(not len(indices) or 0 <= int(indices.min()) <= int(indices.max()) < width, "the indices")
