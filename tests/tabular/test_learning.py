"""What is learned, with default settings, from made-up tables whose truth is known."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import roc_auc_score

from recsys_emb import CategoryEmbedder, TableClassifier, TableRegressor
from recsys_emb.tabular import training


@pytest.fixture(scope="module")
def noisy():
    """A useful column, and one of noise IDs that occur 2 to 10 times. The first 3,000 rows are for training."""
    random = np.random.default_rng(0)
    ids = np.repeat(np.arange(1000), random.integers(2, 11, 1000))[:3000]
    table = pd.DataFrame({"shop": random.integers(0, 30, 9000), "noise": [*ids, *random.choice(ids, 6000)]})
    y = random.normal(size=30)[table.shop] + random.logistic(size=9000) > 0
    return table.astype(str), y


def auc(model, table, y):
    return roc_auc_score(y, model.predict_proba(table)[:, 1])


def test_noise_ids_do_not_leak_the_target(noisy):
    table, y = noisy
    scores = []
    for columns in (["shop"], ["shop", "noise"]):
        embedder = CategoryEmbedder(random_state=0)
        seen, new = embedder.fit_transform(table[columns][:3000], y[:3000]), embedder.transform(table[columns][3000:])
        models = LogisticRegression(), HistGradientBoostingClassifier(early_stopping=True, random_state=0)
        scores.append([auc(model.fit(seen, y[:3000]), new, y[3000:]) for model in models])
    assert min(scores[0]) > 0.68 and (np.subtract(*scores) < [0.01, 0.025]).all()  # trees overfit any noise a little


def test_noise_ids_do_not_mislead_the_classifier(noisy):
    table, y = noisy
    models = [
        TableClassifier(random_state=0).fit(table[columns][:3000], y[:3000]) for columns in (["shop"], list(table))
    ]
    clean, with_noise = (auc(model, table[3000:], y[3000:]) for model in models)
    assert clean > 0.68 and with_noise > clean - 0.01
    assert models[1].epochs_ < 10


def test_fit_transform_and_transform_lie_in_one_space():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"a": random.integers(0, 12, 2000), "b": random.integers(0, 12, 2000)})
    y = (table.a % 3 + table.b % 2 * 3).astype(str)
    embedder = CategoryEmbedder(columns=["a", "b"], random_state=0)
    held_out = embedder.fit_transform(table, y)
    final = np.hstack([embedder.column_vectors(name).loc[table[name]] for name in table])
    assert 0 < ((held_out - final) ** 2).mean() < 0.05 * final.var(0).mean()


def test_missing_and_unseen_values_get_trained_rows():
    """Rare values go with a high target and missing ones with a low, and an unseen value is taken for rare."""
    cells = ["A1", "A2"] * 300 + [None] * 100 + [f"B{code}" for code in range(200)]
    y = np.repeat([0.0, -2.0, 2.0], [600, 100, 200]) + np.random.default_rng(0).normal(0, 0.3, 900)
    embedder = CategoryEmbedder(random_state=0)
    line = LinearRegression().fit(embedder.fit_transform(pd.DataFrame({"a": cells}), y), y)
    new = pd.DataFrame({"a": ["A1", None, "C1"]})
    assert line.predict(embedder.transform(new)) == pytest.approx([0, -2, 2], abs=0.25)
    assert TableRegressor(random_state=0).fit(pd.DataFrame({"a": cells}), y).predict(new) == pytest.approx(
        [0, -2, 2], abs=0.25
    )


@pytest.mark.parametrize(
    ("ranks", "jobs", "new"),
    [
        (
            ["senior ", "junior ", "chief ", ""],
            ["nurse", "engineer", "accountant", "driver"],
            ["Staff Nurses", "lead enginer"],
        ),
        (["主任", "見習い", "上級", ""], ["看護師", "エンジニア", "会計士", "運転手"], ["訪問看護師", "ｼｽﾃﾑｴﾝｼﾞﾆｱ"]),
    ],
)
@pytest.mark.parametrize("with_y", [True, False])
def test_an_unseen_spelling_lands_near_its_neighbours(ranks, jobs, new, with_y):
    table = pd.DataFrame(
        [(rank + job, str(jobs.index(job))) for rank, job in product(ranks, jobs)] * 16, columns=["title", "site"]
    )
    table, y = (table[["title"]], table.site) if with_y else (table, None)
    embedder = CategoryEmbedder(random_state=0).set_output(transform="pandas").fit(table, y)
    known = embedder.column_vectors("title")
    found = embedder.transform(pd.DataFrame({"title": new, "site": None}))[known.columns]
    for job, vector in zip(jobs, found.to_numpy(), strict=False):
        assert np.linalg.norm(known - vector, axis=1).argmin() in np.flatnonzero(known.index.str.endswith(job))


@pytest.mark.parametrize("company", ["category", "number", "bag"])
def test_without_y_values_that_keep_the_same_company_come_together(company):
    random = np.random.default_rng(0)
    towns = random.integers(0, 24, 768)
    table = {
        "category": {"town": towns.astype(str), "shop": (towns % 3 * 5 + random.integers(0, 5, 768)).astype(str)},
        "number": {"town": towns.astype(str), "warmth": towns % 3 + random.normal(0, 0.3, 768)},
        "bag": {
            "town": [
                [town, town % 3 + 3 * other] for town, other in zip(towns, random.integers(0, 8, 768), strict=True)
            ]
        },
    }[company]
    vectors = CategoryEmbedder(random_state=0).fit(pd.DataFrame(table)).column_vectors("town")
    distances = np.linalg.norm(vectors.to_numpy()[:, None] - vectors.to_numpy(), axis=2) + 1e9 * np.eye(24)
    regions = vectors.index.astype(int) % 3
    assert (regions[distances.argmin(1)] == regions).all()


def test_the_classifier_learns_what_only_a_pair_of_columns_tells():
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.integers(0, 10, (2000, 2)), columns=["a", "b"])
    y = np.array(["赤", "青", "緑"])[(table.a + table.b) % 3]
    model = TableClassifier(columns=["a", "b"], random_state=0).fit(table[:1500], y[:1500])
    assert model.score(table[1500:], y[1500:]) > 0.98 and set(model.classes_) == set(y)


def test_the_regressor_learns_a_slope_for_each_category_and_a_curve_at_any_scale():
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {"kind": random.choice(["a", "b"], 2000), "x": random.normal(size=2000), "z": random.normal(size=2000)}
    )
    y = 1e6 * (5 + np.where(table.kind == "a", 1, -1) * table.x + np.sin(3 * table.z))
    table["z"] = np.exp(5 * table.z)
    assert TableRegressor(random_state=0).fit(table[:1500], y[:1500]).score(table[1500:], y[1500:]) > 0.95


def test_a_predictor_says_which_columns_it_leaves_out(people):
    with pytest.warns(UserWarning, match="Not used.*'tags'"):
        TableClassifier(columns=["職業"], epochs=1).fit(*people)


def test_without_y_the_vectors_hold_a_value_s_rarity_and_its_spelling():
    random = np.random.default_rng(0)
    colours, things = ["crimson", "emerald", "silver", "purple"], ["teapot", "lantern", "cushion", "notebook", "basket"]
    names = [f"{colour} {thing}" for colour, thing in product(colours, things)]
    table = pd.DataFrame({"name": np.repeat(names, random.permutation(20) + 1)})
    table["shop"] = random.choice(["a", "b"], len(table))  # company that says nothing
    vectors = CategoryEmbedder(epochs=5, random_state=0).fit(table).column_vectors("name")
    assert vectors.iloc[:, -1].corr(table.name.value_counts(), "spearman") == pytest.approx(-1)
    distances = np.linalg.norm(vectors.to_numpy()[:, None] - vectors.to_numpy(), axis=2) + 1e9 * np.eye(20)
    for name, nearest in zip(vectors.index, vectors.index[distances.argmin(1)], strict=True):
        assert set(name.split()) & set(nearest.split())


def test_importances_follow_the_columns_that_decide():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"noise": random.integers(0, 50, 1000).astype(str), "shop": random.choice([*"abc"], 1000)})
    table["size"] = random.normal(size=1000)
    y = 2.0 * (table.shop == "a") + 0.5 * table["size"]
    for estimator in (TableRegressor, CategoryEmbedder):
        shares = estimator(epochs=5, random_state=0).fit(table, y).feature_importances_
        assert shares.tolist() == pytest.approx([0, 0.78, 0.22], abs=0.06)
    assert not hasattr(CategoryEmbedder(epochs=1).fit(table), "feature_importances_")


def test_a_long_table_stops_at_the_first_epoch_that_gains_little(noisy, monkeypatch):
    table, y = noisy
    monkeypatch.setattr(training, "GATE_BATCH_SIZE", 25)
    usual = TableClassifier(random_state=0).fit(table[:3000], y[:3000])
    monkeypatch.setattr(training, "LONG_TABLE", 3000)
    long = TableClassifier(random_state=0).fit(table[:3000], y[:3000])
    assert len(long.history_) < len(usual.history_) and auc(long, table[3000:], y[3000:]) > 0.68
