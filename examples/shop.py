"""A shop's week: from invoice lines to an e-mail table, "also bought", a basket, and the nightly update."""

import tempfile
from pathlib import Path

import pandas as pd

from recsys_emb import Recommender

DATA = Path(__file__).resolve().parents[1] / "data"
IN_STOCK = DATA / "in_stock.csv"
MATCHA, TENT, HEAD_TORCH, BARLEY_TEA = 102, 131, 133, 901

# The columns are found. Returns are taken off their purchases, and lines with no customer still teach.
model = Recommender().fit(DATA / "invoices.csv", items=DATA / "items.csv")
print(model.summary(), end="\n\n")

print("The weekly e-mail:")
mail = model.recommend(k=3, only=IN_STOCK, diversity=0.2, explain=True)
print(mail[["user_id", "rank", "name", "because_names"]].head(6).to_string(index=False), end="\n\n")
assert mail.item_id.isin(pd.read_csv(IN_STOCK).StockCode).all()

print("Those who bought matcha also bought:")
print(model.similar_items(MATCHA, k=3, only=IN_STOCK), end="\n\n")

print("For a visitor with a tent and a head torch in the basket:")
print(model.recommend_for([TENT, HEAD_TORCH], k=3, only=IN_STOCK, explain=True).to_string(index=False), end="\n\n")

print("After tonight's update, which brings a new tea and a new customer:")
arrivals = pd.DataFrame({"item_id": [BARLEY_TEA], "name": ["Barley tea"], "shelf": ["tea"]})
model.update(DATA / "invoices_today.csv", items=arrivals)
welcome = model.recommend(301, k=3, only=IN_STOCK, explain=True)
print(welcome.to_string(index=False), end="\n\n")
assert welcome.because[0] == [BARLEY_TEA] and BARLEY_TEA in model.recommend(k=10).item_id.to_numpy()

print("Customer 301 asks to be forgotten:")
print(model.forget(301).recommend(301, k=1))

with tempfile.TemporaryDirectory() as folder:
    model.save(Path(folder, "shop.model"))  # all that tomorrow night needs
    model.export(Path(folder, "vectors"))
