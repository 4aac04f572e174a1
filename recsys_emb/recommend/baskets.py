"""Baskets as histories: lists of items, or items with their ratings, that belong to no stored user."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import torch

from recsys_emb import ids
from recsys_emb.core.encoder import UNKNOWN
from recsys_emb.core.ops.bags import Bags, offsets_from_lengths
from recsys_emb.errors import DataError, SettingError
from recsys_emb.io.feedback import is_off_scale
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.lookup import as_id_column, find_items, holds_values_by_id
from recsys_emb.recommend.model import Model

Basket: TypeAlias = ids.Ids | Mapping[Any, float]
Baskets: TypeAlias = Iterable[Basket] | Mapping[Any, Basket]
_ARGUMENT = "items"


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


def basket_histories(model: Model, baskets: Sequence[Any]) -> Histories:
    """A history for each basket, on the model's device. Unknown items are left out."""
    lists, values = [], {}
    for position, basket in enumerate(baskets):
        if isinstance(basket, Mapping) or holds_values_by_id(basket, "item", model.dataset):
            lists.append(list(basket.keys()))
            values[position] = [value for _, value in basket.items()]
        else:
            lists.append(basket if isinstance(basket, list) else as_id_column(basket, _ARGUMENT).array)
    items = list(chain.from_iterable(lists))
    if items and isinstance(items[0], list):
        raise DataError(
            "A basket is a list of item IDs, and this holds lists. For many baskets, use recommend_for_each."
        )
    is_phrase = len(baskets) == 1 and isinstance(baskets[0], str)
    rows = find_items(baskets[0] if is_phrase else items, model.dataset.tables["item"], _ARGUMENT)
    offsets = offsets_from_lengths(torch.tensor(list(map(len, lists)), dtype=torch.int64))
    weights = torch.ones(len(rows))
    for position, given in values.items():
        start, stop = offsets[position : position + 2].tolist()
        weights[start:stop] = torch.from_numpy(_strengths(model, given, rows[start:stop] != UNKNOWN))
    known = Bags(offsets, torch.from_numpy(rows), weights).where(torch.from_numpy(rows != UNKNOWN))
    return Histories.from_baskets(known).to(model.device)


def _strengths(model: Model, given: list[Any], is_known: np.ndarray) -> np.ndarray:
    """The strengths of one basket's ratings or, if the model has amounts and no ratings, of its amounts."""
    events = model.dataset.events
    try:
        values = pd.array(given, "Float64").to_numpy(np.float64, na_value=np.nan)
    except (TypeError, ValueError):
        raise DataError(f"A basket that maps items to ratings needs numbers, not {given[:3]!r:.100}.") from None
    if np.isinf(values).any():
        raise DataError("A basket's ratings must be finite.")
    if model.rating_scale is not None:
        levels = model.rating_scale.levels
        if pd.api.types.infer_dtype(given) == "boolean":  # a like or a dislike, on any scale
            values = np.where(values == 0, min(0, levels[0]), max(levels[-1], model.rating_scale.liked))
        if (is_off := is_off_scale(values, levels, len(events))).any():
            raise DataError(
                f"The rating {values[is_off][0]:g} is off the model's scale, which runs from {levels[0]:g} to "
                f"{levels[-1]:g}. A basket maps each item to its rating."
            )
        # Scores are relative, so low ratings with no like beside them would give the list of a like.
        has_like = (is_known & ~(values < model.rating_scale.liked)).any()
        return model.rating_scale.strengths(values) * has_like
    if events.amounts is None:
        raise SettingError("The model was fitted without ratings, so it has no scale for these. Pass a list of items.")
    strengths = model.feedback.amount_strengths(values, events.typical_amounts) if model.feedback.use_amounts else 1.0
    return np.where(np.isnan(values), 1, strengths * (values > 0))
