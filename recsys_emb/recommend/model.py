"""A fitted model, and its saved state."""

import datetime
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import normalize

from recsys_emb.core.encoder import CategoryEncoder
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ops.svd import item_singular_vectors
from recsys_emb.core.ranking import unit_rows
from recsys_emb.errors import SettingError, TrainingError, option
from recsys_emb.events.log import EventLog
from recsys_emb.events.sessions import sessions_as_users
from recsys_emb.io.model_file import State
from recsys_emb.recommend.activity import expected_items
from recsys_emb.recommend.blend import ASKERS, Blend, with_baskets
from recsys_emb.recommend.component import BlendComponent, find_vector_component
from recsys_emb.recommend.dataset import Dataset
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.lookalikes import NameIndex
from recsys_emb.recommend.merging import build_histories, scales_and_histories
from recsys_emb.recommend.migrations import upgrade_recommender
from recsys_emb.recommend.ranker import Ranker
from recsys_emb.recommend.rerank import popularity_penalties
from recsys_emb.recommend.scorers import SCORERS
from recsys_emb.recommend.scorers.base import Scorer
from recsys_emb.recommend.scorers.context import EFFORTS, FitContext
from recsys_emb.recommend.scorers.tables import ItemToItemScorer, VectorScorer, validate_bags
from recsys_emb.recommend.search.validation import ValidationSummary
from recsys_emb.recommend.strengths import Feedback, Scales
from recsys_emb.recommend.text_index import TextIndex
from recsys_emb.recommend.vectors.space import VectorSpace

COLD_ITEMS_FOR_COLD_USERS = 0.5  # their weight beside warm items, which nothing can validate
SIMILARITY_RANK = 64


@dataclass(frozen=True)
class SearchRecord:
    """When a model's scorers and settings were chosen, and on what. The dates are in ISO 8601, where they are known."""

    date: str | None
    rows: int
    last_row: str | None
    refits: int = 0  # since then

    @classmethod
    def today(cls, log: EventLog) -> Self:
        last = None if log.times is None else str(log.times.max().astype("datetime64[us]").astype("datetime64[D]"))
        return cls(datetime.date.today().isoformat(), int((~log.is_return).sum()), last)


@dataclass(frozen=True)
class BasketModel:
    """The scorers that have learned from sessions, in a log whose users have several."""

    blend: Blend
    history_weights: tuple[float, float]  # of the users' blend beside it, for each of the `ASKERS`
    rankers: Sequence[Ranker | None]  # over both blends, likewise
    validation: ValidationSummary | None

    def state(self) -> State:
        return {
            "parts": self.blend.state(),
            "history_weights": list(self.history_weights),
            "rankers": {asker: each and each.state() for asker, each in zip(ASKERS, self.rankers, strict=True)},
            "validation": None if self.validation is None else asdict(self.validation),
        }

    @classmethod
    def from_state(cls, state: State, sessions: Callable[[], Histories], context: FitContext, item_count: int) -> Self:
        device = context.device
        anonymous, known = state["history_weights"]
        rankers = [Ranker.from_state(state["rankers"][asker], item_count, device) for asker in ASKERS]
        validation = None if state["validation"] is None else ValidationSummary(**state["validation"])
        return cls(
            Blend.from_state(state["parts"], SCORERS, sessions, context), (anonymous, known), rankers, validation
        )


@dataclass(frozen=True)
class Model:
    """All that answering needs. It never changes, so threads can share it and a failed update spoils nothing."""

    dataset: Dataset
    pretrained_count: int | None  # the items that `item_vectors` covered
    scales: Scales  # derived from the events, as are the histories
    histories: Histories  # past the users lie any anonymous sessions
    blend: Blend
    fallback: Blend  # for those of whom nothing is known
    fallback_weight: float  # in `cold_user_blend`
    validation: ValidationSummary | None
    chosen: SearchRecord
    baskets: BasketModel | None = None
    space: VectorSpace | None = None  # None if it has no vectors
    has_stored_strengths: bool = False  # those of a version-1 file, where the events would now give others

    @property
    def users(self) -> CategoryEncoder:
        return self.dataset.tables["user"].encoder

    @property
    def items(self) -> CategoryEncoder:
        return self.dataset.tables["item"].encoder

    @property
    def names(self) -> pd.Index | None:
        return self.dataset.tables["item"].names

    @property
    def feedback(self) -> Feedback:
        return self.scales.feedback

    @cached_property
    def name_index(self) -> NameIndex:
        if self.names is None:
            raise SettingError(
                "Look-alikes are told by their names, and the model has none. Give it a table of them with "
                f"{option('items')}, in a fit or an update."
            )
        return NameIndex(self.names, self.device)

    @cached_property
    def text_index(self) -> TextIndex:
        return TextIndex(self.dataset)

    @cached_property
    def user_counts(self) -> Tensor:
        """By item, the users who have it and did not return it."""
        return self.histories.indices[self.histories.counts > 0].bincount(minlength=len(self.items))

    @cached_property
    def popularity_penalties(self) -> Tensor:
        return popularity_penalties(self.user_counts)

    def activity(self, repeats: bool) -> Tensor:
        """By user, how many items they are about to take."""
        if repeats not in self._activities:
            expected = expected_items(self.dataset.log, len(self.users), repeats)
            self._activities[repeats] = torch.from_numpy(expected).float().to(self.device)
        return self._activities[repeats]

    @cached_property
    def _activities(self) -> dict[bool, Tensor]:
        return {}

    @cached_property
    def basket_blends(self) -> tuple[Blend, ...]:
        """For an anonymous basket, and for a known user's."""
        if self.baskets is None:
            return self.blend, self.blend
        cases = zip(self.baskets.history_weights, self.baskets.rankers, strict=True)
        return tuple(with_baskets(self.blend, self.baskets.blend, weight, ranker) for weight, ranker in cases)

    @property
    def device(self) -> torch.device:
        return self.histories.offsets.device

    @property
    def cold(self) -> Tensor:
        """By item: whether it has features but no events."""
        return self.blend.components[0].cold

    @property
    def vector_component(self) -> BlendComponent[VectorScorer] | None:
        """The one that has any features, and that gives the item vectors where the `space` has none of its own."""
        return find_vector_component(self.blend.components)

    @property
    def is_personal(self) -> bool:
        return any(component.scorer.personal for component in self.blend.components)

    @property
    def has_item_weights(self) -> bool:
        """Whether, having no vectors, it can tell similar items by its item-to-item weights."""
        return self.space is None and isinstance(self.blend.components[0].scorer, ItemToItemScorer)

    @cached_property
    def cold_user_blend(self) -> Blend | None:
        """For those of whom only features are known: their own, or those of the cold items in a basket."""
        component = self.vector_component
        if component is None or component.towers is None:
            return None
        if component.weight is None:
            return self.blend
        weight = 1 - self.fallback_weight
        towers = replace(component, weight=weight, cold_weight=weight * COLD_ITEMS_FOR_COLD_USERS)
        return Blend([towers, replace(self.fallback.components[0], weight=self.fallback_weight)])

    @property
    def is_distilled(self) -> bool:
        """Whether its user vectors are trained on its lists, and are not the queries of its one scorer."""
        return self._own_vectors is not None or self.blend.components[0].weight is not None

    @property
    def vector_width(self) -> int:
        table = self._vector_source.scorer.table if self._own_vectors is None else self._own_vectors
        return table.shape[1]

    def item_vectors(self) -> Tensor:
        """A scorer's have its reweighting, so that under a named method their products with the users' are scores."""
        assert self.space is not None
        if self.space.unit_items is not None:
            return self.space.unit_items
        component = self._vector_source
        factors = component.factors() if component.weight is None else component.reweighting.targets
        return self.space.rotate(component.item_table() * factors[:, None])

    @cached_property
    def scaled_item_vectors(self) -> Tensor:
        """The item vectors, at a scale where that of a usual event has a length of 1."""
        vectors = self.item_vectors()
        if self._own_vectors is not None:
            return vectors
        length = vectors.norm(dim=1)[self.histories.positives().indices].mean()
        return vectors / length.nan_to_num().clamp(min=1e-20)

    @cached_property
    def unit_item_vectors(self) -> Tensor:
        """For cosines, which no rotation changes."""
        return unit_rows(self._vector_source.item_table()) if self._own_vectors is None else self.item_vectors()

    @property
    def _own_vectors(self) -> Tensor | None:
        """The item vectors that were made beside the scorers, if any were."""
        return None if self.space is None else self.space.items

    @property
    def _vector_source(self) -> BlendComponent[VectorScorer]:
        assert self.vector_component is not None
        return self.vector_component

    @cached_property
    def similarity_vectors(self) -> Tensor:
        """Unit item vectors under any method. One that learns none gets the singular vectors of the histories."""
        if self.space is not None:
            return self.unit_item_vectors
        vectors = item_singular_vectors(self.histories.positives(), len(self.items), SIMILARITY_RANK, seed=0)
        return normalize(vectors, eps=1e-3)

    def check_finite(self) -> None:
        for component in self.basket_blends[0].components:
            if not component.is_finite:
                name = component.scorer.name
                raise TrainingError(f"{name} diverged. Leave its settings out, so that they are searched.")

    def state(self) -> State:
        user_features = self.histories.features
        return {
            "dataset": self.dataset.state(),
            "given_vectors": self.pretrained_count,
            "user_features": None if user_features is None else vars(user_features.to(torch.device("cpu"))),
            "strengths": self.histories.weights.cpu() if self.has_stored_strengths else None,
            "validation": None if self.validation is None else asdict(self.validation),
            "chosen": asdict(self.chosen),
            "feedback": asdict(self.feedback),
            "parts": self.blend.state(),
            "ranker": self.blend.ranker and self.blend.ranker.state(),
            "fallback": self.fallback.state(),
            "fallback_weight": self.fallback_weight,
            "baskets": None if self.baskets is None else self.baskets.state(),
            "space": None if self.space is None else self.space.state(with_users=self.is_distilled),
        }

    @classmethod
    def from_state(cls, state: State, scorers: Mapping[str, type[Scorer]], device: torch.device) -> Self:
        state = upgrade_recommender(state)
        dataset, feedback = Dataset.from_state(state["dataset"]), Feedback.from_state(state["feedback"])
        scales, histories = scales_and_histories(dataset.log, feedback)
        item_count = len(dataset.tables["item"])
        stored = state["strengths"]
        has_stored_strengths = stored is not None and not np.array_equal(stored, histories.weights.numpy())
        if has_stored_strengths:
            histories = replace(histories, weights=torch.from_numpy(stored))
        validate_bags(learned_from := histories, item_count)
        if state["user_features"] is not None:
            user_features = Bags(*map(torch.from_numpy, state["user_features"].values()))
            validate_bags(user_features)
            histories = histories.with_features(user_features)
        context = FitContext(dataset.events.item_count, None, EFFORTS["normal"], 0, device, progress=False)

        def sessions() -> Histories:
            return build_histories(sessions_as_users(dataset.log), feedback)

        ranker, baskets = Ranker.from_state(state["ranker"], item_count, device), state["baskets"]
        blend = Blend.from_state(state["parts"], scorers, lambda: learned_from, context, ranker)
        fallback = Blend.from_state(state["fallback"], scorers, lambda: learned_from, context)
        baskets = None if baskets is None else BasketModel.from_state(baskets, sessions, context, item_count)
        for component in (*blend.components, *fallback.components, *(baskets.blend.components if baskets else ())):
            component.validate_state(dataset.events.item_count, item_count)
        model = cls(
            dataset=dataset,
            pretrained_count=state["given_vectors"],
            scales=scales,
            histories=histories.to(device),
            blend=blend,
            fallback=fallback,
            fallback_weight=state["fallback_weight"],
            validation=None if state["validation"] is None else ValidationSummary(**state["validation"]),
            chosen=SearchRecord(**state["chosen"]),
            baskets=baskets,
            space=None if state["space"] is None else VectorSpace.from_state(state["space"], device),
            has_stored_strengths=has_stored_strengths,
        )
        if model.space is not None:
            model.space.validate_state(min(len(histories), len(model.users)), item_count, model.vector_width)
        return model
