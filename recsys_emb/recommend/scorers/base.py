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
from recsys_emb.recommend.data import Histories
from recsys_emb.recommend.scorers.context import FitContext, UpdateInfo

Settings = Mapping[str, Any]
SearchSpace = Mapping[str, Sequence[Any]]  # for each setting, the values worth trying, in order
LARGEST_TABLE, SHORTEST_ROW = 2**24, 50  # weights


class Scorer(ABC):
    """A fitted part is its settings and its tensors, and never changes. Both are all that is saved."""

    name: ClassVar[str]
    personal: ClassVar[bool] = True
    discovers: ClassVar[bool] = True  # whether it finds each user items that are new to them
    knows_cold: ClassVar[bool] = False  # whether it takes items that have no interactions
    peaked: ClassVar[bool] = False  # whether a few items take most of a row's length, so that a small weight tells
    leverage: ClassVar[float] = 1  # the power to which factors on its scores are raised
    ignores: ClassVar[frozenset[str]] = frozenset()  # the settings of emphasis that it has no use for
    public_settings: ClassVar[Mapping[str, Callable[[str, Any], Any]]] = {}  # each with its check

    def __init__(self, settings: Settings, tensors: Mapping[str, Tensor]) -> None:
        self.settings = settings
        self.tensors = tensors

    @classmethod
    def fit(cls, histories: Histories, given: Settings, context: FitContext, start: Self | None = None) -> Self:
        """`start` is an earlier fit to much the same histories, from which a part may go on to save work."""
        interests = histories.interests()
        settings = {**cls.defaults(interests, given, context), **given}
        return cls(settings, cls.learn(interests, settings, context, start))

    @staticmethod
    def defaults(histories: Histories, given: Settings, context: FitContext) -> Settings:
        return {}

    @staticmethod
    @abstractmethod
    def learn(
        histories: Histories, settings: Settings, context: FitContext, start: "Scorer | None"
    ) -> Mapping[str, Tensor]: ...

    def updated(self, histories: Histories, change: UpdateInfo, context: FitContext) -> Self:
        return type(self)(
            self.settings, with_earlier_losses(self, self.relearn(histories.interests(), change, context))
        )

    def relearn(self, histories: Histories, change: UpdateInfo, context: FitContext) -> Mapping[str, Tensor]:
        """Its tensors after a `change`. A costly part goes on from those it has, which it must leave as they are."""
        return self.learn(histories, self.settings, context, None)

    def of_users(self, rows: Tensor) -> Self:
        """Of any rows that it has by user, just these."""
        return self

    def search_space(self, histories: Histories, context: FitContext) -> SearchSpace:
        """The settings to search, those that matter most first. Each ladder holds the present value."""
        return {}

    def work(self, histories: Histories, change: Settings) -> float:
        """Roughly what it costs to fit again from here with `change`, in multiply-adds or their like in time."""
        return 100 * len(histories.indices)

    def changes(self, settings: Settings) -> set[str]:
        """The names of those that are not as its own."""
        return {name for name, value in settings.items() if value != self.settings[name]}

    @property
    def losses(self) -> list[float]:
        """Of each epoch that went into its table, if it is fitted by epochs."""
        return self.tensors["losses"].cpu().tolist() if "losses" in self.tensors else []

    @property
    def is_pretrained(self) -> bool:
        return "freeze" in self.settings

    @property
    def is_frozen(self) -> bool:
        """Whether its given vectors stand still for good."""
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
        """A row depends on its own history alone."""

    @property
    def item_count(self) -> int:
        return len(self.table)


class VectorScorer(DenseScorer):
    """A dense part whose rows mean something by themselves: they are exported, and their cosine is similarity."""


class LinearScorer(Scorer):
    """Its score is a sum, with one term for each item of the history."""

    @abstractmethod
    def contributions(self, histories: Histories, targets: Tensor) -> Tensor:
        """(entry, target): those terms. `targets` has a row of items for each history."""


def with_earlier_losses(start: Scorer | None, tensors: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
    """The `tensors` of a run, with the losses of the fit that it went on from before its own."""
    if start is None or "losses" not in tensors:
        return tensors
    return {**tensors, "losses": torch.cat([start.tensors["losses"], tensors["losses"]])}


def pad_rows(table: Tensor, row_count: int) -> Tensor:
    """With rows of zeros added."""
    return torch.cat([table, table.new_zeros(row_count - len(table), *table.shape[1:])])


def sorted_values(*values: float) -> list[float]:
    return sorted(set(values))


class SparseScorer(Scorer):
    """Its table has sparse rows of items, and a query is a weighted bag of rows."""

    @cached_property
    def table(self) -> Bags:
        return Bags(self.tensors["offsets"], self.tensors["indices"], self.tensors["weights"])

    @abstractmethod
    def queries(self, histories: Histories) -> Bags: ...


class ItemToItemScorer(SparseScorer, LinearScorer):
    """Its table has a row for each item, and a query has the entries of the history."""

    def queries(self, histories: Histories) -> Bags:
        return histories

    def contributions(self, histories: Histories, targets: Tensor) -> Tensor:
        sources, places = histories.indices.unique(return_inverse=True)
        offsets, order = group_by_key(places, len(sources))  # so that each row is spread out only once
        wanted = replace(Bags.from_matrix(targets[histories.owners[order]]), offsets=offsets * targets.shape[1])
        cells = torch.empty(len(order), targets.shape[1], device=targets.device)
        cells[order] = (
            Scores(self.item_count, sparse=[SparseTerm(Bags.singles(sources), self.table)]).at(wanted).view_as(cells)
        )
        return cells * self.queries(histories).weights[:, None]

    @property
    def item_count(self) -> int:
        return len(self.table)


def row_length(wanted: int, item_count: int) -> int:
    """Less than is `wanted` where a table of such rows would be too large."""
    return min(wanted, max(SHORTEST_ROW, LARGEST_TABLE // item_count))


def pruned_product(bags: Bags, table: Bags, width: int, count: int) -> Bags:
    """Each row of `bags @ table`, which is `width` wide, cut to its `count` largest."""
    blocks = Scores(width, sparse=[SparseTerm(bags, table)]).blocks()
    return Bags.concat([prune_rows(block, count, block.new_zeros(len(block))) for _, _, block in blocks])
