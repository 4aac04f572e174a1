"""From a request in raw IDs to a table of results: look up, filter, score, take the top k, re-rank and explain."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Any, Self, TypeAlias, TypedDict

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor

from recsys_emb import checks, ids
from recsys_emb.core.encoder import RESERVED, UNKNOWN, CategoryEncoder, IdEncoder
from recsys_emb.core.ops.bags import Bags, offsets_from_lengths
from recsys_emb.core.ranking import TopK, nearest_by_cosine, nearest_by_weight
from recsys_emb.display import progress_bar
from recsys_emb.errors import DataError, SettingError, UnknownIdError
from recsys_emb.io.id_lists import read_ids, read_items_or_pairs
from recsys_emb.io.paths import PathLike
from recsys_emb.io.sources import Source, is_table
from recsys_emb.io.write import write_chunks
from recsys_emb.recommend.blend import Blend
from recsys_emb.recommend.data import Histories
from recsys_emb.recommend.explain import MAX_REASONS, explain
from recsys_emb.recommend.model import Model
from recsys_emb.recommend.rerank import MAX_MMR_LIST, mmr, mmr_candidate_count

Filter: TypeAlias = ids.Ids | Source | None  # a `str` is an ID here, never a path
Baskets: TypeAlias = Iterable[Iterable[ids.Id]] | Mapping[Any, Iterable[ids.Id]]
Columns = dict[str, object]

FEW_IDS = 100  # up to this many are looked up one by one, which is faster
CHUNK_HISTORIES = 2**16  # that are scored together
CHUNK_USERS, CHUNK_RESULTS = 2**12, 2**18  # in one chunk of a stream
_SOURCES = pd.Index(["popular", "personal"])


class RecommendOptions(TypedDict, total=False):
    """The keywords of `Recommender.recommend`."""

    only: Filter
    exclude: Filter
    repeats: bool | None
    diversity: float
    explain: bool
    unknown: str


@dataclass(frozen=True)
class IdLookup:
    """The IDs that a request is about, once each and in the order asked, with their table rows."""

    labels: pd.Index  # known IDs in their fitted form, unknown ones as given
    rows: np.ndarray

    @classmethod
    def all_known(cls, encoder: CategoryEncoder) -> Self:
        return cls(encoder.categories, np.arange(RESERVED, len(encoder)))

    @classmethod
    def find(cls, values: ids.Ids, encoder: CategoryEncoder) -> Self:
        few: list[Any] = values if isinstance(values, list) else [values]
        if 0 < len(few) <= FEW_IDS and all(isinstance(value, str | int | np.integer) for value in few):
            rows = np.array(list(dict.fromkeys(map(encoder.row, few))))  # the usual request, so it is quick
            if UNKNOWN not in rows:
                return cls(encoder.categories.take(rows - RESERVED), rows)
        column = ids.as_column(values)
        codes, distinct = ids.factorize(column)
        if (codes < 0).any():
            raise DataError(f"The ID at position {codes.argmin()} is missing. Leave it out.")
        rows = encoder.transform(distinct)
        known = rows != UNKNOWN
        if known.all():
            return cls(encoder.categories.take(rows - RESERVED), rows)
        labels = column.to_numpy(object)[np.unique(codes, return_index=True)[1]]
        labels[known] = encoder.inverse_transform(rows[known])
        has_one_type = pd.api.types.infer_dtype(labels) in ("integer", "string")
        return cls(pd.Index(labels.tolist(), dtype=None if has_one_type else object), rows)

    def require_known(self, role: str) -> Self:
        if message := self.unknown_message(role):
            raise UnknownIdError(message)
        return self

    def unknown_message(self, role: str) -> str | None:
        unknown = self.labels[self.rows == UNKNOWN].tolist()
        if not unknown:
            return None
        more = f" and {len(unknown) - 3:,} more" if len(unknown) > 3 else ""
        return (
            f"Unknown {role} {', '.join(map(repr, unknown[:3]))}{more}: not in the data that the model was fitted on. "
            "IDs are matched as text, so check the spelling and any leading zeros."
        )


@dataclass(frozen=True)
class ListOptions:
    k: int
    diversity: float
    explain: bool

    @classmethod
    def checked(cls, k: int, diversity: float, explain: bool, model: Model) -> Self:
        k = min(checks.list_length(k), len(model.items))
        if not 0 <= checks.finite_number("diversity", diversity) <= 1:
            raise SettingError(f"diversity must be from 0 to 1, not {diversity!r}.")
        if diversity and k > MAX_MMR_LIST:
            raise SettingError(f"With diversity, k must be at most {MAX_MMR_LIST:,}.")
        return cls(k, float(diversity), checks.flag("explain", explain))


@dataclass(frozen=True)
class Request:
    """A request for users' lists, answered whole or a chunk of users at a time."""

    model: Model
    users: IdLookup
    options: ListOptions
    allowed: Tensor  # by item
    excluded: Bags | None  # for each of `users`
    repeats: bool
    positions: range  # of those among `users` that it answers for

    @classmethod
    def checked(
        cls,
        model: Model,
        fitted_repeats: bool,
        /,
        users: ids.Ids | None,
        k: int,
        only: Filter = None,
        exclude: Filter = None,
        repeats: bool | None = None,
        diversity: float = 0.0,
        explain: bool = False,
        unknown: str = "popular",
        **others: object,
    ) -> Self:
        for name in others:
            checks.one_of("option", name, RecommendOptions.__annotations__)
        options = ListOptions.checked(k, diversity, explain, model)
        lookup = IdLookup.all_known(model.users) if users is None else IdLookup.find(users, model.users)
        if checks.one_of("unknown", unknown, ("popular", "raise")) == "raise":
            lookup.require_known("user")
        repeats = fitted_repeats if repeats is None else checks.flag("repeats", repeats)
        allowed, excluded = _read_filters(model, only, exclude, lookup)
        return cls(model, lookup, options, allowed, excluded, repeats, range(len(lookup.rows)))

    def shard(self, number: int, count: int) -> Self:
        """The request for one of `count` stretches of its users, as equal as can be."""
        total = len(self.positions)
        return replace(self, positions=self.positions[total * number // count : total * (number + 1) // count])

    def table(self) -> pd.DataFrame:
        model, start, stop = self.model, self.positions.start, self.positions.stop
        rows = self.users.rows[start:stop]
        if len(rows) == 1:  # which needs no copy
            histories = model.histories.span(int(rows[0]), int(rows[0]) + 1)
        else:
            histories = model.histories.take(torch.from_numpy(rows).to(model.device))
        banned = Bags.empty(len(histories), model.device) if self.repeats else histories
        if self.excluded is not None:
            banned = banned.joined(self.excluded.span(start, stop))
        owners, columns = recommend_for_histories(model, histories, self.options, self.allowed, banned)
        return pd.DataFrame({"user_id": self.users.labels.take(start + owners), **columns}, copy=False)

    def chunks(self, progress: bool | None) -> Iterator[pd.DataFrame]:
        """The table in chunks, of which there is at least one. By default, a single chunk shows no progress bar."""
        size = max(1, min(CHUNK_USERS, CHUNK_RESULTS // self.options.k))
        starts = range(0, max(1, len(self.positions)), size)
        with progress_bar("Ranking", len(starts), progress if len(starts) > 1 else bool(progress)) as advance:
            for start in starts:
                yield replace(self, positions=self.positions[start : start + size]).table()
                advance(f"{min(start + size, len(self.positions)):,} users")

    def write(self, path: PathLike, raw: bool, progress: bool | None) -> dict[str, int]:
        """Stream the table to a file, and give the number of rows from each source."""
        sources: Counter[str] = Counter()

        def count_sources(chunk: pd.DataFrame) -> pd.DataFrame:
            sources.update(chunk["source"].value_counts().to_dict())
            return chunk

        # One chunk may not show these types: its users may all be known, and its reasons all empty.
        item_type = pa.array(self.model.items.categories[:1]).type
        types = {"because": pa.list_(item_type), "because_names": pa.list_(pa.large_string())}
        if self.users.labels.dtype == object:
            types["user_id"] = pa.large_string()
        write_chunks(map(count_sources, self.chunks(progress)), path, raw, types)
        return dict(sources)


def recommend_for_histories(
    model: Model, histories: Histories, options: ListOptions, allowed: Tensor, banned: Bags
) -> tuple[np.ndarray, Columns]:
    """Score, filter, re-rank and explain. Returns the history that each result row is for, and the columns."""
    count, k, device = len(histories), options.k, model.device
    lists = TopK.empty(count, k, device)
    is_personal = torch.zeros(count, dtype=torch.int64, device=device)
    reasons = torch.full((count if options.explain else 0, k, MAX_REASONS), -1, device=device)
    for rows, blend in _assign_blends(model, histories):
        chunk, chunk_banned = (histories, banned) if len(rows) == count else (histories.take(rows), banned.take(rows))
        top = blend.scores(chunk).top(mmr_candidate_count(k) if options.diversity else k, allowed, chunk_banned)
        if options.diversity:
            top = mmr(top, model.similarity_vectors, k, options.diversity)
        lists.items[rows], lists.scores[rows] = top
        is_personal[rows] = int(blend is not model.fallback)
        if options.explain:
            reasons[rows] = explain(blend, chunk, top.items)
    owners, columns = _list_columns(lists, "item_id", model.items.categories)
    columns["source"] = _SOURCES.take(is_personal.cpu().numpy()[owners])
    columns |= _name_column(model, lists)
    if options.explain:
        columns |= _reason_columns(model, reasons[lists.items >= 0])
    return owners, columns


def recommend_for_baskets(
    model: Model, baskets: Sequence[Any], options: ListOptions, only: Filter, exclude: Filter
) -> tuple[np.ndarray, Columns]:
    baskets = [basket if isinstance(basket, list) else ids.as_column(basket).array for basket in baskets]
    items = list(chain.from_iterable(baskets))
    if items and isinstance(items[0], list):
        raise DataError(
            "A basket is a list of item IDs, and this holds lists. For many baskets, use recommend_for_each."
        )
    rows = torch.from_numpy(model.items.transform(items))
    offsets = offsets_from_lengths(torch.tensor(list(map(len, baskets)), dtype=torch.int64))
    known = Bags(offsets, rows, torch.ones(len(rows))).where(rows != UNKNOWN)
    histories = Histories.from_baskets(known).to(model.device)
    allowed, _ = _read_filters(model, only, exclude)
    return recommend_for_histories(model, histories, options, allowed, banned=histories)


def split_baskets(baskets: Baskets) -> tuple[pd.Index, list[Any]]:
    """The baskets' keys, or else their positions; and the baskets."""
    if not pd.api.types.is_list_like(baskets) or isinstance(baskets, pd.DataFrame):
        raise DataError(
            f"Expected a list, dict or Series of baskets, not a {type(baskets).__name__}. From a table of rows, "
            "pass rows.groupby('order')['item'].agg(list)."
        )
    pairs = list(baskets.items() if isinstance(baskets, Mapping | pd.Series) else enumerate(baskets))
    for key, basket in pairs:
        if not pd.api.types.is_list_like(basket):
            raise DataError(f"The basket {key!r} is {basket!r:.60}, not a list of items. For one, use recommend_for.")
    return pd.Index([key for key, _ in pairs], tupleize_cols=False), [basket for _, basket in pairs]


def similar_items(model: Model, items: ids.Ids, k: int, only: Filter, exclude: Filter) -> pd.DataFrame:
    lookup = IdLookup.find(items, model.items).require_known("item")
    rows, scorer = torch.from_numpy(lookup.rows).to(model.device), model.blend.components[0].scorer
    allowed, _ = _read_filters(model, only, exclude)
    if model.has_item_weights:
        lists = nearest_by_weight(scorer.table, rows, k, allowed)
    else:
        lists = nearest_by_cosine(model.unit_item_vectors, rows, k, allowed)
    owners, columns = _list_columns(lists, "similar_id", model.items.categories)
    return pd.DataFrame({"item_id": lookup.labels.take(owners), **columns, **_name_column(model, lists)})


def similar_users(model: Model, users: ids.Ids, k: int) -> pd.DataFrame:
    lookup = IdLookup.find(users, model.users).require_known("user")
    allowed = torch.arange(len(model.users), device=model.device) >= RESERVED
    lists = nearest_by_cosine(model.unit_user_vectors, torch.from_numpy(lookup.rows).to(model.device), k, allowed)
    owners, columns = _list_columns(lists, "similar_id", model.users.categories)
    return pd.DataFrame({"user_id": lookup.labels.take(owners), **columns})


def score_pairs(model: Model, users: np.ndarray, items: np.ndarray) -> np.ndarray:
    """The score of each pair of table rows. Each distinct user is scored once."""
    device = model.device
    owners, distinct = pd.factorize(users)
    item_rows = torch.from_numpy(items).to(device)
    pairs = Bags.from_pairs(torch.from_numpy(owners).to(device), torch.arange(len(items), device=device), len(distinct))
    histories = model.histories.take(torch.from_numpy(distinct).to(device))
    scores = torch.empty(len(items), dtype=torch.float32, device=device)
    for rows, blend in _assign_blends(model, histories):
        chunk = pairs.take(rows)
        scores[chunk.indices] = blend.scores(histories.take(rows)).at(replace(chunk, indices=item_rows[chunk.indices]))
    return scores.cpu().numpy()


def _read_filters(model: Model, only: Any, exclude: Any, users: IdLookup | None = None) -> tuple[Tensor, Bags | None]:
    """A mask of the items allowed to all and, if `exclude` is a table of pairs, those excluded for each user."""
    for name, value in (("only", only), ("exclude", exclude)):
        # `Path.is_file` would raise for an ID that is too long to be a name.
        if isinstance(value, str) and model.items.row(value) == UNKNOWN and os.path.isfile(value):  # noqa: PTH113
            raise SettingError(f"{name}={value!r} is taken as one item ID. To read that file, pass Path({value!r}).")
    allowed, excluded = np.full(len(model.items), only is None), None
    if is_table(only):
        only = read_ids(only, "item", model.data.columns, model.items.categories)
    if only is not None:
        allowed[model.items.transform(only)] = True
    if is_table(exclude):
        exclude = read_items_or_pairs(exclude, model.data.columns, model.known_ids)
    if isinstance(exclude, pd.DataFrame):
        if users is None:
            raise SettingError("No user is being asked about, so exclude must be a list of items, not of pairs.")
        # By the IDs asked rather than the model's, so that an unknown user's exclusions hold too.
        owners = torch.from_numpy(IdEncoder.from_categories(users.labels).transform(exclude["user_id"]) - RESERVED)
        items = torch.from_numpy(model.items.transform(exclude["item_id"]))
        excluded = Bags.from_pairs(owners[owners >= 0], items[owners >= 0], len(users.rows)).to(model.device)
    elif exclude is not None:
        allowed[model.items.transform(exclude)] = False
    allowed[:RESERVED] = False
    return torch.from_numpy(allowed).to(model.device), excluded


def _list_columns(lists: TopK, id_column: str, known: pd.Index) -> tuple[np.ndarray, Columns]:
    """The list that each result row is from, and the ID, rank and score columns."""
    rows, scores = lists.items.cpu().numpy(), lists.scores.cpu().numpy()
    filled = rows >= 0
    owners, positions = filled.nonzero()
    return owners, {id_column: known.take(rows[filled] - RESERVED), "rank": positions + 1, "score": scores[filled]}


def _name_column(model: Model, lists: TopK) -> Columns:
    if model.names is None:
        return {}
    return {"name": model.names.take(lists.items[lists.items >= 0].cpu().numpy())}


def _reason_columns(model: Model, reasons: Tensor) -> Columns:
    padded = reasons.cpu().numpy()
    rows, offsets = padded[padded >= 0], [0, *(padded >= 0).sum(1).cumsum().tolist()]

    def as_lists(cells: list[Any]) -> pd.Series:
        return pd.Series([cells[start:stop] for start, stop in pairwise(offsets)], dtype=object)

    items = model.items.categories.take(rows - RESERVED).tolist()
    if model.names is None:
        return {"because": as_lists(items)}
    names = [name or str(item) for name, item in zip(model.names.take(rows).tolist(), items, strict=True)]
    return {"because": as_lists(items), "because_names": as_lists(names)}


def _assign_blends(model: Model, histories: Histories) -> Iterator[tuple[Tensor, Blend]]:
    """Chunks of the histories, each with the blend that answers for it: by events, by features, or by popularity."""
    positives = histories.positives()
    is_warm = positives.where(~model.cold[positives.indices]).lengths > 0
    has_features = torch.zeros_like(is_warm)
    if model.cold_user_blend is not None and model.vector_component is not None and not is_warm.all():
        cold = (~is_warm).nonzero()[:, 0]
        has_features[cold] = model.vector_component.dense_queries(histories.take(cold)).any(1)
    cases = (model.blend, is_warm), (model.cold_user_blend, has_features), (model.fallback, ~is_warm & ~has_features)
    for blend, mask in cases:
        rows = mask.nonzero()[:, 0]
        if blend is not None and len(rows):
            for chunk in rows.split(CHUNK_HISTORIES):
                yield chunk, blend
