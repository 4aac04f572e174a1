"""Every model is a weighted sum of parts, possibly of one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ops.dense import DotTable
from recsys_emb.core.ranking import DenseTerm, Scores, SparseTerm
from recsys_emb.io.model_file import State
from recsys_emb.recommend.data import Histories
from recsys_emb.recommend.feature_towers import FeatureTowers
from recsys_emb.recommend.reweighting import Reweighting
from recsys_emb.recommend.scorers import (
    SCORERS,
    DenseScorer,
    FitContext,
    LinearScorer,
    Scorer,
    SparseScorer,
    VectorScorer,
)
from recsys_emb.recommend.scorers.base import Settings, pad_rows
from recsys_emb.recommend.scorers.context import UpdateInfo

P = TypeVar("P", bound=Scorer, covariant=True)


@dataclass(frozen=True)
class BlendComponent(Generic[P]):
    """A part in a blend. One whose weight is None stands alone and is not rescaled.

    For cold items, `cold_weight` takes the place of `weight`. A part that is fitted on interactions never sees them.
    """

    scorer: P
    reweighting: Reweighting
    weight: float | None = None
    cold_weight: float = 0
    towers: FeatureTowers | None = None

    def with_towers(self, histories: Histories, settings: Settings, context: FitContext) -> Self:
        """`histories` are those to learn from."""
        assert isinstance(self.scorer, VectorScorer)
        queries = self.scorer.queries(self.reweighting.of(histories.interests())) if context.user_features else None
        return replace(self, towers=FeatureTowers.fit(self.scorer.table, queries, histories, settings, context))

    def updated(self, histories: Histories, change: UpdateInfo, context: FitContext) -> Self:
        scorer = (
            self.scorer.updated(histories, change, context) if change.share or self.scorer.knows_cold else self.scorer
        )
        component = replace(
            self, scorer=scorer, reweighting=Reweighting.fit(histories, self.reweighting.settings, scorer, context.cold)
        )
        return component if self.towers is None else component.with_towers(histories, self.towers.settings, context)

    def queries(self: "BlendComponent[DenseScorer]", histories: Histories) -> Tensor:
        histories = self.reweighting.of(histories.interests())
        own = self.scorer.queries(self._known(histories))
        return own if self.towers is None else self.towers.queries(own, histories, self.reweighting.cold)

    def bags(self: "BlendComponent[SparseScorer]", histories: Histories) -> Bags:
        return self.scorer.queries(self._known(self.reweighting.of(histories.interests())))

    def contributions(self: "BlendComponent[LinearScorer]", interests: Histories, targets: Tensor) -> Tensor:
        """As the part's, for any of the catalogue's items."""
        known, has_row = self._knows(interests), targets < self.scorer.item_count
        terms = torch.zeros(len(known), targets.shape[1], device=targets.device)
        terms[known] = self.scorer.contributions(self.reweighting.of(interests).where(known), targets * has_row)
        return terms * has_row[interests.owners]

    def rows(self: "BlendComponent[DenseScorer]") -> Tensor:
        """For every item, without emphasis."""
        table = self.scorer.table if self.towers is None else self.towers.items(self.scorer.table)
        return pad_rows(table, len(self.reweighting.cold))

    def factors(self) -> Tensor:
        """By item, what its score is multiplied by."""
        warm = 1.0 if self.weight is None else self.weight
        return self.reweighting.targets * torch.where(self.reweighting.cold, float(self.cold_weight), warm)

    def gauge(self) -> Tensor | None:
        """The factors under which a row's length is taken. Cold items do not count, so they change no warm score."""
        return None if self.weight is None else self.reweighting.targets * ~self.reweighting.cold

    def tensors(self) -> dict[str, Tensor]:
        every = {**self.scorer.tensors, **vars(self.reweighting), **(vars(self.towers) if self.towers else {})}
        return {name: each for name, each in every.items() if isinstance(each, Tensor)}

    @property
    def is_finite(self) -> bool:
        numbers = (self.factors(), *(each for each in self.tensors().values() if each.is_floating_point()))
        return all(each.sum().isfinite() for each in numbers)

    def state(self) -> State:
        return {
            "weight": self.weight,
            "cold_weight": self.cold_weight,
            "settings": self.scorer.settings,
            "tensors": _on_the_cpu(dict(self.scorer.tensors)),
            "emphasis": _on_the_cpu(vars(self.reweighting)),
            "towers": self.towers and _on_the_cpu(vars(self.towers)),
        }

    @staticmethod
    def from_state(name: str, state: State, device: torch.device) -> "BlendComponent":
        def placed(saved: State) -> State:
            arrays = {key: each for key, each in saved.items() if isinstance(each, np.ndarray)}
            return saved | {key: torch.from_numpy(array).to(device) for key, array in arrays.items()}

        return BlendComponent(
            SCORERS[name](state["settings"], placed(state["tensors"])),
            Reweighting(**placed(state["emphasis"])),
            state["weight"],
            state["cold_weight"],
            state["towers"] and FeatureTowers(**placed(state["towers"])),
        )

    def _known(self, histories: Histories) -> Histories:
        return histories.where(self._knows(histories))

    def _knows(self, histories: Histories) -> Tensor:
        return ~self.reweighting.cold[histories.indices] | self.scorer.knows_cold


def for_vectors(components: Sequence[BlendComponent]) -> BlendComponent[VectorScorer] | None:
    """Of members in order of merit, the one that has features or given vectors, or else the best that has vectors."""
    having = [component for component in components if isinstance(component.scorer, VectorScorer)]
    return max(
        having, key=lambda component: component.towers is not None or component.scorer.is_pretrained, default=None
    )


def _on_the_cpu(state: State) -> State:
    return {key: each.cpu() if isinstance(each, Tensor) else each for key, each in state.items()}


class Blend:
    """Score = Σ weight x part's score ÷ the length of that user's row of the part's scores."""

    def __init__(self, components: Sequence[BlendComponent]) -> None:
        self.components = list(components)
        voting = [each for each in components if each.weight != 0 or (each.cold_weight and each.reweighting.cold.any())]
        self._dense = [each for each in voting if isinstance(each.scorer, DenseScorer)]
        self._sparse = [
            (each, each.factors(), each.gauge()) for each in voting if isinstance(each.scorer, SparseScorer)
        ]

    def scores(self, histories: Histories) -> Scores:
        queries = [_scaled(each.queries(histories), gram) for each, gram in zip(self._dense, self._grams, strict=True)]
        return Scores(
            len(self.components[0].reweighting.cold),
            DenseTerm(torch.cat(queries, 1), self._table) if queries else None,
            [SparseTerm(each.bags(histories), each.scorer.table, *by_item) for each, *by_item in self._sparse],
        )

    def multipliers(self, histories: Histories, targets: Tensor) -> Iterator[tuple[BlendComponent, Tensor]]:
        """Each member that votes, and by (history, target) what its part's score is multiplied by."""
        for each, gram in zip(self._dense, self._grams, strict=True):
            factors = each.factors()[targets]
            yield each, factors if gram is None else factors / _lengths(each.queries(histories), gram)
        for each, factors, gauge in self._sparse:
            lengths = factors.new_zeros(len(histories), 1)
            if gauge is not None:
                rows = Scores(len(gauge), sparse=[SparseTerm(each.bags(histories), each.scorer.table, gauge)])
                lengths = torch.cat([block.norm(dim=1, keepdim=True) for _, _, block in rows.blocks()])
            yield each, factors[targets] / torch.where(lengths > 0, lengths, 1)

    def state(self) -> State:
        return {component.scorer.name: component.state() for component in self.components}

    @classmethod
    def from_state(cls, state: State, device: torch.device) -> Self:
        return cls([BlendComponent.from_state(name, saved, device) for name, saved in state.items()])

    @cached_property
    def _table(self) -> DotTable:
        """The dense parts side by side, so that together they are one matrix product."""
        return DotTable(torch.cat([each.rows() * each.factors()[:, None] for each in self._dense], 1))

    @cached_property
    def _grams(self) -> list[DotTable | None]:
        """They give the length of a row of scores without the row."""
        return [_gram(each) for each in self._dense]


def _gram(component: BlendComponent[DenseScorer]) -> DotTable | None:
    if (gauge := component.gauge()) is None:
        return None
    table = (component.rows() * gauge[:, None])[~component.reweighting.cold].double()
    return DotTable((table.T @ table).float())


def _scaled(queries: Tensor, gram: DotTable | None) -> Tensor:
    return queries if gram is None else queries / _lengths(queries, gram)


def _lengths(queries: Tensor, gram: DotTable) -> Tensor:
    return (gram.dot(queries) * queries).sum(1, keepdim=True).clamp(min=1e-30).sqrt()
