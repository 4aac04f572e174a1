from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

TOPICS = ["coffee", "garden", "camping", "baking", "music", "travel"]


@pytest.fixture(scope="session")
def shop():
    """360 users and 180 items in 6 topics, ID % 6. Users from 300 and items from 150 are cold.

    Histories are so short that an item's topic says more than its few buyers do.
    """
    random = np.random.default_rng(0)
    rows = [(user, 6 * item + user % 6) for user in range(300) for item in random.permutation(25)[:4]]
    rows += [(user, random.integers(150)) for user in range(300)]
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
