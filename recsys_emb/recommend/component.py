"""One scorer of a blend, with its weight, its reweighting and any towers of features."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, Self, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from recsys_emb.core.ops.bags import Bags, bag_sums
from recsys_emb.core.ops.dense import product_at
from recsys_emb.core.ranking import DenseTerm, Scores
from recsys_emb.io.model_file import State, require_valid
from recsys_emb.recommend.feature_towers import FeatureTowers
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.reweighting import Reweighting, ShownHistories
from recsys_emb.recommend.scorer_term import score_known
from recsys_emb.recommend.scorers.base import LinearScorer, Scorer, Settings
from recsys_emb.recommend.scorers.context import FitContext, UpdateInfo
from recsys_emb.recommend.scorers.tables import DenseScorer, SparseScorer, TableScorer, VectorScorer, pad_rows
from recsys_emb.recommend.statistics import USER_STATISTICS, Statistics

B = TypeVar("B", bound=Bags)
S = TypeVar("S", bound=Scorer, covariant=True)
_DTYPES = {"counts": (torch.int32, torch.int64), "cold": (torch.bool,)}
# All of a user's dislikes together move their query by less than this share of its length. So many move it half as far.
DISLIKE_PUSH, DISLIKE_PRIOR = 1.0, 2.0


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
        weights = dislikes.weights * self.scorer.inverse_lengths.index_select(0, dislikes.indices)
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
        items, places = targets.unique(return_inverse=True)
        table = cast(BlendComponent[DenseScorer], self).item_rows(items)
        return product_at(vectors, table, Bags.from_matrix(places[positives.owners])).view(len(known), -1)

    def item_table(self: "BlendComponent[DenseScorer]") -> Tensor:
        """A row for every item, cold ones too, before reweighting."""
        table = pad_rows(self.scorer.table, len(self.cold))
        return table if self.towers is None else self.towers.items(table)

    def item_rows(self: "BlendComponent[DenseScorer]", items: Tensor) -> Tensor:
        """These rows of the `item_table`, without making the rest."""
        has_row = items < len(self.scorer.table)
        own = self.scorer.table[items * has_row] * has_row[:, None]
        return own if self.towers is None else self.towers.items(own, items)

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
    def from_state(
        kind: type[Scorer], state: State, histories: Callable[[], Histories], context: FitContext
    ) -> "BlendComponent":
        """A scorer that was saved with no tensors learns again from the `histories`."""
        device = context.device
        if state["tensors"] is None and kind.is_derived:
            scorer = kind.fit(histories().to(device), state["settings"], context)
        else:
            scorer = kind(state["settings"], _to_device(state["tensors"], device))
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
        owners, weights = dislikes.owners, dislikes.weights
        totals = weights.new_full((len(dislikes),), DISLIKE_PRIOR).index_add_(0, owners, weights)
        return Bags(dislikes.offsets, dislikes.indices, DISLIKE_PUSH * weights / totals.index_select(0, owners))

    def _known(self, histories: B) -> B:
        return histories.where(self._is_known(histories)) if self._has_unknown else histories

    @cached_property
    def _has_unknown(self) -> bool:
        return not self.scorer.knows_cold and bool(self.cold.any())

    def _is_known(self, histories: Bags) -> Tensor:
        """By entry, whether the scorer can use its item."""
        return ~self.cold[histories.indices] | self.scorer.knows_cold


def find_vector_component(components: Sequence[BlendComponent]) -> BlendComponent[VectorScorer] | None:
    """The one with features or pretrained vectors, or else the first, and so the best, that has vectors."""
    candidates = [component for component in components if isinstance(component.scorer, VectorScorer)]
    for component in candidates:
        if component.towers is not None or component.scorer.is_pretrained:
            return component
    return candidates[0] if candidates else None


def _to_cpu(state: State) -> State:
    return {key: value.cpu() if isinstance(value, Tensor) else value for key, value in state.items()}


def _to_device(state: State, device: torch.device) -> State:
    arrays = {key: value for key, value in state.items() if isinstance(value, np.ndarray)}
    return state | {key: torch.from_numpy(array).to(device) for key, array in arrays.items()}
