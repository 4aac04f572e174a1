"""A device that computes on the CPU but, as CUDA does, refuses to mix its tensors with the CPU's.

It finds a forgotten `device=` or `.cpu()` on a machine with no GPU. Registering a device cannot be undone, so
this file runs as a process of its own.
"""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from recsys_emb import CategoryEmbedder, RatingModel, Recommender, TableClassifier, TextClassifier, WordVectors
from recsys_emb.core import LSTMTower, trainer
from recsys_emb.recommend import effort, recommender
from recsys_emb.recommend.effort import EFFORTS
from recsys_emb.recommend.options import METHODS
from recsys_emb.recommend.parts import neighbours, sequence
from recsys_emb.recommend.ratings import rating_model, sampler
from recsys_emb.tabular import estimator, options, supervised
from recsys_emb.text import classifier, fitting, word_vectors

_setup_privateuseone_for_python_backend("simulated")
DEVICE = torch.device("simulated", 0)
SAMPLE = Path(__file__).resolve().parents[1] / "data"
TODAY = pd.DataFrame({"user_id": [1, 2, 400], "item_id": [170, 101, 102], "rating": 5, "date": "2026-01-01"})
aten = torch.ops.aten
INDEXING = (aten.index.Tensor, aten.index_put_.default, aten.index_put.default)


class OnDevice(torch.Tensor):
    def __new__(cls, inner):
        layout = {"strides": inner.stride(), "storage_offset": inner.storage_offset(), "dtype": inner.dtype}
        wrapper = cls._make_wrapper_subclass(cls, inner.shape, device=DEVICE, **layout)
        wrapper.inner = inner
        return wrapper

    def __tensor_flatten__(self):
        return ["inner"], None

    @staticmethod
    def __tensor_unflatten__(tensors, *_):
        return OnDevice(tensors["inner"])

    @classmethod
    def __torch_dispatch__(cls, function, types, arguments=(), keywords=None):
        return dispatch(function, arguments, keywords or {})

    def tolist(self):
        return self.cpu().tolist()


class Simulation(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        return dispatch(function, arguments, keywords or {})


def dispatch(function, arguments, keywords):
    tensors = [leaf for leaf in tree_leaves((arguments, keywords)) if isinstance(leaf, torch.Tensor)]
    if function in INDEXING and isinstance(arguments[0], OnDevice):  # the indices may be anywhere
        tensors = [arguments[0], *arguments[2:3]]
    places = {isinstance(tensor, OnDevice) for tensor in tensors if isinstance(tensor, OnDevice) or tensor.ndim}
    assert len(places) < 2 or function is aten.copy_.default, f"{function} mixes devices"
    target = keywords.get("device")
    lands_on_device = target.type == DEVICE.type if target else True in places
    inner_arguments, inner_keywords = tree_map_only(OnDevice, lambda tensor: tensor.inner, (arguments, keywords))
    if target and lands_on_device:
        inner_keywords["device"] = torch.device("cpu")
    result = function(*inner_arguments, **inner_keywords)
    if function._schema.name.endswith("_"):
        return arguments[0]
    return keywords.get("out", tree_map_only(torch.Tensor, OnDevice, result) if lands_on_device else result)


class Generator(torch.Generator):
    """Draws the CPU's numbers wherever it claims to be, so that both devices fit the same model."""

    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self._device = torch.device(device)

    @property
    def device(self):
        return self._device


def eigh(matrix, solve=torch.linalg.eigh):
    """With signs that do not hang on rounding, so that both devices start from the same patterns."""
    values, vectors = solve(matrix)
    return values, vectors * vectors.gather(0, vectors.abs().argmax(0, keepdim=True)).sign()


class Cell(torch.nn.Linear):
    """Stands in for `nn.LSTM`, which torch runs only on real devices."""

    def __init__(self, width, hidden, batch_first):
        super().__init__(width, hidden)

    def forward(self, vectors):
        return super().forward(vectors).cumsum(1).tanh(), None


def answers(method, device, folder):
    model = Recommender(method, dim=8, repeats=method == "auto", device=device)
    model.fit(SAMPLE / "ratings.csv").update(TODAY).forget(3)
    model.save(folder / "model")
    model = Recommender.load(folder / "model", device=device)
    lists = model.recommend([1, "new", 2], only=range(101, 150), exclude=pd.DataFrame({"user": [1], "item": [127]}))
    found = [lists.score, model.score(lists), model.recommend(repeats=True).score, model.recommend_for([101]).score]
    found.append(model.recommend([1, 2], k=3, diversity=0.3, explain=True).because.map(sum))
    if method != "popular":
        found.append(model.similar_items(101).score)
    if method not in ("popular", "neighbours"):
        found += [model.similar_users(1).score, model.user_vectors(), model.item_vectors()]
    return found


def with_features(device, folder):
    items = pd.concat([pd.read_csv(SAMPLE / "items.csv"), pd.DataFrame({"item_id": [200], "shelf": "tea"})])
    favourites = pd.read_csv(SAMPLE / "ratings.csv").merge(items).sort_values("rating").groupby("user_id").shelf.last()
    tables = {"items": items, "users": favourites.reindex(range(1, 303), fill_value="tea").reset_index()}
    Recommender(dim=8, effort="quick", device=device).fit(SAMPLE / "ratings.csv", **tables).save(folder / "model")
    model, pairs = Recommender.load(folder / "model", device=device), pd.DataFrame({"user": [1, 302], "item": 200})
    found = [model.recommend([1, 302]).score, model.score(pairs), model.recommend_for([200]).score]
    model.update(TODAY, items=items[-1:]).forget(3)
    found += [model.recommend([1, 302]).score, model.recommend_for([200, 131], k=3, explain=True).because.map(sum)]
    RatingModel(dim=2, device=device).fit(SAMPLE / "ratings.csv", **tables).save(folder / "model")
    return [*found, RatingModel.load(folder / "model", device=device).predict(pairs)]


def with_item_vectors(method, device):
    vectors = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 8)), range(101, 141))
    model = Recommender(method, effort="quick", device=device)
    return [model.fit(SAMPLE / "ratings.csv", item_vectors=vectors, freeze=1).update(TODAY).item_vectors()]


def with_sampled_rivals_and_repeats(device):
    plays = pd.DataFrame({"user": np.arange(900) // 10, "item": np.arange(900) // 3 * 2 + np.arange(900) % 3 % 2})
    model = Recommender("sequence", dim=4, epochs=1, learning_rate=0.02, loss="softmax", device=device)
    return [model.fit(plays.assign(time=1_700_000_000 + plays.index)).recommend_for([1, 2, 1]).score]


def with_renewed_rows(device):
    with mock.patch.object(neighbours, "FEWEST_ROWS", 5):
        model = Recommender("neighbours", penalty=100, device=device).fit(SAMPLE / "ratings.csv")
        return [model.update(TODAY).recommend().score]


TEXTS = [f"a {word} text" + " of some length" * (place % 3) for place, word in enumerate(["good", "bad"] * 25)]


def classified(tower, device, folder):
    vectors = WordVectors({"good": [1.0, 0, 2, 0], "text": [0, 1.0, 0, 0]})
    model = TextClassifier(tower, vectors=vectors, random_state=0, device=device).fit(TEXTS, [1, 0] * 25)
    model.save(folder / "model")
    model = TextClassifier.load(folder / "model", device=device)
    return [model.predict_proba(["good", ""]), model.transform(["bad news"])]


def words(method, device):
    vectors = WordVectors.train(TEXTS, method=method, dim=4, epochs=1, device=device)
    return [vectors.to_frame(), vectors.analogy("good", "bad", "text").score]


TABLE = pd.DataFrame({"text": TEXTS, "tags": ["a|b", None] * 25, "code": list("vwxyz") * 10, "number": range(50)})
TAGS = {"tags": {"a": [1.0, 0], "b": [0, 1.0]}}


def predicted(device, folder):
    TableClassifier(vectors=TAGS, random_state=0, device=device).fit(TABLE, [1, 0] * 25).save(folder / "model")
    return [TableClassifier.load(folder / "model", device=device).predict_proba(TABLE.assign(text="good news"))]


def embedded(y, epochs, device, folder):
    model = CategoryEmbedder(vectors=TAGS, epochs=epochs, random_state=0, device=device)
    vectors = model.fit_transform(TABLE, y)
    model.save(folder / "model")
    return [vectors, CategoryEmbedder.load(folder / "model", device=device).transform(TABLE.assign(text="good news"))]


if __name__ == "__main__":
    torch.Generator, torch.linalg.eigh = Generator, eigh
    EFFORTS["normal"] = replace(EFFORTS["normal"], rescorings=3, refits=2, size=0.5)  # the same code, less often
    fitting.MOST_EPOCHS = supervised.MOST_EPOCHS = 1
    sequence.MOST_EPOCHS, effort.FEW_PAIRS = 2, 3000
    sampler.FEWEST_SWEEPS = sampler.MOST_SWEEPS = 5
    LSTMTower.cell = Cell
    for module in (recommender, rating_model, trainer, classifier, word_vectors, estimator, options):
        module.resolve_device = lambda name: torch.device("cpu" if name == "auto" else name)
    with tempfile.TemporaryDirectory() as folder, Simulation():
        jobs = [partial(answers, method, folder=Path(folder)) for method in METHODS]
        jobs += [partial(with_item_vectors, method) for method in ("als", "two-tower")]
        jobs += [with_sampled_rivals_and_repeats]
        jobs += [with_renewed_rows]
        jobs += [partial(classified, tower, folder=Path(folder)) for tower in ("bag", "lstm", "transformer")]
        jobs += [partial(words, method) for method in ("skip-gram", "cbow")]
        jobs += [partial(job, folder=Path(folder)) for job in (predicted, with_features)]
        jobs += [partial(embedded, y, epochs, folder=Path(folder)) for y, epochs in ((range(50), 1), (None, 2))]
        for job in jobs:
            for found, expected in zip(job(DEVICE), job("cpu"), strict=True):
                np.testing.assert_allclose(found, expected, atol=1e-3, err_msg=str(job))
