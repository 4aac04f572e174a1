"""All that a model keeps of its input: one table of events, one of items and one of users, and how they were read."""

from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from recsys_emb.core.encoder import RESERVED, CategoryEncoder, IdEncoder
from recsys_emb.events.log import EventLog
from recsys_emb.events.sessions import ANONYMOUS, with_anonymous_users
from recsys_emb.io.event_rows import FileSchema
from recsys_emb.io.interactions import Interactions
from recsys_emb.io.model_file import State, require_valid
from recsys_emb.io.summary import DataSummary
from recsys_emb.recommend.item_table import ItemColumns, ItemTable
from recsys_emb.recommend.side_features import StoredFeatures
from recsys_emb.recommend.suppression import SuppressionList


@dataclass(frozen=True)
class EntityTable:
    """The items, or the users: by table row, each one's ID, its name, and its cells in any side table.

    A cold one is in a side table but has no events. A fit puts those in the last rows, and an update appends its new
    IDs after them.
    """

    encoder: CategoryEncoder
    features: StoredFeatures | None = None
    names: pd.Index | None = None  # "" where there is none

    def __len__(self) -> int:
        return len(self.encoder)

    @property
    def has_features(self) -> bool:
        """Whether its side table gives more than names."""
        return self.features is not None and self.features.scales is not None

    def take(self, kept: np.ndarray) -> Self:
        """The rows in this mask, which must include the reserved ones."""
        return type(self)(
            IdEncoder.from_categories(self.encoder.categories[kept[RESERVED:]]),
            None if self.features is None else self.features.take(kept),
            None if self.names is None else self.names[kept],
        )

    def state(self) -> State:
        features = None if self.features is None else self.features.state()
        return {"ids": self.encoder.categories, "features": features, "names": self.names}

    @classmethod
    def from_state(cls, state: State) -> Self:
        features = None if state["features"] is None else StoredFeatures.from_state(state["features"])
        return cls(IdEncoder.from_categories(state["ids"]), features, state["names"])


@dataclass(frozen=True)
class UpdateStats:
    """What has been done since the fit."""

    updates: int = 0
    rows_added: int = 0
    last_update: State | None = None  # its `DataSummary`, with `new_users` and `new_items`
    forgotten_users: int = 0
    forgotten_pairs: int = 0


@dataclass(frozen=True)
class Dataset:
    """It never changes: `update.py` and `forget.py` make a new one, from which the model then learns."""

    events: EventLog
    tables: dict[str, EntityTable]  # by role: `user` and `item`
    summary: DataSummary  # of the fit's rows
    schema: FileSchema
    stats: UpdateStats = field(default_factory=UpdateStats)
    forgotten: SuppressionList = field(default_factory=SuppressionList)
    item_table: ItemTable | None = None  # for rules and results

    @classmethod
    def from_interactions(cls, data: Interactions, by_frequency: bool = False) -> Self:
        """With `by_frequency`, the items go commonest first. There are no side tables yet."""
        return cls.with_mask(data, by_frequency)[0]

    @classmethod
    def with_mask(cls, data: Interactions, by_frequency: bool = False) -> tuple[Self, np.ndarray]:
        """As `from_interactions`, with a mask of the events that it keeps: all but the returns that undo nothing."""
        users, items = IdEncoder(), IdEncoder(by_frequency=by_frequency)
        rows = []
        for encoder, column in ((users, "user_id"), (items, "item_id")):
            found = encoder.fit_transform(data.frame[column])
            rows.append(np.append(found, encoder.transform(data.returns[column])) if len(data.returns) else found)
        events, summary = EventLog.from_frame(data.events, rows[0], rows[1]), data.summary()
        if (is_stray := events.is_stray_return() | (events.is_return & (events.users == ANONYMOUS))).any():
            events = events.where(~is_stray)
            summary = replace(summary, returns=summary.returns - int(is_stray.sum()))
        tables = {"user": EntityTable(users), "item": EntityTable(items)}
        return cls(events, tables, summary, data.file_schema), ~is_stray

    @property
    def known_ids(self) -> dict[str, pd.Index]:
        return {role: table.encoder.categories for role, table in self.tables.items()}

    @cached_property
    def log(self) -> EventLog:
        """The events as scorers learn from them: each anonymous session is a user, in a row past the table's."""
        return with_anonymous_users(self.events, len(self.tables["user"]))

    @cached_property
    def end_time(self) -> int:
        """The time of a request's events. A heavy user's later ones do not move it."""
        return self.log.where(self.log.is_typical).end_time

    @cached_property
    def item_columns(self) -> ItemColumns:
        return ItemColumns(self.item_table, self.tables["item"].encoder, self.tables["item"].names)

    def rows_of(self, role: str) -> np.ndarray:
        """The table row of each event's user, or item."""
        return self.events.users if role == "user" else self.events.items

    def has_events(self, role: str) -> np.ndarray:
        """By table row."""
        return np.bincount(self.rows_of(role), minlength=len(self.tables[role])) > 0

    def side_table_facts(self) -> dict[str, Any]:
        """For a summary."""
        stored = {role: self.tables[role].features for role in ("item", "user")}
        return {f"{role}s": table.summary(self.has_events(role)) for role, table in stored.items() if table is not None}

    def state(self) -> State:
        return {
            "events": self.events.state(),
            **{f"{role}s": table.state() for role, table in self.tables.items()},
            "summary": self.summary.to_dict(),
            "schema": asdict(self.schema),
            "stats": asdict(self.stats),
            "forgotten": vars(self.forgotten),
            "item_table": None if self.item_table is None else self.item_table.state(),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        dataset = cls(
            EventLog.from_state(state["events"]),
            {role: EntityTable.from_state(state[f"{role}s"]) for role in ("user", "item")},
            DataSummary(**state["summary"]),
            FileSchema(**state["schema"]),
            UpdateStats(**state["stats"]),
            SuppressionList(**state["forgotten"]),
            None if state["item_table"] is None else ItemTable.from_state(state["item_table"]),
        )
        dataset._validate()
        return dataset

    def _validate(self) -> None:
        """Kernels check no bounds, and a checksum can be forged."""
        events = self.events
        for role, count in (("user", events.user_count), ("item", events.item_count)):
            rows, table = self.rows_of(role), self.tables[role]
            require_valid(count <= len(table), "the counts of users and items")
            first = ANONYMOUS if role == "user" and events.sessions is not None else RESERVED
            require_valid(rows.dtype == np.int64 and ((rows >= first) & (rows < count)).all(), "the events")
            require_valid(table.names is None or len(table.names) == len(table), "the names")
        if events.types is not None:
            require_valid(((events.types >= 0) & (events.types < len(events.event_types.names))).all(), "the types")
        for name, column in events.columns.items():
            is_sound = ~np.isinf(column) if name == "ratings" else np.isfinite(column)  # NaN is "not rated"
            require_valid(column.shape == (len(events),) and is_sound.all(), "the events")
        require_valid(
            events.batch_starts[0] == 0 and min(np.diff([*events.batch_starts, len(events)])) >= 0, "the batches"
        )
