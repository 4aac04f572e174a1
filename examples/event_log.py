"""A web shop's log of views, carts and purchases: lists for customers, for a visit in progress, and for a search."""

from pathlib import Path

import pandas as pd

from recsys_emb import Recommender, evaluate

DATA = Path(__file__).resolve().parents[1] / "data"
SENCHA, MATCHA, DECAF, TENT, HEAD_TORCH = 101, 102, 113, 131, 133
shelves = pd.read_csv(DATA / "items.csv", index_col="item_id").shelf
names = pd.read_csv(DATA / "items.csv", usecols=["item_id", "name"])

# The types and sessions are found. Purchases are the goal, and visitors who never log in still teach.
model = Recommender(effort="quick").fit(DATA / "events.csv", items=names)
print(model.summary(), end="\n\n")

print("A visitor has looked at two teas, and put the second in the cart:")
visit = model.recommend_for([SENCHA, MATCHA, MATCHA], k=5, events=["view", "view", "add_to_cart"], explain=True)
print(visit.to_string(index=False), end="\n\n")
assert MATCHA in visit.item_id.to_numpy()  # it is not bought yet
assert (shelves[visit.item_id] == "tea").sum() >= 4

print("Customer 1 is looking at camping gear right now:")
print(model.recommend_for([TENT, HEAD_TORCH], k=5, user=1, events="view").to_string(index=False), end="\n\n")

print("Their search found these, of which the model does not know the first:")
ranked = model.rank([999, DECAF, HEAD_TORCH], user=1, basket=[TENT], events="view")
print(ranked.to_string(index=False), end="\n\n")
assert ranked.item_id.tolist() == [HEAD_TORCH, DECAF, 999]

print("How well does it foresee what a visit will buy?")
print(evaluate(DATA / "events.csv", model=Recommender(effort="quick"), split="sessions", k=5))
