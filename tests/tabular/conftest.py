import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def people():
    """A table with a column of each kind, and a target that the job and the age decide."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "職業": random.choice(["看護師", "営業", "学生", None], 120),
            "age": random.integers(20, 60, 120),
            "member": random.random(120) < 0.5,
            "tags": random.choice(["a|b", "b", "c|a|b", ""], 120),
            "height": np.where(random.random(120) < 0.1, np.nan, random.normal(165, 8, 120)),
        }
    )
    return table, ((table["職業"] == "看護師") | (table.age > 50)).astype(int)
