"""One list for a household, in which everyone has a say and nobody is offered what one of them has."""

from pathlib import Path

import pandas as pd

from recsys_emb import Recommender

DATA = Path(__file__).resolve().parents[1] / "data"
HOUSEHOLD = [1, 2, 3]

ratings = pd.read_csv(DATA / "ratings.csv")
model = Recommender().fit(ratings, items=DATA / "items.csv")
at_home = ratings.item_id[ratings.user_id.isin(HOUSEHOLD)]

# Scores compare within one user only, so the members' lists are joined by their ranks: reciprocal rank fusion.
lists = model.recommend(HOUSEHOLD, k=50, exclude=at_home)
points = (1 / (10 + lists["rank"])).groupby([lists.item_id, lists.name]).sum()
shared = points.nlargest(5).reset_index(name="points")

print(shared.join(lists.pivot(index="item_id", columns="user_id", values="rank").add_prefix("rank for "), on="item_id"))
assert len(shared) == 5 and not shared.item_id.isin(at_home).any()
