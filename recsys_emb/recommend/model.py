"""A fitted model, and its saved state."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import normalize

from recsys_emb.core.encoder import RESERVED, CategoryEncoder, IdEncoder
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ops.svd import item_singular_vectors
from recsys_emb.core.ranking import unit_rows
from recsys_emb.errors import TrainingError
from recsys_emb.io.interactions import FileSchema
from recsys_emb.io.model_file import State
from recsys_emb.io.summary import DataSummary
from recsys_emb.recommend.blend import Blend, BlendComponent, find_vector_component
from recsys_emb.recommend.data import EventLog, Feedback, Histories
from recsys_emb.recommend.scorers.base import ItemToItemScorer, VectorScorer, require_valid, validate_bags
from recsys_emb.recommend.search.validation import ValidationSummary
from recsys_emb.recommend.side_features import StoredFeatures

COLD_ITEMS_FOR_COLD_USERS = 0.5  # their weight beside warm items, which nothing can validate
SIMILARITY_RANK = 64


@dataclass(frozen=True)
class UpdateStats:
    """What has been done since the fit."""

    updates: int = 0
    rows_added: int = 0
    last_update: State | None = None  # its `DataSummary`, with `new_users` and `new_items`
    forgotten_users: int = 0


@dataclass(frozen=True)
class Model:
    """All that answering needs. It never changes, so threads can share it and a failed update spoils nothing.

    A cold user or item is in a side table but has no events. A fit puts them in the encoders' last rows; an update
    appends its new IDs after them, so `cold` is a mask and not a count.
    """

    users: CategoryEncoder
    items: CategoryEncoder
    names: pd.Index | None  # by item row; "" where there is none
    pretrained_count: int | None  # the items that `item_vectors` covered
    features: Mapping[str, StoredFeatures]  # of `item` and of `user`, where there was a table
    log: EventLog
    feedback: Feedback
    histories: Histories
    blend: Blend
    fallback: Blend  # for those of whom nothing is known
    fallback_weight: float  # in `cold_user_blend`
    data: DataSummary
    file_schema: FileSchema
    validation: ValidationSummary | None
    update_stats: UpdateStats = field(default_factory=UpdateStats)

    @property
    def device(self) -> torch.device:
        return self.histories.offsets.device

    @property
    def known_ids(self) -> dict[str, pd.Index]:
        return {"user": self.users.categories, "item": self.items.categories}

    @property
    def cold(self) -> Tensor:
        """By item: whether it has features but no events."""
        return self.blend.components[0].cold

    @property
    def vector_component(self) -> BlendComponent[VectorScorer] | None:
        """The one that gives vectors and similarity."""
        return find_vector_component(self.blend.components)

    @property
    def has_item_weights(self) -> bool:
        """Whether, having no vectors, it can tell similar items by its item-to-item weights."""
        return self.vector_component is None and isinstance(self.blend.components[0].scorer, ItemToItemScorer)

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

    def user_vectors(self) -> Tensor:
        assert self.vector_component is not None
        return self.vector_component.dense_queries(self.histories)

    def item_vectors(self) -> Tensor:
        """With reweighting, so that under a named method their products with the users' are the scores."""
        component = self.vector_component
        assert component is not None
        factors = component.factors() if component.weight is None else component.reweighting.targets
        return component.item_table() * factors[:, None]

    @cached_property
    def unit_user_vectors(self) -> Tensor:
        return unit_rows(self.user_vectors())

    @cached_property
    def unit_item_vectors(self) -> Tensor:
        assert self.vector_component is not None
        return unit_rows(self.vector_component.item_table())

    @cached_property
    def similarity_vectors(self) -> Tensor:
        """Unit item vectors under any method. One that learns none gets the singular vectors of the histories."""
        if self.vector_component is not None:
            return self.unit_item_vectors
        vectors = item_singular_vectors(self.histories.positives(), len(self.items), SIMILARITY_RANK, seed=0)
        return normalize(vectors, eps=1e-3)

    def check_finite(self) -> None:
        for component in self.blend.components:
            if not component.is_finite:
                name = component.scorer.name
                raise TrainingError(f"{name} diverged. Leave its settings out, so that they are searched.")

    def state(self) -> State:
        user_features = self.histories.features
        return {
            "users": self.users.categories,
            "items": self.items.categories,
            "names": self.names,
            "given_vectors": self.pretrained_count,
            "descriptions": {role: stored.state() for role, stored in self.features.items()},
            "user_features": None if user_features is None else vars(user_features.to(torch.device("cpu"))),
            "log": vars(self.log),
            "strengths": self.histories.weights.cpu(),
            "data": self.data.to_dict(),
            "form": asdict(self.file_schema),
            "upkeep": asdict(self.update_stats),
            "validation": None if self.validation is None else asdict(self.validation),
            "feedback": asdict(self.feedback),
            "parts": self.blend.state(),
            "fallback": self.fallback.state(),
            "fallback_weight": self.fallback_weight,
        }

    @classmethod
    def from_state(cls, state: State, device: torch.device) -> Self:
        users, items = IdEncoder.from_categories(state["users"]), IdEncoder.from_categories(state["items"])
        log, feedback = EventLog(**state["log"]), Feedback(**state["feedback"])
        _validate_log(log, len(users), len(items))
        # Strengths go by the percentiles of all rows, so worked out afresh they would shift when someone is forgotten.
        histories = replace(log.histories(feedback), weights=torch.from_numpy(state["strengths"]))
        validate_bags(histories, len(items))
        if state["user_features"] is not None:
            user_features = Bags(*map(torch.from_numpy, state["user_features"].values()))
            validate_bags(user_features)
            histories = histories.with_features(user_features)
        blend, fallback = Blend.from_state(state["parts"], device), Blend.from_state(state["fallback"], device)
        for component in (*blend.components, *fallback.components):
            component.validate_state(log.item_count, len(items))
        return cls(
            users=users,
            items=items,
            names=state["names"],
            pretrained_count=state["given_vectors"],
            features={role: StoredFeatures.from_state(stored) for role, stored in state["descriptions"].items()},
            log=log,
            feedback=feedback,
            histories=histories.to(device),
            blend=blend,
            fallback=fallback,
            fallback_weight=state["fallback_weight"],
            data=DataSummary(**state["data"]),
            file_schema=FileSchema(**state["form"]),
            validation=None if state["validation"] is None else ValidationSummary(**state["validation"]),
            update_stats=UpdateStats(**state["upkeep"]),
        )


def _validate_log(log: EventLog, user_count: int, item_count: int) -> None:
    require_valid(log.user_count <= user_count and log.item_count <= item_count, "the counts of users and items")
    for rows, count in ((log.users, log.user_count), (log.items, log.item_count)):
        require_valid(rows.dtype == np.int64 and ((rows >= RESERVED) & (rows < count)).all(), "the events")
    for column in (log.users, log.items, log.ratings, log.amounts, log.times):
        if column is not None:
            is_sound = ~np.isinf(column) if column is log.ratings else np.isfinite(column)  # NaN is "not rated"
            require_valid(column.shape == (len(log),) and is_sound.all(), "the events")
