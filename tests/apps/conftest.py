import shutil

import pandas as pd
import pytest
from odd_text import MARKUP, NAMES, ODD_IDS
from servers import serving

from recsys_emb import Recommender, evaluate


@pytest.fixture(scope="session")
def odd(clubs):
    """The clubs, in which the first users and items have odd IDs, and a name and a column are markup."""
    ids = dict(enumerate(ODD_IDS))
    data = clubs.map(lambda number: ids.get(number, f"n{number}")).rename(columns={"item_id": MARKUP})
    items = pd.DataFrame({"item_id": [ids.get(item, f"n{item}") for item in range(40)], "name": NAMES})
    return {"data": data, "items": items, "item": MARKUP}


@pytest.fixture(scope="session")
def unfitted():
    return lambda **options: Recommender("als", dim=4, penalty=9, confidence=9, epochs=4, device="cpu", **options)


@pytest.fixture(scope="session")
def model(odd, unfitted):
    return unfitted().fit(**odd)


@pytest.fixture(scope="session")
def evaluation(odd, unfitted):
    return evaluate(model=unfitted(), **odd)


@pytest.fixture(scope="session")
def model_file(model, tmp_path_factory):
    model.save(path := tmp_path_factory.mktemp("served") / "a.model")
    return path


@pytest.fixture(scope="module")
def server(model_file):
    with serving(model_file) as client:
        yield client


@pytest.fixture
def own_file(model_file, tmp_path):
    return shutil.copy(model_file, tmp_path / "own.model")
