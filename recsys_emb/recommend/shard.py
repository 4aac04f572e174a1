"""One process's shard of a log: all the rows of some users. Every process makes each of its calls at the same time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch

from recsys_emb.core.distributed import ProcessGroup
from recsys_emb.core.encoder import RESERVED, IdEncoder
from recsys_emb.core.ops.sharded import gather_rows
from recsys_emb.display import warn
from recsys_emb.errors import RecsysError
from recsys_emb.events.event_types import EventTypes
from recsys_emb.events.log import EventLog
from recsys_emb.io.event_rows import FileSchema
from recsys_emb.io.shards import CannotShard, ParquetLog, join_schemas, join_summaries, read_shard
from recsys_emb.io.summary import DataSummary
from recsys_emb.recommend.dataset import Dataset, EntityTable
from recsys_emb.recommend.histories import Histories


class Outline(NamedTuple):
    """What the first process knows of the whole log, while it holds only a shard."""

    dataset: Dataset  # with no events yet
    item_names: pd.Series | None
    rows: int


class _Contents(NamedTuple):
    """What each process tells the first of its shard."""

    users: pd.Index
    items: pd.Index
    item_counts: np.ndarray
    item_names: pd.Series | None
    event_types: tuple[str, ...]
    summary: DataSummary
    schema: FileSchema


class _Numbering(NamedTuple):
    """By a shard's own row of a user or of an item, that in the whole log."""

    users: np.ndarray
    items: np.ndarray
    user_count: int
    item_count: int
    event_types: EventTypes


@dataclass(frozen=True)
class Shard:
    """Its `events` number the items as the whole log does, and the users among themselves."""

    events: EventLog
    dtypes: dict[str, np.dtype]  # of their columns, as they were read
    positions: np.ndarray  # by which the events of all shards sort into the order of the whole log
    user_rows: np.ndarray  # in the whole log
    user_count: int  # of the whole log's table
    group: ProcessGroup
    outline: Outline | None  # on the first process

    @classmethod
    def read(cls, log: ParquetLog, group: ProcessGroup) -> Self | None:
        """None if the log must be read whole. An error in any shard is raised in every process."""
        problem: Exception | None = None
        try:
            data, positions = read_shard(log, group.rank, group.size)
        except (CannotShard, RecsysError) as error:
            problem = error
        if not _have_all_read(problem, log.origin, group):
            return None
        (own, is_kept), count, item_names = Dataset.with_mask(data), len(data), data.item_names
        del data
        positions[count:] += log.rows  # returns come last
        events, ids = own.events, own.known_ids
        item_counts = np.bincount(events.items[:count], minlength=len(own.tables["item"]))[RESERVED:]
        names = events.event_types.names
        contents = group.gather_objects(
            _Contents(ids["user"], ids["item"], item_counts, item_names, names, own.summary, own.schema)
        )
        outline, numberings = _join(log.origin, contents, events) if group.is_main else (None, [])
        numbering = group.scatter_objects(numberings)
        types = events.types
        if types is not None:
            types = np.array(list(map(numbering.event_types.names.index, names)), types.dtype)[types]
        events = replace(events, items=numbering.items[events.items], item_count=numbering.item_count)
        events = replace(events, types=types, event_types=numbering.event_types)
        dtypes = {name: column.dtype for name, column in events.columns.items()}
        return cls(events, dtypes, _narrowed(positions[is_kept]), numbering.users, numbering.user_count, group, outline)

    def compacted(self) -> Self:
        """For while scorers train, when the events are only kept to be gathered."""
        columns: Any = {name: _narrowed(column) for name, column in self.events.columns.items()}
        return replace(self, events=replace(self.events, **columns))

    def gather_events(self, users: np.ndarray | None = None) -> EventLog:
        """On the first process, the rows of every shard in their order: all, or those of a mask of `users`."""
        kept = slice(None) if users is None else users[self.user_rows][self.events.users]
        order = _narrowed(self._gather(self.positions[kept]).argsort(kind="stable"))
        columns: Any = {}
        for name, column in self.events.columns.items():
            own = _narrowed(self.user_rows)[column[kept]] if name == "users" else column[kept]
            columns[name] = self._gather(own)[order].astype(self.dtypes[name], copy=False)
        return replace(self.events, user_count=self.user_count, **columns)

    def gather_histories(self, own: Histories) -> Histories:
        """On the first process, the histories of all users. They must be on the CPU."""
        users, rows = own.span(RESERVED, len(own)), torch.from_numpy(self.user_rows[RESERVED:])
        whole = gather_rows(users, rows, self.user_count, self.group)
        if not self.group.total(own.sequences is not None):
            return whole
        sequences = users.rows() if users.sequences is None else users.sequences
        return replace(whole, sequences=gather_rows(sequences, rows, self.user_count, self.group))

    def _gather(self, column: np.ndarray) -> np.ndarray:
        dtype = np.result_type(*self.group.all_gather_objects(column.dtype))
        return self.group.gather(torch.from_numpy(column.astype(dtype, copy=False))).numpy()


def _narrowed(column: np.ndarray) -> np.ndarray:
    """The same numbers in fewer bytes, where nothing is lost by that, as with stars and quantities."""
    with np.errstate(over="ignore"):
        narrow = column.astype(np.float16 if column.dtype.kind == "f" else np.int32)
    return narrow if narrow.itemsize < column.itemsize and np.array_equal(narrow, column, equal_nan=True) else column


def _have_all_read(problem: Exception | None, origin: str, group: ProcessGroup) -> bool:
    problems = [each for each in group.all_gather_objects(problem) if each is not None]
    reasons = [each for each in problems if isinstance(each, CannotShard)]
    if problems and not reasons:
        raise problems[0]
    if reasons and group.is_main:
        warn(f"The first process reads all of {origin}, since {reasons[0]}.")
    return not problems


def _join(origin: str, shards: Sequence[_Contents], like: EventLog) -> tuple[Outline, list[_Numbering]]:
    """Number the users and the items as one process would have, had it read every row."""
    summaries = [shard.summary for shard in shards]
    schema, summary = join_schemas(origin, [shard.schema for shard in shards], summaries), join_summaries(summaries)
    users, items = _union([shard.users for shard in shards]), _union([shard.items for shard in shards])
    counts = np.zeros(len(items), np.int64)
    for shard in shards:
        counts[items.transform(shard.items)] += shard.item_counts
    items = IdEncoder.from_categories(items.categories[np.argsort(-counts[RESERVED:], kind="stable")])
    event_types = EventTypes().extended([*summary.event_types, *(name for each in shards for name in each.event_types)])
    numberings = []
    for shard in shards:
        user_rows, item_rows = (
            np.append(np.arange(RESERVED), encoder.transform(ids))
            for encoder, ids in ((users, shard.users), (items, shard.items))
        )
        numberings.append(_Numbering(user_rows, item_rows, len(users), len(items), event_types))
    names = [shard.item_names for shard in shards if shard.item_names is not None]
    item_names = None
    if names:
        item_names = pd.concat([each.set_axis(items.transform(each.index)) for each in names]).groupby(level=0).first()
        item_names.index = items.categories[item_names.index - RESERVED]
    no_events = like.where(np.zeros(len(like), bool))
    dataset = Dataset(no_events, {"user": EntityTable(users), "item": EntityTable(items)}, summary, schema)
    return Outline(dataset, item_names, summary.rows_kept + summary.returns), numberings


def _union(parts: Sequence[pd.Index]) -> IdEncoder:
    """If one shard's IDs are text, all are."""
    if len({part.dtype for part in parts}) > 1:
        parts = [part.astype(str) for part in parts]
    return IdEncoder().fit(parts[0].append(list(parts[1:])))
