import copy
from functools import cache
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from recsys_emb import Recommender
from recsys_emb.recommend.scorers import context
from recsys_emb.recommend.search import learning_to_rank, ranker_training

TOPICS = ["coffee", "garden", "camping", "baking", "music", "travel"]


@pytest.fixture(scope="module", autouse=True)
def short_searches():
    """Tiny data is allowed seconds of refits and of learning to rank, which only their own tests have a use for."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(context, "FEW_PAIRS", 3000)
        patch.setattr(learning_to_rank, "STEPS", 12)
        patch.setattr(ranker_training, "STEPS", 30)
        yield


def small_model(method):
    """`sequence` is given its epochs: a search would stop after the first, which can already tell these groups."""
    return Recommender(method, dim=16, device="cpu", **({"epochs": 4} if method == "sequence" else {}))


@pytest.fixture(scope="session")
def timed_clubs(clubs):
    """Each user has a row on each of the first seven days of 2024."""
    return clubs.assign(timestamp=pd.Timestamp("2024-01-01") + pd.to_timedelta(clubs.index % 7, "D"))


@pytest.fixture(scope="session")
def fitted(timed_clubs):
    """Gives a method's model of those clubs, which the test may change."""
    fit = cache(lambda method: small_model(method).fit(timed_clubs))
    return lambda method: copy.copy(fit(method))


@pytest.fixture(scope="session")
def described(shop):
    """Likewise for the shop, with both its tables, less the cold rows from item 170 and user 350."""
    tables = {"items": shop.items[:170], "users": shop.users[:350]}
    fit = cache(lambda method: small_model(method).fit(shop.data, **tables))
    return lambda method: copy.copy(fit(method))


@pytest.fixture
def saved(tmp_path):
    """Gives the bytes of a model's file."""

    def saved(model):
        model.save(tmp_path / "saved.model")
        return (tmp_path / "saved.model").read_bytes()

    return saved


@pytest.fixture
def reloaded(tmp_path):
    def reloaded(model):
        model.save(tmp_path / "reloaded.model")
        return Recommender.load(tmp_path / "reloaded.model", device="cpu")

    return reloaded


@pytest.fixture(scope="session")
def shop():
    """360 users and 180 items in 6 topics, ID % 6. Users from 300 and items from 150 are cold.

    Histories are so short that an item's topic says more than its few buyers do.
    """
    random = np.random.default_rng(0)
    rows = [(user, 6 * item + user % 6) for user in range(300) for item in random.permutation(25)[:4]]
    rows = [(user, random.integers(150)) for user in range(300)] + rows  # each user's first row is of any topic
    return SimpleNamespace(
        data=pd.DataFrame(rows, columns=["user_id", "item_id"]),
        items=pd.DataFrame({"item_id": range(180), "topic": TOPICS * 30}),
        users=pd.DataFrame({"user_id": range(360), "hobby": TOPICS * 60}),
        new_items=list(range(150, 180)),
        new_users=list(range(300, 360)),
    )


@pytest.fixture(scope="session")
def noise():
    """Gives these IDs a column of every kind, none of which says anything."""

    def noise(ids, seed=0):
        random, count = np.random.default_rng(seed), len(ids)
        columns = {
            "id": ids,
            "few": random.choice(list("abcde"), count),
            "many": random.integers(count // 3, size=count),
            "list": ["|".join(random.choice(list("abcdefghij"), 3)) for _ in ids],
            "number": random.normal(size=count),
            "text": [" ".join(random.choice(["red", "blue", "large", "small", "box", "set"], 4)) for _ in ids],
            "vector": list(random.normal(size=(count, 12))),
        }
        return pd.DataFrame(columns)

    return noise
