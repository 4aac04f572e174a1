"""Recommending items that nobody has bought yet, and predicting their stars."""

from pathlib import Path

import pandas as pd

from recsys_emb import RatingModel, Recommender

DATA = Path(__file__).resolve().parents[1] / "data"

arrivals = pd.DataFrame(
    {
        "item_id": [901, 902, 903],
        "name": ["Barley tea", "Tent pegs", "Seed tray"],
        "shelf": ["tea", "camping", "garden"],
    }
)
items = pd.concat([pd.read_csv(DATA / "items.csv"), arrivals])
shelves = items.set_index("item_id").shelf

model = Recommender().fit(DATA / "ratings.csv", items=items)
print(model.summary(), end="\n\n")

print("The best of the new arrivals for three customers:")
print(model.recommend([1, 2, 3], k=1, only=arrivals.item_id), end="\n\n")

print("Most like the tent pegs:")
similar = model.similar_items(902, k=3)
print(similar, end="\n\n")
assert (shelves[similar.similar_id] == "camping").all()

print("The stars that customer 1 would give them:")
stars = RatingModel().fit(DATA / "ratings.csv", items=items)
print(arrivals.assign(stars=stars.predict(arrivals.assign(user_id=1)).round(1)))
