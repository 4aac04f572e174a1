"""A part, with all that is applied above it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Generic, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from recsys_emb.core.ops.bags import Bags
from recsys_emb.io.model_file import State
from recsys_emb.recommend.emphasis import Emphasis
from recsys_emb.recommend.feature_towers import FeatureTowers
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.parts import PARTS, DensePart, Job, LinearPart, Part, SparsePart, VectorPart
from recsys_emb.recommend.parts.base import Settings, padded
from recsys_emb.recommend.parts.job import Change

P = TypeVar("P", bound=Part, covariant=True)


@dataclass(frozen=True)
class Member(Generic[P]):
    """A part in a blend. One whose weight is None stands alone and is not rescaled.

    For cold items, `cold_weight` takes the place of `weight`. A part that is fitted on interactions never sees them.
    """

    part: P
    emphasis: Emphasis
    weight: float | None = None
    cold_weight: float = 0
    towers: FeatureTowers | None = None

    def with_towers(self, histories: Histories, settings: Settings, job: Job) -> Self:
        """`histories` are those to learn from."""
        assert isinstance(self.part, VectorPart)
        queries = self.part.queries(self.emphasis.of(histories.interests())) if job.user_features else None
        return replace(self, towers=FeatureTowers.fit(self.part.table, queries, histories, settings, job))

    def updated(self, histories: Histories, change: Change, job: Job) -> Self:
        part = self.part.updated(histories, change, job) if change.share or self.part.knows_cold else self.part
        member = replace(self, part=part, emphasis=Emphasis.fit(histories, self.emphasis.settings, part, job.cold))
        return member if self.towers is None else member.with_towers(histories, self.towers.settings, job)

    def queries(self: "Member[DensePart]", histories: Histories) -> Tensor:
        histories = self.emphasis.of(histories.interests())
        own = self.part.queries(self._known(histories))
        return own if self.towers is None else self.towers.queries(own, histories, self.emphasis.cold)

    def bags(self: "Member[SparsePart]", histories: Histories) -> Bags:
        return self.part.queries(self._known(self.emphasis.of(histories.interests())))

    def contributions(self: "Member[LinearPart]", interests: Histories, targets: Tensor) -> Tensor:
        """As the part's, for any of the catalogue's items."""
        known, has_row = self._knows(interests), targets < self.part.item_count
        terms = torch.zeros(len(known), targets.shape[1], device=targets.device)
        terms[known] = self.part.contributions(self.emphasis.of(interests).where(known), targets * has_row)
        return terms * has_row[interests.owners]

    def rows(self: "Member[DensePart]") -> Tensor:
        """For every item, without emphasis."""
        table = self.part.table if self.towers is None else self.towers.items(self.part.table)
        return padded(table, len(self.emphasis.cold))

    def factors(self) -> Tensor:
        """By item, what its score is multiplied by."""
        warm = 1.0 if self.weight is None else self.weight
        return self.emphasis.targets * torch.where(self.emphasis.cold, float(self.cold_weight), warm)

    def gauge(self) -> Tensor | None:
        """The factors under which a row's length is taken. Cold items do not count, so they change no warm score."""
        return None if self.weight is None else self.emphasis.targets * ~self.emphasis.cold

    def tensors(self) -> dict[str, Tensor]:
        every = {**self.part.tensors, **vars(self.emphasis), **(vars(self.towers) if self.towers else {})}
        return {name: each for name, each in every.items() if isinstance(each, Tensor)}

    @property
    def is_finite(self) -> bool:
        numbers = (self.factors(), *(each for each in self.tensors().values() if each.is_floating_point()))
        return all(each.sum().isfinite() for each in numbers)

    def state(self) -> State:
        return {
            "weight": self.weight,
            "cold_weight": self.cold_weight,
            "settings": self.part.settings,
            "tensors": _on_the_cpu(dict(self.part.tensors)),
            "emphasis": _on_the_cpu(vars(self.emphasis)),
            "towers": self.towers and _on_the_cpu(vars(self.towers)),
        }

    @staticmethod
    def from_state(name: str, state: State, device: torch.device) -> "Member":
        def placed(saved: State) -> State:
            arrays = {key: each for key, each in saved.items() if isinstance(each, np.ndarray)}
            return saved | {key: torch.from_numpy(array).to(device) for key, array in arrays.items()}

        return Member(
            PARTS[name](state["settings"], placed(state["tensors"])),
            Emphasis(**placed(state["emphasis"])),
            state["weight"],
            state["cold_weight"],
            state["towers"] and FeatureTowers(**placed(state["towers"])),
        )

    def _known(self, histories: Histories) -> Histories:
        return histories.where(self._knows(histories))

    def _knows(self, histories: Histories) -> Tensor:
        return ~self.emphasis.cold[histories.indices] | self.part.knows_cold


def for_vectors(members: Sequence[Member]) -> Member[VectorPart] | None:
    """Of members in order of merit, the one that has features or given vectors, or else the best that has vectors."""
    having = [member for member in members if isinstance(member.part, VectorPart)]
    return max(having, key=lambda member: member.towers is not None or member.part.is_pretrained, default=None)


def _on_the_cpu(state: State) -> State:
    return {key: each.cpu() if isinstance(each, Tensor) else each for key, each in state.items()}
