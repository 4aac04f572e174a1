"""What the benchmarks share: the frozen splits of the reference data."""

import copy
import os
import runpy
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pandas as pd

FOLDER = Path(os.environ.get("RECSYS_EMB_REFERENCE", Path(__file__).resolve().parents[2] / "shared"))
splits = SimpleNamespace(**runpy.run_path(str(FOLDER / "splits.py")))
SAMPLE = Path(__file__).resolve().parents[1] / "data"
SEEDS = (0, 1, 2)


def films(name):
    """The titles and genres of movielens or tweets."""
    columns = ["item_id", "title", "genres"]
    if name == "movielens":
        return pd.read_csv(splits.DATA / "movielens-small/movies.csv", names=columns, header=0)
    return pd.read_csv(splits.DATA / "movietweetings/movies.dat", sep="::", engine="python", names=columns)


def products():
    """The name and usual price of each of Online Retail's, by ID."""
    lines = pd.read_csv(splits.DATA / "online-retail/transactions.csv.gz").dropna(subset=["CustomerID"])
    by_item = lines.groupby(lines.StockCode.str.upper().rename("item_id"))
    return pd.DataFrame({"name": by_item.Description.first(), "price": by_item.UnitPrice.median()})


def without_ranker(recommender):
    """What `ranker=False` would have given, with no second fit."""
    plain, model = copy.copy(recommender), recommender._model
    plain._fitted = replace(model, blend=type(model.blend)(model.blend.components))
    return plain
