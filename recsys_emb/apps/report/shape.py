"""How large the data is, and how its rows are spread."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from recsys_emb.display import format_count, format_range
from recsys_emb.evaluation.baselines import PAIR
from recsys_emb.evaluation.result import Rows

STEPS = np.array([step * 10**power for power in range(10) for step in (1, 3)])  # where each bar starts
MOST_RATINGS = 11  # that get a bar each


class Shape(NamedTuple):
    lines: list[str]
    charts: dict[str, pd.Series]


def shape_of(rows: Rows) -> Shape:
    frame = pd.concat([rows.train, rows.test])
    users, items = (frame[column].value_counts() for column in PAIR)
    filled = (~frame.duplicated(PAIR)).sum() / len(users) / len(items)
    lines = [
        f"Users: {len(users):,}, with a median of {format_count(round(users.median()), 'row')} each",
        f"Items: {len(items):,}, with a median of {format_count(round(items.median()), 'row')} each",
        f"Density: {100 * filled:.3g}% of all pairs of a user and an item occur",
    ]
    charts = {"Users, by their number of rows": _by_size(users), "Items, by their number of rows": _by_size(items)}
    if "timestamp" in frame:
        first, last = frame["timestamp"].agg(["min", "max"]).to_numpy("datetime64[D]")
        lines.append(f"Period: {first} to {last}")
    if "rating" in frame:
        charts["Ratings"] = _by_rating(frame["rating"])
    return Shape(lines, charts)


def _by_size(counts: pd.Series) -> pd.Series:
    sizes = counts.groupby(np.searchsorted(STEPS, counts, "right")).size()
    return sizes.rename(lambda place: format_range(STEPS[place - 1], STEPS[place] - 1))


def _by_rating(ratings: pd.Series) -> pd.Series:
    if ratings.nunique() <= MOST_RATINGS:
        return ratings.value_counts().sort_index().rename("{:g}".format)
    groups = ratings.groupby(pd.cut(ratings.rank(method="dense"), MOST_RATINGS - 1, labels=False))
    return groups.size().set_axis(list(map("{:.3g} to {:.3g}".format, groups.min(), groups.max())))
