"""Every model is a weighted sum of parts, possibly of one."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, Self, TypeVar

import torch
from torch import Tensor

from recsys_emb.core.ops.product import DotTable
from recsys_emb.core.ranking import DenseTerm, Scores, SparseTerm
from recsys_emb.files.model_file import State
from recsys_emb.recommend.emphasis import Emphasis
from recsys_emb.recommend.events import Histories
from recsys_emb.recommend.parts import PARTS, DensePart, Part, SparsePart, VectorPart

P = TypeVar("P", bound=Part, covariant=True)


@dataclass(frozen=True)
class Member(Generic[P]):
    """A part in a blend. One whose weight is None stands alone and is not rescaled."""

    part: P
    emphasis: Emphasis
    weight: float | None = None

    def queries(self: "Member[DensePart]", histories: Histories) -> Tensor:
        return self.part.queries(self.emphasis.of(histories.interests()))

    def table(self: "Member[DensePart]") -> Tensor:
        return self.part.table * self.emphasis.targets[:, None]


def for_vectors(members: Sequence[Member]) -> Member[VectorPart] | None:
    """Of members in order of merit, the one started from given vectors, or else the best that has vectors."""
    having = [member for member in members if isinstance(member.part, VectorPart)]
    return max(having, key=lambda member: member.part.is_pretrained, default=None)


class Blend:
    """Score = Σ weight x part's score ÷ the length of that user's row of the part's scores."""

    def __init__(self, members: Sequence[Member]) -> None:
        self.members = list(members)
        self._dense = [each for each in members if isinstance(each.part, DensePart) and each.weight != 0]
        self._sparse = [each for each in members if isinstance(each.part, SparsePart) and each.weight != 0]

    def scores(self, histories: Histories) -> Scores:
        queries = [_scaled(each, histories, gram) for each, gram in zip(self._dense, self._grams, strict=True)]
        return Scores(
            self.members[0].part.item_count,
            DenseTerm(torch.cat(queries, 1), self._table) if queries else None,
            [
                SparseTerm(
                    each.part.queries(each.emphasis.of(histories.interests())),
                    each.part.table,
                    each.weight,
                    each.emphasis.targets,
                )
                for each in self._sparse
            ],
        )

    def state(self) -> State:
        return {
            member.part.name: {
                "weight": member.weight,
                "settings": member.part.settings,
                "tensors": {name: tensor.cpu().numpy() for name, tensor in member.part.tensors.items()},
                "emphasis": {
                    "settings": member.emphasis.settings,
                    "sources": member.emphasis.sources.cpu().numpy(),
                    "targets": member.emphasis.targets.cpu().numpy(),
                },
            }
            for member in self.members
        }

    @classmethod
    def from_state(cls, state: State, device: torch.device) -> Self:
        def tensors(arrays: State) -> dict[str, Tensor]:
            return {key: torch.from_numpy(array).to(device) for key, array in arrays.items() if key != "settings"}

        def member(name: str, saved: State) -> Member:
            emphasis = Emphasis(saved["emphasis"]["settings"], **tensors(saved["emphasis"]))
            return Member(PARTS[name](saved["settings"], tensors(saved["tensors"])), emphasis, saved["weight"])

        return cls([member(name, saved) for name, saved in state.items()])

    @cached_property
    def _table(self) -> DotTable:
        """The dense parts side by side, so that together they are one matrix product."""
        return DotTable(torch.cat([each.table() for each in self._dense], 1))

    @cached_property
    def _grams(self) -> list[DotTable | None]:
        """They give the length of a row of scores without the row."""
        return [None if each.weight is None else _gram(each.table()) for each in self._dense]


def _gram(table: Tensor) -> DotTable:
    table = table.double()
    return DotTable((table.T @ table).float())


def _scaled(member: Member[DensePart], histories: Histories, gram: DotTable | None) -> Tensor:
    queries = member.queries(histories)
    if gram is None or member.weight is None:
        return queries
    lengths = (gram.dot(queries) * queries).sum(1, keepdim=True).clamp(min=1e-30).sqrt()
    return queries * (member.weight / lengths)
