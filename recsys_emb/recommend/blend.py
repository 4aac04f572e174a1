"""Every model is a weighted sum of parts, possibly of one."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from recsys_emb.core.ops.dense import DotTable
from recsys_emb.core.ranking import DenseTerm, Scores, SparseTerm
from recsys_emb.io.model_file import State
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.member import Member
from recsys_emb.recommend.parts import DensePart, SparsePart


class Blend:
    """Score = Σ weight x part's score ÷ the length of that user's row of the part's scores."""

    def __init__(self, members: Sequence[Member]) -> None:
        self.members = list(members)
        voting = [each for each in members if each.weight != 0 or (each.cold_weight and each.emphasis.cold.any())]
        self._dense = [each for each in voting if isinstance(each.part, DensePart)]
        self._sparse = [(each, each.factors(), each.gauge()) for each in voting if isinstance(each.part, SparsePart)]

    def scores(self, histories: Histories) -> Scores:
        queries = [_scaled(each.queries(histories), gram) for each, gram in zip(self._dense, self._grams, strict=True)]
        return Scores(
            len(self.members[0].emphasis.cold),
            DenseTerm(torch.cat(queries, 1), self._table) if queries else None,
            [SparseTerm(each.bags(histories), each.part.table, *by_item) for each, *by_item in self._sparse],
        )

    def multipliers(self, histories: Histories, targets: Tensor) -> Iterator[tuple[Member, Tensor]]:
        """Each member that votes, and by (history, target) what its part's score is multiplied by."""
        for each, gram in zip(self._dense, self._grams, strict=True):
            factors = each.factors()[targets]
            yield each, factors if gram is None else factors / _lengths(each.queries(histories), gram)
        for each, factors, gauge in self._sparse:
            lengths = factors.new_zeros(len(histories), 1)
            if gauge is not None:
                rows = Scores(len(gauge), sparse=[SparseTerm(each.bags(histories), each.part.table, gauge)])
                lengths = torch.cat([block.norm(dim=1, keepdim=True) for _, _, block in rows.blocks()])
            yield each, factors[targets] / torch.where(lengths > 0, lengths, 1)

    def state(self) -> State:
        return {member.part.name: member.state() for member in self.members}

    @classmethod
    def from_state(cls, state: State, device: torch.device) -> Self:
        return cls([Member.from_state(name, saved, device) for name, saved in state.items()])

    @cached_property
    def _table(self) -> DotTable:
        """The dense parts side by side, so that together they are one matrix product."""
        return DotTable(torch.cat([each.rows() * each.factors()[:, None] for each in self._dense], 1))

    @cached_property
    def _grams(self) -> list[DotTable | None]:
        """They give the length of a row of scores without the row."""
        return [_gram(each) for each in self._dense]


def _gram(member: Member[DensePart]) -> DotTable | None:
    if (gauge := member.gauge()) is None:
        return None
    table = (member.rows() * gauge[:, None])[~member.emphasis.cold].double()
    return DotTable((table.T @ table).float())


def _scaled(queries: Tensor, gram: DotTable | None) -> Tensor:
    return queries if gram is None else queries / _lengths(queries, gram)


def _lengths(queries: Tensor, gram: DotTable) -> Tensor:
    return (gram.dot(queries) * queries).sum(1, keepdim=True).clamp(min=1e-30).sqrt()
