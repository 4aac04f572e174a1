import json

import numpy as np
import pandas as pd
import pytest

from recsys_emb import Recommender, evaluate, ranking_metrics
from recsys_emb.evaluation.result import breakdown, mean_intervals


@pytest.fixture(scope="module")
def result(sample):
    return evaluate(sample / "ratings.csv", model=Recommender("neighbours", penalty=50), k=5)


def test_each_group_of_users_has_the_ndcg_of_its_own_lists(result):
    train, _, truth = result.tested
    lengths, groups = truth.user_id.map(train.user_id.value_counts()), result.by_history.xs("model", level="name")
    for label, group in groups.iterrows():
        mine = truth[lengths.between(int(label.split()[0]), int(label.split()[-1]))]
        expected = ranking_metrics(result.model.recommend(k=5), mine, k=5)
        assert (group["mean"], group["count"]) == (pytest.approx(expected["ndcg"]), expected["users"])
    assert len(groups) == 4 and groups["count"].sum() == result.table.users["model"]


def test_the_groups_of_items_add_up_to_all_hits_and_best_sellers_find_only_the_popular(result):
    hits = (result.by_popularity["mean"] * result.by_popularity["count"]).unstack()
    assert hits.sum().to_dict() == pytest.approx((result.table.precision * 5 * result.table.users).to_dict())
    popular = result.by_popularity.xs("popular", level="name")["mean"]
    assert popular.iloc[0] == 0 < popular.iloc[-1]


def test_the_intervals_lie_round_the_tables_figures(result):
    for (metric, name), (mean, low, high) in result.intervals.iterrows():
        assert low < result.table.loc[name, metric] == pytest.approx(mean) and mean < high


def test_equal_counts_stay_together_and_the_unseen_stand_apart():
    ids, trained = pd.Series(list("abcdez")), pd.Series(list("abcd" + "e" * 1000))
    found = breakdown(pd.DataFrame({"model": [1, 1, 0, 0, 1, 0.25]}), ids, trained).droplevel("name")
    assert found[["mean", "count"]].to_dict("tight")["data"] == [[0.25, 1], [0.5, 4], [1, 1]]
    assert found.index.tolist() == ["0", "1", "1,000"]


def test_an_interval_covers_as_often_as_it_says_though_a_users_rows_are_alike():
    random = np.random.default_rng(0)
    users = np.arange(100).repeat(random.integers(1, 9, 100))
    scores = pd.DataFrame(random.random((100, 1000))[users], users)
    assert 0.92 < mean_intervals(scores).eval("low < 0.5 < high").mean() < 0.97


def test_too_few_users_get_no_interval_and_json_gets_null(clubs):
    result = evaluate(clubs[:70], model=Recommender("popular"))
    assert result.intervals.low.isna().all()
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["by_history"][0]["low"] is None


def test_hits_are_found_though_a_table_turns_the_models_ids_to_text(clubs):
    items = pd.DataFrame({"item_id": [*map(str, range(40)), "new"], "club": [*np.arange(40) // 10, 0]})
    with pytest.warns(UserWarning, match="now text"):
        result = evaluate(
            clubs, model=Recommender("two-tower", dim=4, epochs=2, learning_rate=0.1, loss="bpr"), items=items
        )
    groups, figures = result.by_popularity.xs("model", level="name"), result.table.loc["model"]
    assert groups["mean"] @ groups["count"] == pytest.approx(figures.precision * 10 * figures.users) != 0
