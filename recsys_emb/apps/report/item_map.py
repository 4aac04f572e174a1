"""The report's map of the items: where each dot lies, its region, and the names that there is room to write."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans

from recsys_emb.apps.projection import MAP_POINTS, distinct_labels, project_2d, unit_item_vectors
from recsys_emb.display import shorten, text_width
from recsys_emb.recommend.recommender import Recommender

WIDTH, HEIGHT, MARGIN = 800, 600, 20  # of the map
MAX_REGIONS, ITEMS_PER_REGION = 8, 10  # regions are the map's coloured clusters
NAME_WIDTH, CAPTION_WIDTH = 120, 30  # in Latin letters: of a name in the legend, and of one that is written on the map
LETTER_WIDTH, LINE_HEIGHT = 6.6, 17  # of a caption, with room to spare
CAPTIONS_PER_REGION = 3
_SLOGANS = re.compile(r"^(\s*【[^】]*】)+\s*(?=\S)")  # such as 【送料無料】, which a shop puts before every name


class Caption(NamedTuple):
    text: str
    x: int  # of its middle
    y: int  # of its baseline
    width: float

    def overlaps(self, other: "Caption") -> bool:
        return abs(self.x - other.x) < (self.width + other.width) / 2 and abs(self.y - other.y) < LINE_HEIGHT


class ItemMap(NamedTuple):
    points: pd.DataFrame  # most popular first: `label`, `users`, `x`, `y`, `radius` and `region`
    captions: list[Caption]
    total: int  # the items in the model
    box: str = f"0 0 {WIDTH} {HEIGHT}"


def item_map(model: Recommender) -> ItemMap:
    items = model.catalogue()
    shown = items.iloc[:MAP_POINTS]
    plane = project_2d(unit_item_vectors(model).loc[shown.index].to_numpy())
    fractions = 0.5 + (plane - (plane.min(0) + plane.max(0)) / 2) / np.ptp(plane, axis=0).clip(min=1e-6)
    x, y = (MARGIN + fractions * (WIDTH - 2 * MARGIN, HEIGHT - 2 * MARGIN)).round().astype(int).T
    count = min(MAX_REGIONS, 1 + len(set(zip(x, y, strict=True))) // (ITEMS_PER_REGION + 1))
    regions = pd.factorize(KMeans(count, random_state=0).fit_predict(np.c_[x, y]))[0]
    radii = (1 + 1.5 * (shown["users"] / max(1, shown["users"].max())) ** 0.5) * min(6, 17 / len(shown) ** 0.25)
    points = shown.assign(label=distinct_labels(model, NAME_WIDTH), x=x, y=y, radius=radii.round(1), region=regions)
    return ItemMap(points, _captions(points), len(items))


def _captions(points: pd.DataFrame) -> list[Caption]:
    """Above the most popular dots of each region, wherever one covers no other caption."""
    captions: list[Caption] = []
    counts = np.zeros(MAX_REGIONS, int)
    for point in points.itertuples():
        if counts[point.region] == CAPTIONS_PER_REGION:
            continue
        text = shorten(_SLOGANS.sub("", point.label), CAPTION_WIDTH)
        width = LETTER_WIDTH * text_width(text)
        x, y = np.clip(point.x, width / 2, WIDTH - width / 2), max(LINE_HEIGHT, point.y - point.radius - 3)
        caption = Caption(text, round(x), round(y), width)
        if not any(caption.overlaps(other) or other.text == text for other in captions):
            captions.append(caption)
            counts[point.region] += 1
    return captions
