"""Every model is a weighted sum of scorers, possibly of one."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from recsys_emb.core.ops import jit
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ranking import DenseTerm, Scores, SparseTerm, unreserved_rows
from recsys_emb.core.retrieval import Retriever
from recsys_emb.io.model_file import State
from recsys_emb.recommend.component import BlendComponent
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.ranker import Ranker, recount
from recsys_emb.recommend.reweighting import ShownHistories
from recsys_emb.recommend.scorer_term import ScorerTerm
from recsys_emb.recommend.scorers.base import Scorer
from recsys_emb.recommend.scorers.context import FitContext, UpdateInfo
from recsys_emb.recommend.scorers.tables import DenseScorer, SparseScorer, TableScorer
from recsys_emb.recommend.statistics import Statistics

GRAM_ROWS = 2**13  # that are multiplied at once
ASKERS = ("anonymous", "known")  # whose basket it is: each has a blend of their own


class Blend:
    """Score = Σ weight x the scorer's score ÷ the norm of that user's row of the scorer's scores.

    Each weight has its user's factor, and each score its item's. Any `ranker` comes after all that.
    """

    def __init__(self, components: Sequence[BlendComponent], ranker: Ranker | None = None) -> None:
        self.components, self.ranker = list(components), ranker
        self._retriever: Retriever | None = None
        self._retriever_lock = threading.Lock()
        active = [component for component in components if component.is_active]
        self._dense = [component for component in active if isinstance(component.scorer, DenseScorer)]
        self._sparse = [
            (component, component.factors(), component.norm_factors())
            for component in active
            if isinstance(component.scorer, SparseScorer)
        ]
        self._others = [
            (component, component.factors(), component.norm_factors())
            for component in active
            if not isinstance(component.scorer, TableScorer)
        ]

    def scores(self, histories: Histories) -> Scores:
        """Every item's score for each history. They are computed only as they are read."""
        shown, dense_queries = self._show(histories), []
        for component, gram in zip(self._dense, self._grams, strict=True):
            queries = component.dense_queries(shown(component))
            if gram is not None:
                queries = queries / _row_norms(queries, gram)
            if component.weight is not None:
                queries = queries * component.user_factors(shown(component))[:, None]
            dense_queries.append(queries)
        dense = DenseTerm(torch.cat(dense_queries, 1), self._table) if dense_queries else None
        sparse = [self._sparse_term(*each, shown(each[0])) for each in self._sparse]
        others = [self._other_term(*each, shown(each[0])) for each in self._others]
        return Scores(self.components[0].cold.shape[0], dense, sparse, others)

    def retriever(self, sample: Callable[[], Histories]) -> Retriever:
        """It is made on the first call, by one thread, and tuned on that `sample`. It need not be saved."""
        with self._retriever_lock:
            if self._retriever is None:
                histories, cold = sample(), self.components[0].cold
                allowed = unreserved_rows(len(cold), cold.device)
                self._retriever = Retriever.fit(self.scores(histories), allowed, histories.banned(repeats=False))
            return self._retriever

    def part_scores(self, scores: Scores, entries: Bags) -> dict[str, Tensor]:
        """By each active component's `label`, its term of `scores.at(entries)`. Any added terms go by an empty one."""
        terms, width = {}, scores.width
        if scores.dense:
            widths = [component.scorer.table.shape[1] for component in self._dense]
            products = zip(scores.dense.queries.split(widths, 1), scores.dense.table.split(widths, 1), strict=True)
            for component, (queries, table) in zip(self._dense, products, strict=True):
                terms[component.label] = Scores(width, DenseTerm(queries.contiguous(), table))
        for (component, _, _), product in zip(self._sparse, scores.sparse, strict=False):
            terms[component.label] = Scores(width, sparse=[product])
        for (component, _, _), other in zip(self._others, scores.computed, strict=True):
            terms[component.label] = Scores(width, computed=[other])
        if added := scores.sparse[len(self._sparse) :]:
            terms[""] = Scores(width, sparse=added)
        return {label: term.at(entries) for label, term in terms.items()}

    def multipliers(
        self, histories: Histories, scores: Scores, targets: Tensor
    ) -> Iterator[tuple[BlendComponent, Tensor]]:
        """Each active component, and by (history, target) what its scorer's score is multiplied by in `scores`."""
        shown = self._show(histories)
        for component, gram in zip(self._dense, self._grams, strict=True):
            factors = component.factors()[targets] * component.user_factors(shown(component))[:, None]
            if gram is not None:
                factors /= _row_norms(component.dense_queries(shown(component)), gram)
            yield component, factors
        for (component, factors, norm_factors), term in zip(self._sparse, scores.sparse, strict=False):
            norms = factors.new_zeros(len(histories), 1)
            if norm_factors is not None:
                blocks = Scores(scores.width, sparse=[SparseTerm(term.queries, term.table, norm_factors)]).blocks()
                norms = torch.cat([block.norm(dim=1, keepdim=True) for _, _, block in blocks])
            by_user = component.user_factors(shown(component))[:, None]
            yield component, factors[targets] * by_user / torch.where(norms > 0, norms, 1)
        for component, factors, norm_factors in self._others:
            other = self._other_term(component, factors, norm_factors, shown(component))
            yield component, factors[targets] * other.row_factors[:, None] / other.norms()

    def update(self, histories: Histories, info: UpdateInfo, context: FitContext, statistics: Statistics) -> "Blend":
        components = [component.update(histories, info, context, statistics) for component in self.components]
        return Blend(components, recount(self.ranker, statistics))

    def state(self) -> State:
        return {component.scorer.name: component.state() for component in self.components}

    @classmethod
    def from_state(
        cls,
        state: State,
        scorers: Mapping[str, type[Scorer]],
        histories: Callable[[], Histories],
        context: FitContext,
        ranker: Ranker | None = None,
    ) -> Self:
        components = [
            BlendComponent.from_state(scorers[name], each, histories, context) for name, each in state.items()
        ]
        return cls(components, ranker)

    def _show(self, histories: Histories) -> Callable[[BlendComponent], ShownHistories]:
        """What each component is shown of these histories."""
        readers = {component.reads_baskets: component for component in self.components}
        shown = {key: ShownHistories(reader.visible(histories)) for key, reader in readers.items()}
        return lambda component: shown[component.reads_baskets]

    @staticmethod
    def _sparse_term(
        component: BlendComponent, factors: Tensor, norm_factors: Tensor | None, shown: ShownHistories
    ) -> SparseTerm:
        queries = component.sparse_queries(shown)
        return SparseTerm(queries, component.scorer.table, factors, norm_factors, component.user_factors(shown))

    @staticmethod
    def _other_term(
        component: BlendComponent, factors: Tensor, norm_factors: Tensor | None, shown: ShownHistories
    ) -> ScorerTerm:
        likes = component.known_likes(shown.likes)
        return ScorerTerm(component.scorer, likes, component.cold, factors, norm_factors, component.user_factors(shown))

    @cached_property
    def _table(self) -> Tensor:
        """The dense scorers' tables side by side, so that together they are one matrix product."""
        tables = [component.item_table() for component in self._dense]
        widths = [table.shape[1] for table in tables]
        joined = jit.aligned(tables[0].new_empty(len(tables[0]), sum(widths)))
        for component, table, columns in zip(self._dense, tables, joined.split(widths, 1), strict=True):
            torch.mul(table, component.factors()[:, None], out=columns)
        return joined

    @cached_property
    def _grams(self) -> list[Tensor | None]:
        """A table's Gram matrix gives the norm of a row of scores without the row."""
        return [_gram(component) for component in self._dense]


def with_baskets(users: Blend, baskets: Blend, weight: float, ranker: Ranker | None = None) -> Blend:
    """The `users` blend at this weight, and for the rest scorers that are shown only what is being done now."""

    def scaled(component: BlendComponent, factor: float) -> BlendComponent:
        assert component.weight is not None
        return replace(component, weight=factor * component.weight, cold_weight=factor * component.cold_weight)

    of_baskets = [replace(scaled(component, 1 - weight), reads_baskets=True) for component in baskets.components]
    return Blend([*(scaled(component, weight) for component in users.components), *of_baskets], ranker)


def _gram(component: BlendComponent[DenseScorer]) -> Tensor | None:
    factors = component.norm_factors()
    if factors is None:
        return None
    chunks = zip(component.item_table().split(GRAM_ROWS), factors[:, None].split(GRAM_ROWS), strict=True)
    scaled = (rows * by_row for rows, by_row in chunks)
    return torch.stack([rows.T @ rows for rows in scaled]).sum(0)


def _row_norms(queries: Tensor, gram: Tensor) -> Tensor:
    return (queries @ gram * queries).sum(1, keepdim=True).clamp(min=1e-30).sqrt()
