import numpy as np
import pandas as pd
import pytest

from recsys_emb import DataError, Recommender, SettingError, evaluate
from recsys_emb.recommend.scorers.two_tower import TwoTower

FIXED = {
    "two-tower": {"epochs": 3, "learning_rate": 0.1, "loss": "softmax"},
    "sequence": {"epochs": 3, "learning_rate": 0.1, "loss": "softmax"},
    "als": {"epochs": 3, "penalty": 1.0, "confidence": 5.0},
}


@pytest.fixture(scope="module")
def vectors():
    """They tell the clubs apart. Items 0 and 1 have none, 40 and 41 are not in the data, and the IDs are text."""
    items = np.random.default_rng(0).permutation(np.arange(2, 42))
    values = np.eye(6)[items // 10] + np.random.default_rng(1).normal(0, 0.1, (40, 6))
    return pd.DataFrame(values, items.astype(str))


def cosines(model, vectors):
    ours = model.item_vectors().drop([0, 1])
    given = vectors.loc[ours.index.astype(str)].to_numpy()
    return (ours * given).sum(axis=1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(given, axis=1)


@pytest.mark.parametrize("method", ["auto", "two-tower", "sequence", "als"])
@pytest.mark.parametrize("users", [24, 120], ids=["fixed", "searched"])
def test_frozen_vectors_keep_their_directions_and_items_without_one_are_learned(
    clubs, vectors, method, users, tmp_path
):
    before, rows = vectors.copy(), clubs[clubs.user_id < users]
    Recommender(method, effort="quick").fit(rows, item_vectors=vectors, freeze=True).save(tmp_path / "model")
    model = Recommender.load(tmp_path / "model")
    assert cosines(model, vectors).min() > 0.9999 and vectors.equals(before)
    lists = model.recommend(k=1)
    assert (lists.item_id // 10 == lists.user_id % 4).mean() > 0.9
    assert "38 of 40 items" in str(model.summary())
    assert users < 120 or model.similar_items(0, k=1).similar_id[0] < 10


@pytest.mark.parametrize("method", FIXED)
def test_vectors_move_once_their_frozen_epochs_are_over(clubs, vectors, method, device):
    def moved(freeze):
        model = Recommender(method, device=device, **FIXED[method]).fit(clubs, item_vectors=vectors, freeze=freeze)
        return 1 - cosines(model, vectors).mean()

    assert moved(3) < 1e-6 < moved(2) < moved(False) < 0.5


def test_the_search_decides_whether_vectors_move_unless_it_is_told(clubs, vectors, monkeypatch):
    tried, learn = set(), TwoTower.learn

    def spy(histories, settings, *rest):
        tried.add(settings["freeze"])
        return learn(histories, settings, *rest)

    monkeypatch.setattr(TwoTower, "learn", spy)
    model = Recommender("two-tower", epochs=3, loss="softmax")
    model.fit(clubs, item_vectors=vectors, freeze=2)
    assert tried == {2}
    tried.clear()
    model.fit(clubs, item_vectors=vectors)
    assert tried == {False, 2, True}


def test_good_vectors_give_good_lists_where_the_rows_say_little(vectors):
    pairs = np.random.default_rng(0).permuted(np.arange(40).reshape(4, 10), axis=1).reshape(20, 2)
    rows = pd.DataFrame({"user_id": np.arange(20).repeat(2), "item_id": pairs.ravel()})

    def share_in_own_club(**options):
        lists = Recommender("two-tower").fit(rows, **options).recommend(k=4)
        return (lists.item_id // 10 == lists.user_id // 5).mean()

    assert share_in_own_club() < 0.5 < 0.8 < share_in_own_club(item_vectors=vectors)


def test_evaluate_passes_them_on(clubs, vectors):
    def ndcg(given):
        model = Recommender("als", **FIXED["als"])
        return evaluate(clubs, model=model, item_vectors=given, freeze=True).table.ndcg["model"]

    assert ndcg(vectors) > 1.5 * ndcg(vectors.set_axis(vectors.index[::-1]))


def test_what_cannot_work_is_refused(clubs, vectors):
    with pytest.raises(SettingError, match="no vectors to start"):
        Recommender("neighbours").fit(clubs, item_vectors=vectors)
    with pytest.raises(SettingError, match="6 wide"):
        Recommender(dim=8).fit(clubs, item_vectors=vectors)
    with pytest.raises(SettingError, match="nothing to freeze"):
        Recommender().fit(clubs, freeze=True)
    with pytest.raises(DataError, match="No key"):
        Recommender().fit(clubs, item_vectors=vectors.rename("x{}".format))
    with pytest.raises(DataError, match="all zeros"):
        Recommender().fit(clubs, item_vectors=vectors * 0)
