"""A list, with the stars that each user is likely to give its items."""

from pathlib import Path

from recsys_emb import RatingModel, Recommender

DATA = Path(__file__).resolve().parents[1] / "data"

# What someone will choose and how they will rate it are two questions, and each has its own model.
lists = Recommender().fit(DATA / "ratings.csv", items=DATA / "items.csv").recommend([1, 2], k=5)
lists["stars"] = RatingModel().fit(DATA / "ratings.csv").predict(lists[["user_id", "item_id"]])

print(lists[["user_id", "rank", "name", "stars"]].round(1).to_string(index=False))
assert lists.stars.between(1, 5).all() and lists.stars.mean() > 3.5
