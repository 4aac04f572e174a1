"""A fitted model: how it is made from interactions, and its saved state."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from recsys_emb.core.encoder import RESERVED, UNKNOWN, CategoryEncoder
from recsys_emb.core.ops.product import DotTable
from recsys_emb.core.similarity import directions_of
from recsys_emb.errors import DataError
from recsys_emb.files.interactions import DataSummary, Interactions
from recsys_emb.files.model_file import State
from recsys_emb.recommend.blend import Blend, Member, for_vectors
from recsys_emb.recommend.effort import EFFORTS
from recsys_emb.recommend.events import EventLog, Histories
from recsys_emb.recommend.feedback import Feedback
from recsys_emb.recommend.given_vectors import GivenVectors
from recsys_emb.recommend.options import Options
from recsys_emb.recommend.parts import Job, VectorPart
from recsys_emb.recommend.search.choosing import choose
from recsys_emb.recommend.search.plan import Validation


@dataclass(frozen=True)
class Model:
    """All that answering needs. It never changes, so threads can share it and a failed fit spoils nothing."""

    users: CategoryEncoder
    items: CategoryEncoder
    names: pd.Index | None  # by item row; "" where there is none
    given_vectors: int | None  # the number of items that had one
    log: EventLog
    feedback: Feedback
    histories: Histories
    blend: Blend
    fallback: Blend  # for those of whom nothing is known
    data: DataSummary
    validation: Validation | None

    @classmethod
    def fit(
        cls,
        data: Interactions,
        names: pd.Series | None,
        item_vectors: Any,
        freeze: Any,
        options: Options,
        device: torch.device,
        progress: bool | None,
    ) -> Self:
        # Items go commonest first, so that a tie, which the lower row wins, goes to the more popular.
        users, items = CategoryEncoder(), CategoryEncoder(by_frequency=True)
        log = _encode(data.frame, users, items, options.liked_in(data.frame))
        by_row = None if names is None else _names_by_row(names, items)
        vectors = GivenVectors.checked(item_vectors, freeze, items, options.method, options.dim, options.seed)
        job = Job(len(items), options.dim, EFFORTS[options.effort], options.seed, device, progress, vectors)
        plan = choose(log, options, job)
        histories = log.histories(plan.feedback).to(device)
        blend = Blend([recipe.fit(histories, job) for recipe in plan.recipes])
        fallback = Blend([plan.fallback.fit(histories, job)])
        given = None if vectors is None else int(vectors.found.sum())
        return cls(
            users, items, by_row, given, log, plan.feedback, histories, blend, fallback, data.summary(), plan.validation
        )

    @property
    def device(self) -> torch.device:
        return self.histories.offsets.device

    @property
    def vector_member(self) -> Member[VectorPart] | None:
        return for_vectors(self.blend.members)

    @cached_property
    def user_directions(self) -> DotTable:
        assert self.vector_member is not None
        return directions_of(self.vector_member.queries(self.histories))

    def state(self) -> State:
        return {
            "users": self.users.categories,
            "items": self.items.categories,
            "names": self.names,
            "given_vectors": self.given_vectors,
            "log": vars(self.log),
            "data": self.data.to_dict(),
            "validation": self.validation and asdict(self.validation),
            "feedback": asdict(self.feedback),
            "parts": self.blend.state(),
            "fallback": self.fallback.state(),
        }

    @classmethod
    def from_state(cls, state: State, device: torch.device) -> Self:
        log, feedback = EventLog(**state["log"]), Feedback(**state["feedback"])
        return cls(
            CategoryEncoder.from_categories(state["users"]),
            CategoryEncoder.from_categories(state["items"]),
            state["names"],
            state["given_vectors"],
            log,
            feedback,
            log.histories(feedback).to(device),
            Blend.from_state(state["parts"], device),
            Blend.from_state(state["fallback"], device),
            DataSummary(**state["data"]),
            state["validation"] and Validation(**state["validation"]),
        )


def _encode(frame: pd.DataFrame, users: CategoryEncoder, items: CategoryEncoder, liked: float | None) -> EventLog:
    def column(name: str, dtype: str) -> np.ndarray | None:
        return frame[name].to_numpy(dtype, copy=True) if name in frame else None

    user_rows, item_rows = users.fit_transform(frame["user_id"]), items.fit_transform(frame["item_id"])
    ratings, times = column("rating", "float64"), column("timestamp", "datetime64[us]")
    return EventLog(
        user_count=len(users),
        item_count=len(items),
        liked=liked,
        users=user_rows,
        items=item_rows,
        ratings=ratings,
        amounts=column("weight", "float64"),
        times=None if times is None else times.view(np.int64),
    )


def _names_by_row(names: pd.Series, items: CategoryEncoder) -> pd.Index:
    rows = items.transform(names.index)
    if (rows == UNKNOWN).all():
        raise DataError(
            f"No ID in the items table (such as {names.index[:3].tolist()}) is among the items in the data "
            f"(such as {items.categories[:3].tolist()}). Put the item ID in its first column."
        )
    by_row = np.full(len(items), "", object)
    by_row[rows] = names.to_numpy()
    by_row[:RESERVED] = ""
    return pd.Index(by_row, dtype=str)
