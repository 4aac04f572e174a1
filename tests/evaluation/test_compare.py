import json

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from recsys_emb import DataError, Recommender, SettingError, compare, evaluate, ranking_metrics, write_report

END = pd.Timestamp("2024-04-09")


def als(**options):
    return Recommender("als", dim=4, penalty=5, confidence=5, epochs=4, device="cpu", **options)


def best_sellers(train, users, k):
    order, seen = train.item_id.value_counts().index, train.groupby("user_id").item_id.agg(set)
    return {user: [item for item in order if item not in seen[user]][:k] for user in users}


def as_table(lists):
    return pd.DataFrame(
        [(user, item) for user, items in lists.items() for item in items], columns=["user_id", "item_id"]
    )


@pytest.fixture(scope="module")
def log():
    """100 days, in the last five of which the users from 90 come for the first time."""
    random = np.random.default_rng(0)
    rows = [
        (user, 4 * random.integers(15) + user % 4, day) for user in range(90) for day in random.integers(100, size=12)
    ]
    rows += [(user, user % 60, user % 5) for user in range(90, 120)]
    frame = pd.DataFrame(rows, columns=["user_id", "item_id", "age"])
    return frame.assign(timestamp=END - pd.to_timedelta(frame.pop("age"), "D"))


@pytest.fixture(scope="module")
def result(log):
    return compare(log, {"ours": als(), "theirs": best_sellers}, holdout="10d", k=[10, 3])


def test_the_windows_follow_each_other_and_nothing_is_learned_from_the_future(result, log):
    for (train, test), days in zip(result.splits, (30, 20, 10), strict=True):
        start = END - pd.Timedelta(days=days - 1)
        assert len(train) == (log.timestamp < start).sum() and train.timestamp.max() < start
        assert test.timestamp.between(start, start + pd.Timedelta(days=9)).all()
        assert test.merge(train, on=["user_id", "item_id"]).empty and test.user_id.isin(train.user_id).all()
    assert result.windows.new_users.tolist() == [0, 0, 30]


def test_every_figure_can_be_had_again_from_the_splits(result):
    for number, (train, test) in enumerate(result.splits, 1):
        lists = {"ours": als().fit(train).recommend(), "theirs": as_table(best_sellers(train, test.user_id, 10))}
        for name, table in lists.items():
            expected = ranking_metrics(table, test)
            assert result.by_window.loc[number, name][list(expected)].to_dict() == pytest.approx(expected)
    ours = result.by_window.xs("ours", level="name")
    assert result.table.ndcg["ours"] == pytest.approx(np.average(ours.ndcg, weights=ours.users))
    assert result.table.index.tolist() == ["ours", "theirs", "popular", "recent"]


def test_one_window_is_what_evaluate_gives_at_each_k(log):
    found = compare(log, {"model": als()}, windows=1, holdout="10d", k=[10, 3])
    for k in (10, 3):
        assert_frame_equal(found.by_k.loc[k], evaluate(log, model=als(), holdout="10d", k=k).table, check_names=False)
    assert found.verdict.endswith("One window can mislead.")


def test_gains_are_paired_by_user(result, log):
    gain = result.gains.loc["ours", "theirs"]
    assert 0 < gain["low"] < gain["mean"] < gain["high"] and gain["windows_won"] == 3
    assert gain["relative"] == pytest.approx(result.table.ndcg["ours"] / result.table.ndcg["theirs"] - 1)
    assert f"ours ranks {gain['relative']:.0%} better than theirs, beyond the luck" in result.verdict
    twins = compare(log, {"a": best_sellers, "b": best_sellers})
    assert twins.gains.loc["a", "b"].eq(0).all() and "cannot tell them apart" in twins.verdict


def test_only_binds_the_test_the_baselines_and_functions_alike(log):
    only = list(range(40, 60))

    def within(train, users, k):
        return {
            user: [item for item in items if item in only][:k] for user, items in best_sellers(train, users, 99).items()
        }

    found = compare(log, {"ours": als(), "theirs": best_sellers, "within": within}, only=only, k=5)
    assert all(test.item_id.isin(only).all() for _, test in found.splits) and found.table.coverage.max() <= 20 / 60
    assert found.table.loc["theirs"].tolist() == found.table.loc["within"].tolist()


def test_what_is_unfair_to_a_function_is_said(log):
    def careless(train, users, k):
        return train[train.user_id.isin(users[1:])].groupby("user_id").head(1)

    found = compare(log, {"popular": careless}, windows=2)
    asked = found.windows.users.sum()
    assert f"no list for 2 of the {asked} users" in str(found) and f"{asked - 2} places to items that" in str(found)
    assert found.table.index.tolist()[:2] == ["popular", "popular (baseline)"]


@pytest.mark.parametrize("options", [{"time": False}, {"split": "latest"}, {"holdout": "2024-03-11"}], ids=str)
def test_windows_share_no_row(log, options):
    rows = log.drop_duplicates(["user_id", "item_id"])
    found = compare(rows, {"theirs": best_sellers}, **options)
    assert not pd.concat(test for _, test in found.splits).duplicated().any()
    assert found.windows.train_rows.is_monotonic_increasing and found.windows.users.min() > 20


def test_the_report_and_the_json_hold_it_all_and_names_stay_text(log, tmp_path):
    found = compare(log, {"<b>ours</b>": als(repeats=True)}, windows=2)
    write_report(found, tmp_path / "a.html")
    page = (tmp_path / "a.html").read_text()
    assert "<b>ours" not in page and "&lt;b&gt;ours" in page and "Window 2" in page and "buy-again" in page
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["verdict"] == found.verdict


@pytest.mark.parametrize(
    ("models", "options", "error", "message"),
    [
        ([best_sellers], {}, SettingError, "must be a dict"),
        ({"a": lambda train, k: {}}, {}, SettingError, r"function \(train, users, k\)"),
        ({"a": best_sellers}, {"only": "in_stock.csv"}, SettingError, "not as a file"),
        ({"a": "als"}, {}, SettingError, "It has 'a': 'als'"),
        ({"a": als(), "b": als(repeats=True)}, {}, SettingError, "differ in repeats"),
        ({"a": best_sellers}, {"holdout": 0.4}, SettingError, "leave no rows"),
        ({"a": best_sellers}, {"holdout": "50d"}, DataError, "cannot lie among the rows"),
        ({"a": best_sellers}, {"k": []}, SettingError, "k must be"),
        ({"a": best_sellers}, {"only": ["x"]}, DataError, "is in only"),
        ({"a": lambda *_: np.zeros((3, 10))}, {}, DataError, "'a' gave a ndarray"),
        ({"a": lambda *_: {"x": ["y"]}}, {}, DataError, "the data's own IDs"),
    ],
)
def test_a_mistake_is_named(log, models, options, error, message):
    with pytest.raises(error, match=message):
        compare(log, models, **options)


def test_evaluate_reports_novelty(log):
    plain, novel = (evaluate(log, model=als(), holdout="10d", k=3, novelty=level) for level in (0, 1))
    assert "the model's have novelty 1" in str(novel)
    train, counts = plain.tested.train, plain.model.catalogue().users
    listed = counts[plain.model.recommend(plain.tested.judged.user_id, 3).item_id]
    assert plain.table.novelty["model"] == pytest.approx(-np.log2(listed / train.user_id.nunique()).mean())
    assert novel.table.novelty["model"] > plain.table.novelty["model"] > plain.table.novelty["popular"]
    assert (
        plain.table.popular_share["popular"]
        > 0.8
        > plain.table.popular_share["model"]
        > novel.table.popular_share["model"]
    )
