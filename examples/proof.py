"""Is the model better than a list of best-sellers? And how good are lists made some other way? Writes report.html."""

from pathlib import Path

import pandas as pd

from recsys_emb import Recommender, evaluate, ranking_metrics, write_report

DATA = Path(__file__).resolve().parents[1] / "data"

result = evaluate(DATA / "ratings.csv", items=DATA / "items.csv", model=Recommender(effort="quick"), holdout="90d")
print(result, end="\n\n")
assert result.gain.low > 0
write_report(result, "report.html")

lists = pd.DataFrame({"user_id": [1, 1, 2, 2], "item_id": [101, 102, 101, 103], "rank": [1, 2, 1, 2]})
bought = pd.DataFrame({"user_id": [1, 2], "item_id": [102, 104]})
print(ranking_metrics(lists, bought, k=2))
