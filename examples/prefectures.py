"""Vectors for prefectures and occupations, on made-up customers."""

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.pipeline import make_pipeline

from recsys_emb import CategoryEmbedder, TableRegressor

# What each adds to a month's heating bill, in yen. The models see only the names.
PREFECTURES = {"北海道": 9000, "青森県": 8500, "東京都": 4000, "大阪府": 3500, "鹿児島県": 1000, "沖縄県": 500}
JOBS = {"看護師": 0, "営業": 1000, "エンジニア": 4000, "農家": 2500}
RANKS = ["", "主任", "見習い", "上級"]

random = np.random.default_rng(0)
prefectures, jobs = pd.Series(random.choice(list(PREFECTURES), 2000)), pd.Series(random.choice(list(JOBS), 2000))
customers = pd.DataFrame(
    {"都道府県": prefectures, "職業": random.choice(RANKS, 2000) + jobs, "年齢": random.integers(20, 70, 2000)}
)
bills = prefectures.map(PREFECTURES) + jobs.map(JOBS) + 50 * customers["年齢"] + random.normal(0, 800, 2000)

embedder = CategoryEmbedder(random_state=0).set_output(transform="pandas")
pipeline = make_pipeline(embedder, HistGradientBoostingRegressor()).fit(customers[:1500], bills[:1500])
print(f"R² on new customers, with trees on the vectors: {pipeline.score(customers[1500:], bills[1500:]):.3f}")
direct = TableRegressor(random_state=0).fit(customers[:1500], bills[:1500])
print(f"And with TableRegressor: {direct.score(customers[1500:], bills[1500:]):.3f}", end="\n\n")


def nearest(vectors, vector):
    return ((vectors - vector) ** 2).sum(axis=1).idxmin()


places = embedder.column_vectors("都道府県")
print(places.round(2), end="\n\n")
for name, expected in {"北海道": "青森県", "沖縄県": "鹿児島県"}.items():
    found = nearest(places.drop(name), places.loc[name])
    print(f"Nearest to {name}: {found}")
    assert found == expected

titles = embedder.column_vectors("職業")
strangers = pd.DataFrame({"都道府県": ["東京都", None], "職業": ["訪問看護師", "ｼｽﾃﾑｴﾝｼﾞﾆｱ"], "年齢": [30, 45]})
for row, job in enumerate(["看護師", "エンジニア"]):
    found = nearest(titles, embedder.transform(strangers).loc[row, titles.columns])
    print(f"{strangers['職業'][row]} was never seen, and lands nearest to {found}")
    assert found.endswith(job)
