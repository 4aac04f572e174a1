"""`only` and `exclude`: which items may be offered, to all and to each user."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recsys_emb import ids
from recsys_emb.core.encoder import RESERVED, IdEncoder
from recsys_emb.core.ops.bags import Bags
from recsys_emb.errors import SettingError
from recsys_emb.io.id_lists import read_ids_or_pairs
from recsys_emb.io.sources import Source, is_table
from recsys_emb.recommend.dataset import Dataset
from recsys_emb.recommend.lookup import IdLookup, check_is_selection, find_excluded, find_items, find_rows
from recsys_emb.recommend.model import Model

Filter: TypeAlias = ids.Ids | Source | None  # a `str` is an ID here, never a path


@dataclass(frozen=True)
class Filters:
    """The bags are by user of the request, where a table of pairs gave each their own."""

    allowed: Tensor  # by item
    candidates: Bags | None = None
    banned: Bags | None = None

    @classmethod
    def read(cls, model: Model, only: Filter, exclude: Filter, users: IdLookup | None = None) -> Self:
        allowed, pairs = np.ones(len(model.items), bool), {}
        for argument, value in (("only", only), ("exclude", exclude)):
            if value is None:
                continue
            listed = read_listed(model.dataset, argument, value)
            if isinstance(listed, pd.DataFrame):
                pairs[argument] = _bags_by_user(model, argument, listed, users)
                continue
            is_listed = np.zeros(len(allowed), bool)
            find = find_excluded if argument == "exclude" else find_items
            is_listed[find(listed, model.dataset.tables["item"], argument)] = True
            allowed &= is_listed if argument == "only" else ~is_listed
        allowed[:RESERVED] = False
        return cls(torch.from_numpy(allowed).to(model.device), pairs.get("only"), pairs.get("exclude"))

    @classmethod
    def from_masks(cls, masks: Sequence[Tensor]) -> Self:
        """Filters under which each history may have just what its own mask of items allows."""
        by_history = torch.stack(list(masks))
        allowed = by_history.any(0)
        owners, items = (allowed & ~by_history).nonzero(as_tuple=True)
        return cls(allowed, banned=Bags.from_pairs(owners, items, len(masks)))

    def span(self, start: int, stop: int) -> Self:
        """For these users of the request."""
        bags = {name: bags.span(start, stop) for name, bags in vars(self).items() if isinstance(bags, Bags)}
        return replace(self, **bags) if bags else self  # type: ignore[arg-type]


def read_listed(dataset: Dataset, argument: str, value: Any) -> Any:
    """Item IDs, or a DataFrame of pairs."""
    if is_table(value):
        # Two columns that could be either are pairs in `exclude`. In `only` that is an error.
        return read_ids_or_pairs(value, "item", dataset.summary.columns, dataset.known_ids, argument == "exclude")
    check_is_selection(value, "item", dataset, argument)
    return value


def _bags_by_user(model: Model, argument: str, pairs: pd.DataFrame, users: IdLookup | None) -> Bags:
    if users is None:
        raise SettingError(f"No user is being asked about, so {argument} must be a list of items, not of pairs.")
    # By the IDs asked rather than the model's, so that an unknown user's pairs hold too.
    owners = torch.from_numpy(find_rows(pairs["user_id"], IdEncoder.from_categories(users.labels)) - RESERVED)
    items = torch.from_numpy(find_rows(pairs["item_id"], model.items))
    return Bags.from_pairs(owners[owners >= 0], items[owners >= 0], len(users.rows)).to(model.device)
