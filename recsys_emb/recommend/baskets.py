"""Lists for anonymous baskets."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import torch

from recsys_emb import ids
from recsys_emb.core.encoder import UNKNOWN
from recsys_emb.core.ops.bags import Bags, offsets_from_lengths
from recsys_emb.errors import DataError
from recsys_emb.recommend import answers
from recsys_emb.recommend.filters import filters
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.model import Model


def for_baskets(
    model: Model, baskets: Sequence[Any], wanted: answers.Wanted, only: Any, exclude: Any
) -> tuple[np.ndarray, dict[str, object]]:
    """Which basket each result row is for, and the result's columns."""
    listed = [each if isinstance(each, list) else ids.as_column(each).array for each in baskets]
    items = list(chain.from_iterable(listed))
    if items and isinstance(items[0], list):
        raise DataError(
            "A basket is a list of item IDs, and this holds lists. For many baskets, use recommend_for_each."
        )
    rows = torch.from_numpy(model.items.transform(items))
    steps = Bags(
        offsets_from_lengths(torch.tensor(list(map(len, listed)), dtype=torch.int64)), rows, torch.ones(len(rows))
    )
    histories = Histories.of_baskets(steps.where(rows != UNKNOWN)).to(model.device)
    return answers.recommendations(model, histories, wanted, filters(model, only, exclude)[0], histories)


def labelled(baskets: Any) -> tuple[pd.Index, list[Any]]:
    """Their keys or else their positions, and the baskets."""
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
