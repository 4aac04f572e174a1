"""A home page of several rows, with no item twice."""

from functools import partial
from pathlib import Path

from recsys_emb import Recommender

DATA = Path(__file__).resolve().parents[1] / "data"
USER, LAST_VIEWED, WIDTH = 1, 131, 4

model = Recommender().fit(DATA / "ratings.csv", items=DATA / "items.csv").update(items=DATA / "stock.csv")
model.set_rules({"where": {"in_stock": True}})  # for every row

rows = {
    "For you": partial(model.recommend, USER, rules={"cap": {"shelf": 2}}),
    "Goes with what you viewed": partial(model.recommend_for, [LAST_VIEWED]),
    "Under 2,000 yen": partial(model.recommend, USER, rules={"where": {"price": {"max": 2000}}}),
    "Off the beaten track": partial(model.recommend, USER, novelty=0.8),
}
shown = []
for title, ask in rows.items():  # the first row has the first pick
    row = ask(k=WIDTH, exclude=shown, columns=["price"])
    shown += row.item_id.tolist()
    print(f"{title}: {', '.join(row.name + ' ¥' + row.price.astype(str))}")
assert len(set(shown)) == len(shown) == WIDTH * len(rows)
