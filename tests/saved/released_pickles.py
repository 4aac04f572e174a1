"""Tiny pickles of release 0.1.0, and the questions that they must go on answering.

It was run once, with that release (commit 270de1d) on PYTHONPATH, and wrote joblib_0.1.0/. Those files never change.
"""

import gzip
import json
import pickle
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from recsys_emb import CategoryEmbedder, CategoryEncoder, TableClassifier, TableRegressor, TextClassifier, WordVectors

FOLDER = Path(__file__).with_name("joblib_0.1.0")
TEAS = ["green tea", "black tea", "roasted tea", "抹茶", "milk tea", "barley water"]
TEXTS, LABELS = ["good tea", "very good pot", "良いお茶", "bad tea", "very bad pot", "悪いお茶"], [1, 1, 1, 0, 0, 0]
TABLE = pd.DataFrame({"tea": TEAS * 4, "size": [*"SML"] * 8, "price": np.arange(24.0)})
NEW_ROWS = pd.DataFrame({"tea": ["green tea", "greener tea", None], "size": [*"SXL"], "price": [1, 7.5, 99]})
NEW_TEXTS = ["良いお茶", "good but unheard", "fine tea", ""]


def models():
    words = WordVectors({"good": [1, 0], "fine": [1, 0.2], "bad": [-1, 0], "S": [0, 1], "M": [1, 1]})
    words.similar("good")  # which leaves a cache in it
    usual = {"dim": 2, "epochs": 2, "random_state": 0}
    embedder = CategoryEmbedder(vectors={"size": words}, **usual).set_output(transform="pandas")
    yield "embedder-pandas", embedder.fit(TABLE, TABLE.price)
    yield "embedder-without-y", CategoryEmbedder(**usual).fit(TABLE)
    yield "embedder-array", CategoryEmbedder(columns=[0, 1], **usual).fit(TABLE.to_numpy(), [0, 1] * 12)
    yield "classifier", rounded(TableClassifier(**usual).fit(TABLE, [*"abc"] * 8))
    yield "regressor", rounded(TableRegressor(**usual).fit(TABLE, TABLE.price**2))
    yield "pipeline", make_pipeline(CategoryEmbedder(**usual), LogisticRegression()).fit(TABLE, [0, 1] * 12)
    yield "unfitted", TableRegressor(vectors={"size": words}, epochs=1, random_state=np.random.RandomState(0))
    usual |= {"tokenizer": "words", "max_length": 8}
    for tower in ("bag", "mean", "lstm", "gru", "transformer"):
        yield f"text-{tower}", rounded(TextClassifier(tower, **usual | {"dim": 4}).fit(TEXTS, LABELS))
    yield "text-pretrained", TextClassifier(vectors=words, freeze=1, **usual).fit(TEXTS, [*"aaabbb"])
    split = TextClassifier("mean", **usual | {"tokenizer": str.split}).set_output(transform="pandas")
    yield "text-callable-tokenizer", split.fit(TEXTS, LABELS)
    yield "word-vectors", WordVectors.train(TEXTS, dim=2, epochs=2, tokenizer="words")
    yield "encoder", CategoryEncoder(2, by_frequency=True).fit([*TEAS, *TEAS[2:]])


def rounded(model):
    """The model with its large layers rounded, so that its file compresses well."""
    fitted = model._fitted
    for weight in (fitted.network if isinstance(model, TextClassifier) else fitted.module).parameters():
        if weight.numel() > 1000:
            weight.data.mul_(6).round_().div_(6)
    return model


def answers(model):
    """What the model gives and what it says of itself, as JSON holds them."""
    if isinstance(model, WordVectors):
        return {"similar": model.similar("good").score.tolist(), "words": list(model), "history": repr(model.history)}
    if isinstance(model, CategoryEncoder):
        return {"rows": model.transform(TEAS).tolist(), "options": [model.min_count, model.by_frequency]}
    found = {"parameters": sorted(model.get_params())} if type(model).__module__.startswith("recsys_emb") else {}
    if not hasattr(model, "epochs_") and not hasattr(model, "steps"):
        return found | {"dims_ of a fit": repr(clone(model).fit(TABLE, TABLE.price).dims_)}
    for name in ("classes_", "coverage_", "dims_", "dim_", "epochs_", "history_", "feature_names_in_", "tokenizer_"):
        if hasattr(model, name):
            found[name] = repr(getattr(model, name))
    for call in ("predict", "predict_proba", "transform"):
        if hasattr(model, call):
            result = getattr(model, call)(NEW_TEXTS if isinstance(model, TextClassifier) else NEW_ROWS)
            found |= {call: np.ravel(result).tolist(), f"type of {call}": type(result).__name__}
    return found


if __name__ == "__main__":
    FOLDER.mkdir()
    recorded = {}
    for name, model in models():
        recorded[name] = answers(model)
        joblib.dump(model, FOLDER / f"{name}.joblib", compress=("xz", 9))
        if name in ("embedder-pandas", "text-pretrained"):
            (FOLDER / f"{name}.pickle.gz").write_bytes(gzip.compress(pickle.dumps(model)))
    lines = [f"{json.dumps(name)}: {json.dumps(found, ensure_ascii=False)}" for name, found in recorded.items()]
    (FOLDER / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")
