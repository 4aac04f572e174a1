"""The most popular items on a plane, in regions that a legend can name."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans

from recsys_emb.apps.items import item_directions, labelled_items
from recsys_emb.apps.projection import MOST_POINTS, on_a_plane
from recsys_emb.recommend.recommender import Recommender

WIDTH, HEIGHT, MARGIN = 800, 600, 20
MOST_REGIONS, ITEMS_PER_REGION = 8, 10


class ItemMap(NamedTuple):
    points: pd.DataFrame  # most popular first: `label`, `users`, `x`, `y`, `radius` and `region`
    total: int
    box: str = f"0 0 {WIDTH} {HEIGHT}"


def item_map(model: Recommender) -> ItemMap:
    items = labelled_items(model)
    shown = items.iloc[:MOST_POINTS]
    plane = on_a_plane(item_directions(model).loc[shown.index].to_numpy())
    shares = 0.5 + (plane - (plane.min(0) + plane.max(0)) / 2) / np.ptp(plane, axis=0).clip(min=1e-6)
    x, y = (MARGIN + shares * (WIDTH - 2 * MARGIN, HEIGHT - 2 * MARGIN)).round().astype(int).T
    count = min(MOST_REGIONS, 1 + len(set(zip(x, y, strict=True))) // (ITEMS_PER_REGION + 1))
    regions = KMeans(count, random_state=0).fit_predict(np.c_[x, y])
    radii = (1 + 1.5 * (shown["users"] / max(1, shown["users"].max())) ** 0.5) * min(6, 17 / len(shown) ** 0.25)
    return ItemMap(shown.assign(x=x, y=y, radius=radii.round(1), region=pd.factorize(regions)[0]), len(items))
