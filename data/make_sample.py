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
CUSTOMERS, VISITS = 300, 1200
PREFECTURES = {
    "北海道": 0.7,
    "東京都": 0.1,
    "京都府": 0.2,
    "大阪府": 0.1,
    "福岡県": 0.4,
    "沖縄県": 0.8,
}  # shares who leave


def make_sample():
    random = np.random.default_rng(0)
    rows = [(name, shelf) for shelf, names in SHELVES.items() for name in names.split(", ")]
    items = pd.DataFrame(rows, columns=["name", "shelf"])
    items.insert(0, "item_id", 101 + items.index)
    appeal = random.uniform(0.3, 1, len(items))
    ratings, favourites = [], []
    for user in range(1, CUSTOMERS + 1):
        shelves = random.choice(list(SHELVES), 2, replace=False)
        favoured = items.shelf.isin(shelves).to_numpy()
        favourites.append(shelves[0])
        chances = appeal * np.where(favoured, 12, 1)
        for item in random.choice(len(items), random.integers(5, 14), replace=False, p=chances / chances.sum()):
            stars = np.clip(round(random.normal(4.3 if favoured[item] else 2.3, 0.7)), 1, 5)
            day = pd.Timestamp("2025-01-01") + pd.Timedelta(days=int(random.integers(365)))
            ratings.append((user, items.item_id[item], stars, day))
    ratings = pd.DataFrame(ratings, columns=["user_id", "item_id", "rating", "date"])
    ratings = ratings.sort_values("date", kind="stable")
    invoices = make_invoices(ratings, items, random)
    customers = make_customers(favourites, random)
    tables = {"ratings.csv": ratings, "items.csv": items, **invoices, "customers.csv": customers}
    tables["events.csv"] = make_events(items, favourites, random)
    return tables | {"stock.csv": make_stock(items, invoices["in_stock.csv"], random)}


def make_stock(items, in_stock, random):
    """Today's export from the warehouse. The margin is relative to that of a usual item."""
    return items[["item_id"]].assign(
        price=100 * random.integers(3, 60, len(items)),
        in_stock=items.item_id.isin(in_stock.StockCode),
        margin=random.uniform(0.7, 1.4, len(items)).round(2),
    )


def make_customers(favourites, random):
    """Each has named one of their two shelves. The last has only just signed up."""
    count = CUSTOMERS + 1
    customers = pd.DataFrame(
        {
            "user_id": range(1, count + 1),
            "prefecture": random.choice(list(PREFECTURES), count),
            "favourite": [*favourites, "tea"],
            "age": random.integers(20, 70, count),
        }
    )
    return customers.assign(churned=(random.random(count) < customers.prefecture.map(PREFECTURES)).astype(int))


def make_invoices(ratings, items, random):
    """What was liked in the last half year, as a till saves it: with returns, and walk-ins who have no ID."""
    sold = ratings[(ratings.rating >= 4) & (ratings.date >= "2025-07-01")]
    lines = pd.DataFrame(
        {
            "InvoiceNo": 5000 + sold.groupby(["date", "user_id"]).ngroup(),
            "StockCode": sold.item_id,
            "Quantity": random.choice([1, 2, 6, 48, -1], len(sold), p=[0.6, 0.25, 0.1, 0.02, 0.03]),
            "InvoiceDate": sold.date,
            "CustomerID": sold.user_id.astype("Int64").mask(random.random(len(sold)) < 0.05),
        }
    )
    buyers = [*sold.user_id[sold.item_id.between(101, 110)].unique()[:7], 301]
    today = pd.DataFrame({"InvoiceNo": range(9000, 9008), "StockCode": 901, "Quantity": 1})
    today = today.assign(InvoiceDate="2026-01-01", CustomerID=buyers)
    in_stock = pd.DataFrame({"StockCode": [*items.item_id[random.random(len(items)) < 0.8], 901]})
    return {
        "invoices.csv": lines.sort_values("InvoiceNo", kind="stable"),
        "invoices_today.csv": today,
        "in_stock.csv": in_stock,
    }


def make_events(items, favourites, random):
    """A quarter's visits to the web shop, each to one shelf. A cart is often bought on the customer's next visit."""
    rows, carts = [], {}
    minutes = np.sort(random.integers(90 * 24 * 60, size=VISITS))
    for number, minute in enumerate(minutes):
        user = int(random.integers(1, 151)) if random.random() < 0.8 else None
        shelf = favourites[user - 1] if user and random.random() < 0.8 else random.choice(list(SHELVES))
        steps = [(item, "purchase") for item in carts.pop(user, []) if random.random() < 0.7]
        for item in random.choice(items.item_id[items.shelf == shelf], random.integers(1, 5)):
            steps.append((item, "view"))
            fate = random.choice(["", "purchase", "remove_from_cart", "later"], p=[0.6, 0.15, 0.05, 0.2])
            if fate:
                steps.append((item, "add_to_cart"))
            if fate == "later" and user:
                carts.setdefault(user, []).append(item)
            elif fate in ("purchase", "remove_from_cart"):
                steps.append((item, fate))
        start = pd.Timestamp("2025-10-01") + pd.Timedelta(minutes=int(minute))
        for step, (item, event) in enumerate(steps):
            rows.append((start + pd.Timedelta(seconds=40 * step), event, item, user, f"V{number + 1}"))
    events = pd.DataFrame(rows, columns=["event_time", "event_type", "item_id", "user_id", "session_id"])
    return events.astype({"user_id": "Int64"}).sort_values("event_time", kind="stable")


if __name__ == "__main__":
    for name, table in make_sample().items():
        table.to_csv(Path(__file__).with_name(name), index=False)
