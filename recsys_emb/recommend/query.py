"""From a request in raw IDs to a table of results: look up, filter, score, select and explain."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from typing import Any, Self, TypedDict

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor

from recsys_emb import checks, ids
from recsys_emb.core.encoder import RESERVED
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ranking import DenseTerm, Scores, SparseTerm, TopK, nearest_by_cosine, unreserved_rows
from recsys_emb.display import progress_bar
from recsys_emb.io.paths import PathLike
from recsys_emb.io.write import write_chunks
from recsys_emb.recommend.config import Config
from recsys_emb.recommend.explain import MAX_REASONS, explain
from recsys_emb.recommend.filters import Filter, Filters
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.lookup import IdLookup, check_not_by_id
from recsys_emb.recommend.model import Model
from recsys_emb.recommend.rule_syntax import GivenRules
from recsys_emb.recommend.scoring import assign_blends, final_scores, score_candidates
from recsys_emb.recommend.selection import ListOptions, Selection, item_cells
from recsys_emb.recommend.vectors.users import unit_user_vectors

Columns = dict[str, object]

CHUNK_USERS, CHUNK_RESULTS = 2**12, 2**18  # in one chunk of a stream
SOURCES = pd.Index(["popular", "personal"]).array


class RecommendOptions(TypedDict, total=False):
    """The keywords of `Recommender.recommend`."""

    only: Filter
    exclude: Filter
    repeats: bool | None
    rules: GivenRules
    columns: str | Iterable[str] | None
    diversity: float
    novelty: float
    explain: bool
    exact: bool
    unknown: str


@dataclass(frozen=True)
class Request:
    """A request for users' lists, answered whole or a chunk of users at a time."""

    model: Model
    users: IdLookup
    options: ListOptions
    filters: Filters
    repeats: bool
    positions: range  # of those among `users` that it answers for

    @classmethod
    def checked(
        cls,
        model: Model,
        config: Config,
        /,
        users: ids.Ids | None,
        k: int,
        only: Filter = None,
        exclude: Filter = None,
        repeats: bool | None = None,
        unknown: str = "popular",
        **others: Any,
    ) -> Self:
        for name in others:
            checks.one_of("option", name, RecommendOptions.__annotations__)
        options = ListOptions.checked(model, config.rules, k, **others)
        check_not_by_id(users, "user", model.dataset, "users")
        lookup = IdLookup.all_known(model.users) if users is None else IdLookup.find(users, model.users, "users")
        if checks.one_of("unknown", unknown, ("popular", "raise")) == "raise":
            lookup.require_known("user")
        repeats = config.repeats if repeats is None else checks.flag("repeats", repeats)
        return cls(model, lookup, options, Filters.read(model, only, exclude, lookup), repeats, range(len(lookup.rows)))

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
        filters, banned = self.filters.span(start, stop), histories.banned(self.repeats)
        owners, columns = recommend_for_histories(model, histories, self.options, filters, banned)
        return as_table({"user_id": self.users.labels.take(start + owners), **columns})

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
    model: Model, histories: Histories, options: ListOptions, filters: Filters, banned: Bags
) -> tuple[np.ndarray, Columns]:
    """Score, filter, re-rank and explain. Returns the history that each result row is for, and the columns."""
    count, k, device = len(histories), options.k, model.device
    if filters.banned is not None:
        banned = banned.joined(filters.banned)
    banned, selection = options.rules.with_cooldown(banned, histories), Selection.of(model, options, filters.allowed)
    lists, is_personal = TopK.empty(count, k, device), np.zeros(count, np.int64)
    reasons = torch.full((count, k, MAX_REASONS), -1, device=device) if options.explain else None
    for rows, blend in assign_blends(model, histories):
        is_all = len(rows) == count
        chunk, chunk_banned = (histories, banned) if is_all else (histories.take(rows), banned.take(rows))
        candidates = None if filters.candidates is None else filters.candidates.take(rows)
        scores = final_scores(model, blend, chunk, options.exact)
        top = selection.top(scores, chunk_banned, candidates)
        if is_all:
            lists = top
        else:
            lists.items[rows], lists.scores[rows] = top
        is_personal[rows.cpu().numpy()] = blend is not model.fallback
        if reasons is not None:
            reasons[rows] = explain(blend, chunk, scores if isinstance(scores, Scores) else scores.scores, top.items)
    owners, columns = list_columns(lists, "item_id", model.items.categories)
    columns["source"] = SOURCES.take(is_personal[owners])
    columns |= _item_columns(selection, lists)
    if reasons is not None:
        reasons[selection.is_pinned(lists.items)] = -1  # no history put them there
        columns |= _reason_columns(model, reasons[lists.items >= 0])
    return owners, columns


def as_table(columns: Columns) -> pd.DataFrame:
    """To make an index of the names would take pandas as long as all the rest, so that is kept."""
    table = pd.DataFrame(dict(enumerate(columns.values())), copy=False)
    table.columns = _names_index(tuple(columns)).view()
    return table


@lru_cache(maxsize=64)
def _names_index(names: tuple[str, ...]) -> pd.Index:
    return pd.Index(names)


def recommend_for_baskets(
    model: Model,
    histories: Histories,
    options: ListOptions,
    filters: Filters,
    repeats: bool | None,
    fitted_repeats: bool,
    lookalikes: bool,
) -> tuple[np.ndarray, Columns]:
    baskets = Bags.empty(len(histories), model.device) if histories.baskets is None else histories.baskets
    banned = banned_for_baskets(histories, repeats, fitted_repeats)
    if not checks.flag("lookalikes", lookalikes):
        banned = banned.joined(model.name_index.lookalikes(baskets))
    return recommend_for_histories(model, histories, options, filters, banned)


def banned_for_baskets(histories: Histories, repeats: bool | None, fitted_repeats: bool) -> Bags:
    """Unless `repeats` is given, what is in a basket stays out of its list, and earlier items are as fitted."""
    if repeats is not None:
        return histories.banned(checks.flag("repeats", repeats))
    banned = histories.banned(fitted_repeats)
    if fitted_repeats and histories.baskets is not None:
        return banned.joined(histories.baskets.banned(repeats=False))
    return banned


def similar_items(model: Model, items: ids.Ids, options: ListOptions, only: Filter, exclude: Filter) -> pd.DataFrame:
    check_not_by_id(items, "item", model.dataset, "items")
    lookup = IdLookup.find(items, model.items, "items").require_known("item")
    rows, allowed = torch.from_numpy(lookup.rows).to(model.device), Filters.read(model, only, exclude).allowed
    if model.has_item_weights:  # of which only the positive ones are neighbours
        weights = SparseTerm(Bags.singles(rows), model.blend.components[0].scorer.table)
        scores, floor = Scores(len(allowed), sparse=[weights]), 0.0
    else:
        vectors = model.unit_item_vectors
        scores, floor = Scores(len(allowed), DenseTerm(vectors[rows], vectors)), -math.inf
    selection = Selection.of(model, options, allowed, floor)
    lists = selection.top(scores, Bags.singles(rows)) if len(rows) else TopK.empty(0, options.k, model.device)
    if scores.dense:
        lists.items[~scores.dense.queries.any(1)] = -1  # with no direction, any neighbour would be filler
        if options.rules.boosts is None:
            lists.scores.clamp_(-1, 1)
    owners, columns = list_columns(lists, "similar_id", model.items.categories)
    return pd.DataFrame({"item_id": lookup.labels.take(owners), **columns, **_item_columns(selection, lists)})


def similar_users(model: Model, users: ids.Ids, k: int, repeats: bool, progress: bool | None) -> pd.DataFrame:
    check_not_by_id(users, "user", model.dataset, "users")
    lookup = IdLookup.find(users, model.users, "users").require_known("user")
    allowed = unreserved_rows(len(model.users), model.device)
    vectors = unit_user_vectors(model, repeats, progress)
    lists = nearest_by_cosine(vectors, torch.from_numpy(lookup.rows).to(model.device), k, allowed)
    owners, columns = list_columns(lists, "similar_id", model.users.categories)
    return pd.DataFrame({"user_id": lookup.labels.take(owners), **columns})


def score_pairs(model: Model, users: np.ndarray, items: np.ndarray) -> np.ndarray:
    """The score of each pair of table rows. Each distinct user is scored once."""
    device = model.device
    owners, distinct = pd.factorize(users)
    item_rows = torch.from_numpy(items).to(device)
    pairs = Bags.from_pairs(torch.from_numpy(owners).to(device), torch.arange(len(items), device=device), len(distinct))
    histories = model.histories.take(torch.from_numpy(distinct).to(device))
    scores = torch.empty(len(items), dtype=torch.float32, device=device)
    scores[pairs.indices], _ = score_candidates(model, histories, replace(pairs, indices=item_rows[pairs.indices]))
    return scores.cpu().numpy()


def list_columns(lists: TopK, id_column: str, known: pd.Index) -> tuple[np.ndarray, Columns]:
    """The list that each result row is from, and the ID, rank and score columns."""
    rows, scores = lists.items.cpu().numpy(), lists.scores.cpu().numpy()
    filled = rows >= 0
    owners, positions = filled.nonzero()
    return owners, {id_column: known.take(rows[filled] - RESERVED), "rank": positions + 1, "score": scores[filled]}


def _item_columns(selection: Selection, lists: TopK) -> Columns:
    rows, options = lists.items.cpu().numpy(), selection.options
    pinned = {} if options.rules.pins is None else {"pinned": selection.is_pinned(lists.items).cpu().numpy()[rows >= 0]}
    return pinned | item_cells(selection.model, options, rows[rows >= 0])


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
