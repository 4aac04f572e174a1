"""The users most likely to choose an item.

A blend's scores compare within one user only. So each becomes a share of that user's whole row, which says what they
would choose, and that is multiplied by how much they are about to take.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recsys_emb import ids
from recsys_emb.core.encoder import RESERVED, UNKNOWN
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ops.dense import strike_out, top_k
from recsys_emb.core.ranking import TopK
from recsys_emb.errors import DataError, SettingError, UnknownIdError
from recsys_emb.io.id_lists import read_ids_or_pairs
from recsys_emb.io.sources import is_table
from recsys_emb.recommend.filters import Filter
from recsys_emb.recommend.lookup import (
    IdLookup,
    as_id_column,
    check_is_selection,
    check_not_by_id,
    describe_unknown_items,
    find_excluded,
    find_items,
    refuse_slips_in_users,
)
from recsys_emb.recommend.model import Model
from recsys_emb.recommend.query import list_columns
from recsys_emb.recommend.scoring import assign_blends, blend_scores

# Each share gets this part of the item's mean share, and up to the whole of it again if the item has few users.
SMOOTHING, FEW_USERS = 0.1, 20
SAMPLE_USERS = 500  # who give that mean
LEAST_SHARE = 1e-12  # so that an item of which nothing is known goes by activity alone
MIN_FOREIGN = 3  # if so many are to be left out and none is known, the list has other IDs, such as addresses
MERGE_USERS = 2**12  # whose scores are gathered before the best are picked


def audience(model: Model, items: ids.Ids, k: int, only: Filter, exclude: Filter, repeats: bool) -> pd.DataFrame:
    if not len(model.users.categories):
        raise SettingError("The model has sessions and no users, so there is nobody to choose an audience from.")
    check_not_by_id(items, "item", model.dataset, "items")
    lookup = IdLookup.find(items, model.items, "items")
    if (lookup.rows == UNKNOWN).any():
        raise UnknownIdError(describe_unknown_items(lookup.labels[lookup.rows == UNKNOWN].tolist(), model.dataset))
    users = torch.from_numpy(_eligible_users(model, only, exclude)).to(model.device)
    best = TopK.empty(len(lookup.rows), min(k, len(users)), model.device)
    if best.items.numel():
        best.scores.fill_(-torch.inf)
        waiting: list[TopK] = []
        for some in _scores(model, users, torch.from_numpy(lookup.rows).to(model.device), repeats):
            waiting.append(some)
            if sum(each.items.shape[1] for each in waiting) >= max(k, MERGE_USERS):
                best, waiting = _merged(best, waiting), []
        best = _merged(best, waiting)
    owners, columns = list_columns(best, "user_id", model.users.categories)
    return pd.DataFrame({"item_id": lookup.labels.take(owners), **columns})


def _scores(model: Model, users: Tensor, items: Tensor, repeats: bool) -> Iterator[TopK]:
    """For some users at a time, their rows and their scores, each by (item, user). One who has it gets -inf."""
    sample = np.random.default_rng(0).permutation(np.arange(RESERVED, len(model.users)))[:SAMPLE_USERS]
    sampled = _shares(model, torch.from_numpy(sample).to(model.device), items, repeats=True)
    means = torch.cat([shares for _, shares in sampled]).mean(0)
    priors = means * (SMOOTHING + FEW_USERS / (FEW_USERS + model.user_counts[items])) + LEAST_SHARE
    activity = model.activity(repeats)
    for some, shares in _shares(model, users, items, repeats):
        yield TopK(some.expand(len(items), -1), ((shares + priors) * activity[some, None]).T)


def _shares(model: Model, users: Tensor, items: Tensor, repeats: bool) -> Iterator[tuple[Tensor, Tensor]]:
    """Some of the users at a time, and by (user, item) the item's share of all that they would take."""
    histories = model.histories.take(users)
    for rows, blend in assign_blends(model, histories):
        chunk = histories.take(rows)
        banned = chunk.banned(repeats)
        for start, stop, block in blend_scores(model, blend, chunk).blocks():
            block[:, :RESERVED] = 0
            block.clamp_(min=0).mul_(block.sqrt())  # a chance grows faster than a score does
            totals = block.sum(1, keepdim=True).clamp(min=1e-30)
            strike_out(block, banned.span(start, stop))
            yield users[rows[start:stop]], block[:, items] / totals


def _merged(best: TopK, others: list[TopK]) -> TopK:
    users, scores = (torch.cat(each, 1) for each in zip(best, *others, strict=True))
    everyone = torch.ones(users.shape[1], dtype=torch.bool, device=users.device)
    positions, scores = top_k(scores.contiguous(), best.items.shape[1], everyone, Bags.empty(len(users), users.device))
    return TopK(users.gather(1, positions.clamp(min=0)).masked_fill(positions < 0, -1), scores)


def _eligible_users(model: Model, only: Filter, exclude: Filter) -> np.ndarray:
    table = model.dataset.tables["user"]
    rows = np.arange(RESERVED, len(table))
    if only is not None:
        rows = rows[np.isin(rows, find_items(_listed_users(model, "only", only), table, "only"))]
    if exclude is not None:
        listed = _listed_users(model, "exclude", exclude)
        excluded = find_excluded(listed, table, "exclude")
        if listed.nunique() >= MIN_FOREIGN and (excluded == UNKNOWN).all():
            raise DataError(
                f"No one in exclude (such as {listed.iloc[:3].tolist()!r:.100}) is a user of the model (such as "
                f"{model.users.categories[:3].tolist()}), so nobody would be left out. List them by those IDs."
            )
        rows = rows[~np.isin(rows, excluded)]
    return rows


def _listed_users(model: Model, argument: str, value: Any) -> pd.Series:
    dataset = model.dataset
    if not is_table(value):
        check_is_selection(value, "user", dataset, argument)
        users = as_id_column(value, argument)
        refuse_slips_in_users(users, model.users, argument)
        return users
    listed = read_ids_or_pairs(value, "user", dataset.summary.columns, dataset.known_ids)
    if isinstance(listed, pd.DataFrame):
        raise DataError(f"For an audience, {argument} lists users, and this has (user, item) pairs. Keep one column.")
    return listed
