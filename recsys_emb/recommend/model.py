"""A fitted model, and its saved state."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Self

import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import normalize

from recsys_emb.core.encoder import CategoryEncoder
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ops.dense import DotTable
from recsys_emb.core.ops.svd import item_singular_vectors
from recsys_emb.core.ranking import directions_of
from recsys_emb.errors import TrainingError
from recsys_emb.io.interactions import DataSummary, FileLayout
from recsys_emb.io.model_file import State
from recsys_emb.recommend.blend import Blend
from recsys_emb.recommend.descriptions import Descriptions
from recsys_emb.recommend.events import EventLog
from recsys_emb.recommend.feedback import Feedback
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.member import Member, for_vectors
from recsys_emb.recommend.parts import VectorPart
from recsys_emb.recommend.search.plan import Validation
from recsys_emb.recommend.soundness import check_bags, check_log, check_member

COLD_FOR_COLD = 0.5  # the level of cold items for a cold user, which nothing can validate
PATTERNS = 64


@dataclass(frozen=True)
class Upkeep:
    """What has been done since the fit. `last_update` is its `DataSummary`, with `new_users` and `new_items`."""

    updates: int = 0
    rows_added: int = 0
    last_update: State | None = None
    forgotten_users: int = 0


@dataclass(frozen=True)
class Model:
    """All that answering needs. It never changes, so threads can share it and a failed fit spoils nothing.

    The encoders' rows past the counts of the `log` are cold: only a table has them. After an update, so may
    be some that come before.
    """

    users: CategoryEncoder
    items: CategoryEncoder
    names: pd.Index | None  # by item row; "" where there is none
    given_vectors: int | None  # the number of items that had one
    descriptions: Mapping[str, Descriptions]  # of `item` and of `user`, where there was a table
    log: EventLog
    feedback: Feedback
    histories: Histories
    blend: Blend
    fallback: Blend  # for those of whom nothing is known
    fallback_weight: float  # in `by_features`
    data: DataSummary
    form: FileLayout
    validation: Validation | None
    upkeep: Upkeep = field(default_factory=Upkeep)

    @property
    def device(self) -> torch.device:
        return self.histories.offsets.device

    @property
    def known(self) -> dict[str, pd.Index]:
        return {"user": self.users.categories, "item": self.items.categories}

    @property
    def cold(self) -> Tensor:
        """By item: whether features alone speak for it."""
        return self.blend.members[0].emphasis.cold

    @property
    def vector_member(self) -> Member[VectorPart] | None:
        return for_vectors(self.blend.members)

    @cached_property
    def by_features(self) -> Blend | None:
        """For those of whom only features are known: their own, or those of the cold items in a basket."""
        member = self.vector_member
        if member is None or member.towers is None:
            return None
        if member.weight is None:
            return self.blend
        weight = 1 - self.fallback_weight
        towers = replace(member, weight=weight, cold_weight=weight * COLD_FOR_COLD)
        return Blend([towers, replace(self.fallback.members[0], weight=self.fallback_weight)])

    @cached_property
    def item_directions(self) -> DotTable:
        assert self.vector_member is not None
        return directions_of(self.vector_member.rows())

    @cached_property
    def likeness(self) -> Tensor:
        """Unit vectors by which to tell near-duplicates. A method that has none uses the patterns of the histories."""
        if self.vector_member is not None:
            return self.item_directions.table
        return normalize(item_singular_vectors(self.histories.interests(), len(self.items), PATTERNS, seed=0), eps=1e-3)

    @cached_property
    def user_directions(self) -> DotTable:
        assert self.vector_member is not None
        return directions_of(self.vector_member.queries(self.histories))

    def converged(self) -> Self:
        """Itself, unless training has left a part with numbers that are not finite."""
        for member in self.blend.members:
            if not member.is_finite:
                raise TrainingError(f"{member.part.name} diverged. Leave its settings out, so that they are searched.")
        return self

    def state(self) -> State:
        features = self.histories.features
        return {
            "users": self.users.categories,
            "items": self.items.categories,
            "names": self.names,
            "given_vectors": self.given_vectors,
            "descriptions": {role: each.state() for role, each in self.descriptions.items()},
            "user_features": None if features is None else vars(features.to(torch.device("cpu"))),
            "log": vars(self.log),
            "strengths": self.histories.weights.cpu(),
            "data": self.data.to_dict(),
            "form": asdict(self.form),
            "upkeep": asdict(self.upkeep),
            "validation": self.validation and asdict(self.validation),
            "feedback": asdict(self.feedback),
            "parts": self.blend.state(),
            "fallback": self.fallback.state(),
            "fallback_weight": self.fallback_weight,
        }

    @classmethod
    def from_state(cls, state: State, device: torch.device) -> Self:
        log, feedback = EventLog(**state["log"]), Feedback(**state["feedback"])
        users, items = (CategoryEncoder.from_categories(state[role]) for role in ("users", "items"))
        check_log(log, len(users), len(items))
        features = state["user_features"] and Bags(*map(torch.from_numpy, state["user_features"].values()))
        # Strengths go by the percentiles of all rows, so worked out afresh they would shift when someone is forgotten.
        histories = replace(log.histories(feedback), weights=torch.from_numpy(state["strengths"]))
        blend, fallback = (Blend.from_state(state[key], device) for key in ("parts", "fallback"))
        check_bags(histories, len(items))
        if features is not None:
            check_bags(features)
        for member in (*blend.members, *fallback.members):
            check_member(member, log.item_count, len(items))
        return cls(
            users,
            items,
            state["names"],
            state["given_vectors"],
            {role: Descriptions.from_state(each) for role, each in state["descriptions"].items()},
            log,
            feedback,
            histories.described(features).to(device),
            blend,
            fallback,
            state["fallback_weight"],
            DataSummary(**state["data"]),
            FileLayout(**state["form"]),
            state["validation"] and Validation(**state["validation"]),
            Upkeep(**state["upkeep"]),
        )
