"""From a ratings file to lists, filters, similar items and a saved model."""

import tempfile
from pathlib import Path

import pandas as pd

from recsys_emb import Recommender

DATA = Path(__file__).resolve().parents[1] / "data"

model = Recommender().fit(DATA / "ratings.csv", items=DATA / "items.csv")
print(model.summary(), end="\n\n")

print("Three items each for two customers, and for a stranger:")
print(model.recommend([1, 2, "new visitor"], k=3), end="\n\n")

items = pd.read_csv(DATA / "items.csv").set_index("name")
garden = items.item_id[items.shelf == "garden"]
print("From the garden shelf only:")
print(model.recommend(1, k=3, only=garden), end="\n\n")

print("For a basket of a tent and a head torch:")
basket = model.recommend_for(items.item_id[["Tent", "Head torch"]], k=3)
print(basket, end="\n\n")
assert (items.shelf[basket["name"]] == "camping").all()

print("Most like matcha:")
print(model.similar_items(items.item_id["Matcha"], k=3))

with tempfile.TemporaryDirectory() as folder:
    model.save(Path(folder, "shop.model"))
    assert Recommender.load(Path(folder, "shop.model")).recommend().equals(model.recommend())
