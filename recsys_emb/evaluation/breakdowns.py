"""Quality in groups: for short and long histories, and for rare and popular items."""

import numpy as np
import pandas as pd

from recsys_emb.display import format_range
from recsys_emb.evaluation.intervals import estimates

QUARTILES = (0.25, 0.5, 0.75)


def breakdown(scores: pd.DataFrame, ids: pd.Series, trained: pd.Series, most: float | None = None) -> pd.DataFrame:
    """The `estimates` of `scores`, and their `count`, by how often each row's one of `ids` is among the `trained`.

    There are up to four groups of about one size, and one more for IDs that training never saw.
    """
    rows = trained.value_counts().reindex(ids, fill_value=0).to_numpy()
    cuts = np.quantile(rows[rows > 0] if rows.any() else rows, QUARTILES, method="lower")
    places, groups = np.searchsorted([0, *cuts], rows), {}
    for chosen in (places == place for place in np.unique(places)):
        label = format_range(rows[chosen].min(), rows[chosen].max())
        groups[label] = estimates(scores[chosen], most).assign(count=chosen.sum())
    return pd.concat(groups, names=["rows", "name"])
