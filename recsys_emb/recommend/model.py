"""A fitted model: how it is made from interactions, and its saved state."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from recsys_emb.core.encoder import RESERVED, UNKNOWN, CategoryEncoder
from recsys_emb.core.ops.product import DotTable
from recsys_emb.errors import DataError
from recsys_emb.files.interactions import DataSummary, Interactions
from recsys_emb.files.model_file import State
from recsys_emb.recommend.blend import Blend
from recsys_emb.recommend.events import EventLog, Histories
from recsys_emb.recommend.feedback import liked_from
from recsys_emb.recommend.options import Options
from recsys_emb.recommend.parts import PARTS, Job, Popular, VectorPart
from recsys_emb.recommend.search import Validation, choose_weights
from recsys_emb.recommend.similarity import directions_of


@dataclass(frozen=True)
class Model:
    """All that answering needs. It never changes, so threads can share it and a failed fit spoils nothing."""

    users: CategoryEncoder
    items: CategoryEncoder
    names: pd.Index | None  # by item row; "" where there is none
    log: EventLog
    histories: Histories
    blend: Blend
    data: DataSummary
    validation: Validation | None

    @classmethod
    def fit(
        cls,
        data: Interactions,
        names: pd.Series | None,
        options: Options,
        device: torch.device,
        progress: bool | None,
    ) -> Self:
        # Items go commonest first, so that a tie, which the lower row wins, goes to the more popular.
        users, items = CategoryEncoder(), CategoryEncoder(by_frequency=True)
        log = _encode(data.frame, users, items, options.liked)
        by_row = None if names is None else _names_by_row(names, items)
        job = Job(len(items), options.dim, options.seed, device, progress)
        weights, validation = (
            choose_weights(log, job, options.repeats) if options.method == "auto" else ({options.method: None}, None)
        )
        histories = log.histories().to(device)
        blend = Blend([(PARTS[name].fit(histories, options.settings, job), weight) for name, weight in weights.items()])
        return cls(users, items, by_row, log, histories, blend, data.summary(), validation)

    @property
    def device(self) -> torch.device:
        return self.histories.offsets.device

    @cached_property
    def fallback(self) -> Blend:
        """For those about whom nothing is known."""
        return Blend([(Popular.fit(self.histories, {}, Job(len(self.items), None, 0, self.device, False)), None)])

    @property
    def vector_part(self) -> VectorPart | None:
        """The parts are in order of merit, so this is the best that has vectors."""
        return next((part for part, _ in self.blend.weighted if isinstance(part, VectorPart)), None)

    @cached_property
    def user_directions(self) -> DotTable:
        assert self.vector_part is not None
        return directions_of(self.vector_part.queries(self.histories.interests()))

    def state(self) -> State:
        return {
            "users": self.users.categories,
            "items": self.items.categories,
            "names": self.names,
            "log": vars(self.log),
            "data": self.data.to_dict(),
            "validation": self.validation and asdict(self.validation),
            "parts": {
                part.name: {
                    "weight": weight,
                    "settings": part.settings,
                    "tensors": {name: tensor.cpu().numpy() for name, tensor in part.tensors.items()},
                }
                for part, weight in self.blend.weighted
            },
        }

    @classmethod
    def from_state(cls, state: State, device: torch.device) -> Self:
        def part(name: str, saved: State) -> Any:
            tensors = {key: torch.from_numpy(array).to(device) for key, array in saved["tensors"].items()}
            return PARTS[name](saved["settings"], tensors), saved["weight"]

        log = EventLog(**state["log"])
        return cls(
            CategoryEncoder.from_categories(state["users"]),
            CategoryEncoder.from_categories(state["items"]),
            state["names"],
            log,
            log.histories().to(device),
            Blend([part(name, saved) for name, saved in state["parts"].items()]),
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
        liked=None if ratings is None else liked_from(ratings, liked),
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
