"""Ordering candidates for someone: those that are given, and those that match a text query."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from recsys_emb import ids
from recsys_emb.core.encoder import RESERVED, UNKNOWN
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ops.dense import boosted
from recsys_emb.errors import DataError, SettingError
from recsys_emb.io.id_lists import read_ids_or_pairs
from recsys_emb.io.sources import is_table
from recsys_emb.recommend.baskets import Basket, Events, basket_histories
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.lookup import as_id_column, check_is_selection, find_items, find_users, label_ids
from recsys_emb.recommend.model import Model
from recsys_emb.recommend.query import SOURCES
from recsys_emb.recommend.rules import Rules
from recsys_emb.recommend.scoring import score_candidates
from recsys_emb.recommend.selection import ListOptions, item_cells
from recsys_emb.recommend.text_index import MAX_QUERY_LENGTH


def rank_candidates(
    model: Model, candidates: Any, user: Any, basket: Basket | None, events: Events, options: ListOptions
) -> pd.DataFrame:
    """`candidates` are items, for the one `user` and `basket`, or else a table of (user, item) pairs."""
    dataset = model.dataset
    if is_table(candidates):
        candidates = read_ids_or_pairs(candidates, "item", dataset.summary.columns, dataset.known_ids)
    else:
        check_is_selection(candidates, "item", dataset, "candidates")
        candidates = list(candidates) if pd.api.types.is_iterator(candidates) else candidates
    if not isinstance(candidates, pd.DataFrame):
        if basket is None and events is not None:
            raise SettingError("events are the types of a basket's items. Give the basket too.")
        histories = basket_histories(model, [[] if basket is None else basket], [user], [events])
        owners = np.zeros(len(as_id_column(candidates, "candidates")), np.int64)
        return _in_order(model, histories, owners, candidates, options)[1]
    if user is not None or basket is not None or events is not None:
        raise SettingError("A table of (user, item) pairs names its own users. Leave out user and basket.")
    owners, users = ids.factorize(candidates["user_id"])
    user_rows = find_users(users.tolist(), model.users)
    histories = model.histories.take(torch.from_numpy(user_rows).to(model.device))
    owners, table = _in_order(model, histories, owners, candidates["item_id"], options)
    table.insert(0, "user_id", label_ids(users, user_rows, model.users).take(owners))
    return table


def _in_order(
    model: Model, histories: Histories, owners: np.ndarray, given: Any, options: ListOptions
) -> tuple[np.ndarray, pd.DataFrame]:
    """The history that each result row is for, and the rows. Ties and unknown items keep the order given."""
    column = as_id_column(given, "candidates")
    if column.isna().any():
        raise DataError(f"The candidate at position {column.isna().argmax()} is missing. Leave it out.")
    items = find_items(given, model.dataset.tables["item"], "candidates")
    labels = label_ids(column, items, model.items)
    is_first = ~pd.DataFrame({"owner": owners, "item": ids.factorize(labels)[0]}).duplicated().to_numpy()
    rows = np.flatnonzero(is_first)
    rows = rows[owners[rows].argsort(kind="stable")]
    bags = Bags.from_pairs(torch.from_numpy(owners[rows]), torch.from_numpy(items[rows]), len(histories))
    found, is_personal = score_candidates(model, histories, bags.to(model.device))
    rules, candidates = options.rules, bags.indices.to(model.device)
    if rules.boosts is not None:
        found = boosted(found, rules.boosts[candidates])
    scores = np.where(items[rows] == UNKNOWN, np.nan, found.cpu().numpy())
    pins = pd.Index([] if rules.pins is None else rules.pins.tolist(), dtype=np.int64)
    places = pins.get_indexer(items[rows])
    order = np.lexsort((-scores, np.isnan(scores), places, places < 0, owners[rows]))
    order = order[_passes_rules(rules, replace(bags, indices=bags.indices[order]).to(model.device), histories)]
    rows = rows[order]
    columns = {
        "item_id": labels.take(rows),
        "rank": np.arange(1, len(rows) + 1) - owners[rows].searchsorted(owners[rows]),
        "score": scores[order],
        "source": SOURCES.take(is_personal.cpu().numpy()[owners[rows]].astype(int)),
    }
    if rules.pins is not None:
        columns["pinned"] = places[order] >= 0
    return owners[rows], pd.DataFrame(columns | item_cells(model, options, items[rows]))


def _passes_rules(rules: Rules, ordered: Bags, histories: Histories) -> np.ndarray:
    """By entry, whether the rules let it stay. An unknown item has blank cells."""
    stays = torch.ones_like(ordered.indices, dtype=torch.bool)
    if rules.cooldown_start is not None:
        recent = rules.with_cooldown(Bags.empty(len(ordered), ordered.offsets.device), histories)
        stays &= ~torch.isin(ordered.pairs, recent.pairs)
    if rules.allowed is not None:
        stays &= rules.allowed[ordered.indices]
    if rules.caps is not None:
        stays = rules.caps.has_room(replace(ordered, indices=ordered.indices.masked_fill(~stays, -1)), len(stays))
    return stays.cpu().numpy()


def search_items(
    model: Model, query: object, user: Any, options: ListOptions, in_features: bool = True
) -> pd.DataFrame:
    """The closest matches first. Equally close ones go by the user's scores, or else by their numbers of users."""
    if type(query) not in (str, int) or len(str(query)) > MAX_QUERY_LENGTH:
        raise SettingError(f"The query must be text of at most {MAX_QUERY_LENGTH} characters, not {query!r:.60}.")
    rows, distances = model.text_index.find(str(query), in_features)
    total, items = len(rows), torch.from_numpy(rows).to(model.device)
    preference = model.user_counts[items].cpu().numpy().astype(np.float64)
    if find_users([user], model.users)[0] != UNKNOWN and total:
        # Only those that can reach the first k are scored.
        is_near = distances <= np.sort(distances)[: options.k][-1]
        candidates = Bags.from_matrix(torch.from_numpy(rows[is_near][None])).to(model.device)
        scores, _ = score_candidates(model, basket_histories(model, [[]], [user], [None]), candidates)
        preference[is_near] = scores.cpu().numpy()
    rows = rows[np.lexsort((-preference, distances))[: options.k]]
    columns = {"item_id": model.items.categories.take(rows - RESERVED), "rank": np.arange(1, len(rows) + 1)}
    table = pd.DataFrame(columns | item_cells(model, options, rows))
    table.attrs["total"] = total
    return table
