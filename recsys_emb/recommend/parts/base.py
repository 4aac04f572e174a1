"""What every part is: an item table, and a way to turn histories into queries for it. Parts see only indices."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.parts.job import Change, Job

Settings = Mapping[str, Any]
Ladders = Mapping[str, Sequence[Any]]  # for each setting, the values worth trying, in order


class Part(ABC):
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
    def fit(cls, histories: Histories, given: Settings, job: Job, start: Self | None = None) -> Self:
        """`start` is an earlier fit to much the same histories, from which a part may go on to save work."""
        interests = histories.interests()
        settings = {**cls.defaults(interests, given, job), **given}
        return cls(settings, cls.learn(interests, settings, job, start))

    @staticmethod
    def defaults(histories: Histories, given: Settings, job: Job) -> Settings:
        return {}

    @staticmethod
    @abstractmethod
    def learn(histories: Histories, settings: Settings, job: Job, start: "Part | None") -> Mapping[str, Tensor]: ...

    def updated(self, histories: Histories, change: Change, job: Job) -> Self:
        return type(self)(self.settings, going_on(self, self.relearn(histories.interests(), change, job)))

    def relearn(self, histories: Histories, change: Change, job: Job) -> Mapping[str, Tensor]:
        """Its tensors after a `change`. A costly part goes on from those it has, which it must leave as they are."""
        return self.learn(histories, self.settings, job, None)

    def of_users(self, rows: Tensor) -> Self:
        """Of any rows that it has by user, just these."""
        return self

    def ladders(self, histories: Histories, job: Job) -> Ladders:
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


class DensePart(Part):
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


class VectorPart(DensePart):
    """A dense part whose rows mean something by themselves: they are exported, and their cosine is similarity."""


class LinearPart(Part):
    """Its score is a sum, with one term for each item of the history."""

    @abstractmethod
    def contributions(self, histories: Histories, targets: Tensor) -> Tensor:
        """(entry, target): those terms. `targets` has a row of items for each history."""


def going_on(start: Part | None, tensors: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
    """The `tensors` of a run, with the losses of the fit that it went on from before its own."""
    if start is None or "losses" not in tensors:
        return tensors
    return {**tensors, "losses": torch.cat([start.tensors["losses"], tensors["losses"]])}


def padded(table: Tensor, row_count: int) -> Tensor:
    """With rows of zeros added."""
    return torch.cat([table, table.new_zeros(row_count - len(table), *table.shape[1:])])


def rungs(*values: float) -> list[float]:
    return sorted(set(values))
