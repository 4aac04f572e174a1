"""A fitted model, and its saved state."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Self

import pandas as pd
import torch

from recsys_emb.core.encoder import CategoryEncoder
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ops.product import DotTable
from recsys_emb.core.similarity import directions_of
from recsys_emb.files.interactions import DataSummary
from recsys_emb.files.model_file import State
from recsys_emb.recommend.blend import Blend
from recsys_emb.recommend.events import EventLog, Histories
from recsys_emb.recommend.feedback import Feedback
from recsys_emb.recommend.member import Member, for_vectors
from recsys_emb.recommend.parts import VectorPart
from recsys_emb.recommend.search.plan import Validation

COLD_FOR_COLD = 0.5  # the level of cold items for a cold user, which nothing can validate


@dataclass(frozen=True)
class Model:
    """All that answering needs. It never changes, so threads can share it and a failed fit spoils nothing.

    The encoders' rows past the counts of the `log` are cold: only a table has them.
    """

    users: CategoryEncoder
    items: CategoryEncoder
    names: pd.Index | None  # by item row; "" where there is none
    given_vectors: int | None  # the number of items that had one
    tables: State  # what the summary says of `items` and `users`
    log: EventLog
    feedback: Feedback
    histories: Histories
    blend: Blend
    fallback: Blend  # for those of whom nothing is known
    fallback_weight: float  # in `by_features`
    data: DataSummary
    validation: Validation | None

    @property
    def device(self) -> torch.device:
        return self.histories.offsets.device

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
    def user_directions(self) -> DotTable:
        assert self.vector_member is not None
        return directions_of(self.vector_member.queries(self.histories))

    def state(self) -> State:
        features = self.histories.features
        return {
            "users": self.users.categories,
            "items": self.items.categories,
            "names": self.names,
            "given_vectors": self.given_vectors,
            "tables": self.tables,
            "user_features": None if features is None else vars(features.to(torch.device("cpu"))),
            "log": vars(self.log),
            "data": self.data.to_dict(),
            "validation": self.validation and asdict(self.validation),
            "feedback": asdict(self.feedback),
            "parts": self.blend.state(),
            "fallback": self.fallback.state(),
            "fallback_weight": self.fallback_weight,
        }

    @classmethod
    def from_state(cls, state: State, device: torch.device) -> Self:
        log, feedback = EventLog(**state["log"]), Feedback(**state["feedback"])
        features = state["user_features"] and Bags(*map(torch.from_numpy, state["user_features"].values()))
        return cls(
            CategoryEncoder.from_categories(state["users"]),
            CategoryEncoder.from_categories(state["items"]),
            state["names"],
            state["given_vectors"],
            state["tables"],
            log,
            feedback,
            log.histories(feedback).described(features).to(device),
            Blend.from_state(state["parts"], device),
            Blend.from_state(state["fallback"], device),
            state["fallback_weight"],
            DataSummary(**state["data"]),
            state["validation"] and Validation(**state["validation"]),
        )
