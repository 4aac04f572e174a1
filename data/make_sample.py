"""Makes the sample: an invented shop, whose customers each favour two of its six shelves."""

from pathlib import Path

import numpy as np
import pandas as pd

SHELVES = {
    "tea": "Sencha, Matcha, Hojicha, Genmaicha, Gyokuro, Oolong, Teapot, Tea whisk, Tea caddy, 湯のみ",
    "coffee": "Light roast, Dark roast, Decaf, Hand grinder, Dripper, Paper filters, Moka pot, Milk jug, "
    "Coffee scale, マグカップ",
    "baking": "Bread flour, Dried yeast, Loaf tin, Rolling pin, Vanilla pods, Cocoa, Piping bag, Cake stand, "
    "Dough scraper, 米粉",
    "camping": "Tent, Sleeping bag, Head torch, Camp stove, Folding chair, Water bottle, Tarp, Compass, "
    "Hammock, 飯ごう",
    "stationery": "Fountain pen, Blue ink, Notebook, Pencil set, Eraser, Washi tape, Sketchbook, Letter paper, "
    "Desk diary, 筆ペン",
    "garden": "Trowel, Watering can, Basil seeds, Tomato seeds, Clay pot, Secateurs, Compost, Garden gloves, "
    "Twine, 盆栽",
}
CUSTOMERS = 300


def make_sample():
    random = np.random.default_rng(0)
    rows = [(name, shelf) for shelf, names in SHELVES.items() for name in names.split(", ")]
    items = pd.DataFrame(rows, columns=["name", "shelf"])
    items.insert(0, "item_id", 101 + items.index)
    appeal = random.uniform(0.3, 1, len(items))
    ratings = []
    for user in range(1, CUSTOMERS + 1):
        favoured = items.shelf.isin(random.choice(list(SHELVES), 2, replace=False)).to_numpy()
        chances = appeal * np.where(favoured, 12, 1)
        for item in random.choice(len(items), random.integers(5, 14), replace=False, p=chances / chances.sum()):
            stars = np.clip(round(random.normal(4.3 if favoured[item] else 2.3, 0.7)), 1, 5)
            day = pd.Timestamp("2025-01-01") + pd.Timedelta(days=int(random.integers(365)))
            ratings.append((user, items.item_id[item], stars, day))
    ratings = pd.DataFrame(ratings, columns=["user_id", "item_id", "rating", "date"])
    return ratings.sort_values("date", kind="stable"), items


if __name__ == "__main__":
    for name, table in zip(("ratings.csv", "items.csv"), make_sample(), strict=True):
        table.to_csv(Path(__file__).with_name(name), index=False)
