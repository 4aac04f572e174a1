"""Every model is a weighted sum of scorers, possibly of one."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, Self, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from recsys_emb.core.ops import jit
from recsys_emb.core.ops.bags import Bags, bag_sums
from recsys_emb.core.ops.dense import product_at
from recsys_emb.core.ranking import DenseTerm, Scores, SparseTerm
from recsys_emb.io.model_file import State, require_valid
from recsys_emb.recommend.feature_towers import FeatureTowers
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.ranker import Ranker, recount
from recsys_emb.recommend.reweighting import Reweighting, ShownHistories
from recsys_emb.recommend.scorer_term import ScorerTerm, score_known
from recsys_emb.recommend.scorers.base import LinearScorer, Scorer, Settings
from recsys_emb.recommend.scorers.context import FitContext, UpdateInfo
from recsys_emb.recommend.scorers.tables import DenseScorer, SparseScorer, TableScorer, VectorScorer, pad_rows
from recsys_emb.recommend.statistics import USER_STATISTICS, Statistics

B = TypeVar("B", bound=Bags)
S = TypeVar("S", bound=Scorer, covariant=True)
_DTYPES = {"counts": (torch.int32, torch.int64), "cold": (torch.bool,)}
GRAM_ROWS = 2**13  # that are multiplied at once
ASKERS = ("anonymous", "known")  # whose basket it is: each has a blend of their own
# All of a user's dislikes together move their query by less than this share of its length. So many move it half as far.
DISLIKE_PUSH, DISLIKE_PRIOR = 1.0, 2.0


class Blend:
    """Score = Σ weight x the scorer's score ÷ the norm of that user's row of the scorer's scores.

    Each weight has its user's factor, and each score its item's. Any `ranker` comes after all that.
    """

    def __init__(self, components: Sequence["BlendComponent"], ranker: Ranker | None = None) -> None:
        self.components, self.ranker = list(components), ranker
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
    ) -> Iterator[tuple["BlendComponent", Tensor]]:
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
        """A scorer that was saved with no tensors learns again from the `histories`."""
        components = []
        for name, saved in state.items():
            if saved["tensors"] is None and scorers[name].is_derived:
                scorer = scorers[name].fit(histories().to(context.device), saved["settings"], context)
            else:
                scorer = scorers[name](saved["settings"], _to_device(saved["tensors"], context.device))
            components.append(BlendComponent.from_state(scorer, saved, context.device))
        return cls(components, ranker)

    def _show(self, histories: Histories) -> Callable[["BlendComponent"], ShownHistories]:
        """What each component is shown of these histories."""
        readers = {component.reads_baskets: component for component in self.components}
        shown = {key: ShownHistories(reader.visible(histories)) for key, reader in readers.items()}
        return lambda component: shown[component.reads_baskets]

    @staticmethod
    def _sparse_term(
        component: "BlendComponent", factors: Tensor, norm_factors: Tensor | None, shown: ShownHistories
    ) -> SparseTerm:
        queries = component.sparse_queries(shown)
        return SparseTerm(queries, component.scorer.table, factors, norm_factors, component.user_factors(shown))

    @staticmethod
    def _other_term(
        component: "BlendComponent", factors: Tensor, norm_factors: Tensor | None, shown: ShownHistories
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


@dataclass(frozen=True)
class BlendComponent(Generic[S]):
    """A scorer with all that is applied above it. One that is fitted on interactions never sees a cold item."""

    scorer: S
    reweighting: Reweighting
    weight: float | None = None  # None if it stands alone, and so is not normalised
    cold_weight: float = 0  # takes the place of `weight` for cold items
    towers: FeatureTowers | None = None
    reads_baskets: bool = False  # whether it is shown only the `baskets` of a request's histories

    @property
    def cold(self) -> Tensor:
        return self.reweighting.cold

    @property
    def label(self) -> str:
        """Its name in a blend, where a scorer may be both of the users and of the baskets."""
        return f"{self.scorer.name} of baskets" if self.reads_baskets else self.scorer.name

    @property
    def is_active(self) -> bool:
        """Whether it adds to any score. It may be kept just for its vectors."""
        return bool(self.weight != 0 or (self.cold_weight and self.cold.any()))

    @property
    def tower_settings(self) -> Settings:
        return self.towers.settings if self.towers else {}

    def with_towers(self, histories: Histories, settings: Settings, context: FitContext) -> Self:
        """Fit `FeatureTowers` on top of the scorer."""
        assert isinstance(self.scorer, VectorScorer)
        queries = self.scorer.queries(self.reweighting.apply(histories.positives())) if context.user_features else None
        return replace(self, towers=FeatureTowers.fit(self.scorer.table, queries, histories, settings, context))

    def update(self, histories: Histories, info: UpdateInfo, context: FitContext, statistics: Statistics) -> Self:
        scorer = self.scorer
        if info.kept_items is not None:
            scorer = scorer.forget(histories, info, context)
        elif info.share or scorer.knows_cold:  # with no new rows, only features have changed
            scorer = scorer.update(histories, info, context)
        reweighting = Reweighting.fit(statistics, self.reweighting.settings, scorer)
        component = replace(self, scorer=scorer, reweighting=reweighting)
        return component if self.towers is None else component.with_towers(histories, self.towers.settings, context)

    def visible(self, histories: Histories) -> Histories:
        return histories.baskets if self.reads_baskets and histories.baskets is not None else histories

    def known_likes(self, positives: Histories) -> Histories:
        """What the scorer is shown of these."""
        likes = self.reweighting.apply(positives)
        return self._known(likes)

    def score(self, positives: Histories, candidates: Tensor) -> Tensor:
        """As the scorer's, for any of the catalogue's items, and before their factors."""
        if self.towers is None:
            return score_known(self.scorer, self.known_likes(positives), candidates, self.cold)
        dense = cast(BlendComponent[DenseScorer], self)
        products = Scores(len(self.cold), DenseTerm(dense.dense_queries(ShownHistories(positives)), dense.item_table()))
        return products.at(Bags.from_matrix(candidates)).view_as(candidates)

    def dense_queries(self: "BlendComponent[DenseScorer]", shown: ShownHistories) -> Tensor:
        likes = self.reweighting.apply(shown.likes)
        queries = self.scorer.queries(self._known(likes))
        if self.towers is not None:
            queries = self.towers.queries(queries, likes, self.cold)
        if (dislikes := self._dislikes(shown.dislikes)) is None:
            return queries
        weights = dislikes.weights * self.scorer.inverse_lengths[dislikes.indices]
        away = bag_sums(self.scorer.table, Bags(dislikes.offsets, dislikes.indices, weights))
        return queries - away * torch.linalg.vector_norm(queries, dim=1, keepdim=True)

    def sparse_queries(self: "BlendComponent[SparseScorer]", shown: ShownHistories) -> Bags:
        queries = self.scorer.queries(self.known_likes(shown.likes))
        if (dislikes := self._dislikes(shown.dislikes)) is None:
            return queries
        return queries.joined(replace(dislikes, weights=-dislikes.weights * queries.norms()[dislikes.owners]))

    def contributions(self, positives: Histories, targets: Tensor) -> Tensor | None:
        """By (entry, target), what it adds to the scorer's score, for any of the catalogue's items. None if unknown."""
        scorer, known, likes = self.scorer, self._is_known(positives), self.known_likes(positives)
        if isinstance(scorer, LinearScorer):
            has_row = targets < cast(TableScorer, scorer).item_count
            terms = torch.zeros(len(known), targets.shape[1], device=targets.device)
            terms[known] = scorer.contributions(likes, targets * has_row)
            return terms * has_row[positives.owners]
        if not isinstance(scorer, VectorScorer) or (own := scorer.query_terms(likes)) is None:
            return None
        vectors = own.new_zeros(len(known), own.shape[1])
        vectors[known] = own
        if self.towers is not None:
            vectors = self.towers.query_terms(vectors, positives, self.cold)
        table = cast(BlendComponent[DenseScorer], self).item_table()
        return product_at(vectors, table, Bags.from_matrix(targets[positives.owners])).view(len(known), -1)

    def item_table(self: "BlendComponent[DenseScorer]") -> Tensor:
        """A row for every item, cold ones too, before reweighting."""
        table = self.scorer.table if self.towers is None else self.towers.items(self.scorer.table)
        return pad_rows(table, len(self.cold))

    def factors(self) -> Tensor:
        """By item, what its score is multiplied by."""
        warm_weight = 1.0 if self.weight is None else self.weight
        return self.reweighting.targets * torch.where(self.cold, float(self.cold_weight), warm_weight)

    def user_factors(self, shown: ShownHistories) -> Tensor:
        """By history, what its weight is multiplied by."""
        return (
            shown.likes.weights.new_ones(len(shown.likes))
            if self.weight is None
            else self.reweighting.user_factors(shown)
        )

    def norm_factors(self) -> Tensor | None:
        """The factors under which a row's norm is taken. Cold items do not count, so they change no warm score."""
        return None if self.weight is None or self.scorer.is_calibrated else self.reweighting.targets * ~self.cold

    @property
    def is_finite(self) -> bool:
        own = self.scorer.tensors.values() if isinstance(self.scorer, TableScorer) else ()  # others check their scores
        numbers = [tensor for tensor in (*own, *self._tensors().values()) if tensor.is_floating_point()]
        return all(tensor.sum().isfinite() for tensor in (self.factors(), *numbers))

    def state(self) -> State:
        return {
            "weight": self.weight,
            "cold_weight": self.cold_weight,
            "settings": self.scorer.settings,
            "tensors": None if self.scorer.is_derived else _to_cpu(dict(self.scorer.tensors)),
            "emphasis": _to_cpu(vars(self.reweighting)),
            "towers": None if self.towers is None else _to_cpu(vars(self.towers)),
        }

    @staticmethod
    def from_state(scorer: Scorer, state: State, device: torch.device) -> "BlendComponent":
        return BlendComponent(
            scorer,
            Reweighting(**_to_device(state["emphasis"], device)),
            state["weight"],
            state["cold_weight"],
            None if state["towers"] is None else FeatureTowers(**_to_device(state["towers"], device)),
        )

    def validate_state(self, warm_count: int, item_count: int) -> None:
        """Raise unless what was loaded fits a catalogue whose items from `warm_count` on are cold."""
        scorer, what = self.scorer, f"the tables of {self.scorer.name}"
        for by_item in (self.reweighting.sources, self.reweighting.targets, self.cold):
            require_valid(by_item.shape == (item_count,), what)
        if (popularity := self.reweighting.popularity) is not None:
            moments = self.reweighting.user_moments
            require_valid(popularity.shape == (item_count,), what)
            require_valid(moments is not None and moments.shape == (2, len(USER_STATISTICS)) and moments[1].all(), what)
        require_valid(self.cold[warm_count:].all() and self.is_finite, what)
        for name, tensor in self._tensors().items():
            require_valid(tensor.dtype in _DTYPES.get(name, [torch.float32]), what)
        scorer.validate_state(warm_count, item_count)

    def _tensors(self) -> dict[str, Tensor]:
        """Those above the scorer."""
        values = {**vars(self.reweighting), **(vars(self.towers) if self.towers else {})}
        return {name: value for name, value in values.items() if isinstance(value, Tensor)}

    def _dislikes(self, dislikes: Bags | None) -> Bags | None:
        """How hard each pushes, for a query of unit length. They share it, so that many cannot outweigh the likes."""
        if not self.scorer.takes_dislikes or dislikes is None:
            return None
        dislikes = self._known(dislikes)
        owners = dislikes.owners
        totals = dislikes.weights.new_zeros(len(dislikes)).index_add_(0, owners, dislikes.weights)
        return replace(dislikes, weights=DISLIKE_PUSH * dislikes.weights / (totals[owners] + DISLIKE_PRIOR))

    def _known(self, histories: B) -> B:
        return histories.where(self._is_known(histories)) if self._has_unknown else histories

    @cached_property
    def _has_unknown(self) -> bool:
        return not self.scorer.knows_cold and bool(self.cold.any())

    def _is_known(self, histories: Bags) -> Tensor:
        """By entry, whether the scorer can use its item."""
        return ~self.cold[histories.indices] | self.scorer.knows_cold


def with_baskets(users: Blend, baskets: Blend, weight: float, ranker: Ranker | None = None) -> Blend:
    """The `users` blend at this weight, and for the rest scorers that are shown only what is being done now."""

    def scaled(component: BlendComponent, factor: float) -> BlendComponent:
        assert component.weight is not None
        return replace(component, weight=factor * component.weight, cold_weight=factor * component.cold_weight)

    of_baskets = [replace(scaled(component, 1 - weight), reads_baskets=True) for component in baskets.components]
    return Blend([*(scaled(component, weight) for component in users.components), *of_baskets], ranker)


def find_vector_component(components: Sequence[BlendComponent]) -> BlendComponent[VectorScorer] | None:
    """The one with features or pretrained vectors, or else the first, and so the best, that has vectors."""
    candidates = [component for component in components if isinstance(component.scorer, VectorScorer)]
    for component in candidates:
        if component.towers is not None or component.scorer.is_pretrained:
            return component
    return candidates[0] if candidates else None


def _gram(component: BlendComponent[DenseScorer]) -> Tensor | None:
    factors = component.norm_factors()
    if factors is None:
        return None
    chunks = zip(component.item_table().split(GRAM_ROWS), factors[:, None].split(GRAM_ROWS), strict=True)
    scaled = (rows * by_row for rows, by_row in chunks)
    return torch.stack([rows.T @ rows for rows in scaled]).sum(0)


def _row_norms(queries: Tensor, gram: Tensor) -> Tensor:
    return (queries @ gram * queries).sum(1, keepdim=True).clamp(min=1e-30).sqrt()


def _to_cpu(state: State) -> State:
    return {key: value.cpu() if isinstance(value, Tensor) else value for key, value in state.items()}


def _to_device(state: State, device: torch.device) -> State:
    arrays = {key: value for key, value in state.items() if isinstance(value, np.ndarray)}
    return state | {key: torch.from_numpy(array).to(device) for key, array in arrays.items()}
