import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, ndcg_score, precision_score, recall_score

from recsys_emb import DataError, ranking_metrics

METRICS = ["recall", "precision", "ndcg", "map", "mrr", "hit_rate"]


def pairs(**by_user):
    return pd.DataFrame([(user, item) for user, items in by_user.items() for item in items], columns=["user", "item"])


@pytest.mark.parametrize("k", [1, 5, 30, 100])
def test_every_metric_agrees_with_scikit_learn(k):
    random = np.random.default_rng(0)
    truth, scores = random.random((60, 30)) < 0.2, random.random((60, 30))
    truth[:, 0] |= ~truth.any(1)
    listed, relevant = (-scores).argsort(1).argsort(1) < k, truth.sum(1)
    hits = truth & listed
    expected = {
        "recall": recall_score(truth, listed, average="samples"),
        "precision": precision_score(truth, listed, average="samples") * min(k, 30) / k,
        "ndcg": ndcg_score(truth, scores, k=k),
        "map": np.mean(
            [
                average_precision_score(found, line) * found.sum() / min(k, wanted) if found.any() else 0
                for found, line, wanted in zip(hits, scores, relevant, strict=True)
            ]
        ),
        "mrr": np.mean(
            [max(found / (1 + (-line).argsort().argsort())) for found, line in zip(hits, scores, strict=True)]
        ),
        "hit_rate": hits.any(1).mean(),
        "users": 60,
    }
    users, items = np.indices(truth.shape).reshape(2, -1)
    lists = pd.DataFrame({"user_id": users, "item_id": items, "score": scores.ravel()})
    assert ranking_metrics(lists, lists[truth.ravel()], k) == pytest.approx(expected)


def test_one_relevant_item_found_in_the_top_ten():
    found = ranking_metrics(pairs(u="abcdefghij"), pairs(u="c"))
    assert [found[name] for name in METRICS] == pytest.approx([1, 0.1, 0.5, 1 / 3, 1 / 3, 1])


def test_a_short_list_is_not_padded_with_the_first_item():
    assert not any(ranking_metrics(pairs(u=[1, 2]), pairs(u=[0]))[name] for name in METRICS)


def test_the_users_scored_are_those_of_the_truth_and_one_with_no_list_scores_zero():
    found = ranking_metrics(pairs(hit="a", untested="a"), pairs(hit="a", unlisted="a"))
    assert (found["users"], found["recall"]) == (2, 0.5)
    assert ranking_metrics(pairs(), pairs(u="a"))["ndcg"] == 0


def test_ties_and_repeats_stay_within_bounds():
    found = ranking_metrics(pairs(u="aaabbb").assign(score=1.0), pairs(u="aab"), k=6)
    assert found["recall"] == 1 and found["precision"] == pytest.approx(2 / 6)
    assert all(0 < found[name] <= 1 for name in METRICS)


def test_rank_goes_before_score_and_ids_match_as_text(write):
    lists = write("user_id,item_id,rank,score\n1,7,10,9\n1,007,2,1\n")
    assert ranking_metrics(lists, pd.DataFrame({"user": [1], "item": [7]}))["mrr"] == 0.5


@pytest.mark.parametrize(
    ("lists", "truth", "message"),
    [
        (pairs(u="ab").assign(score=[1, np.nan]), pairs(u="a"), "NaN"),
        (pairs(u="ab").assign(rank=["1", "x"]), pairs(u="a"), "'x'"),
        (pairs(u="a"), pairs(u=[None]), "column 'item': the cell is blank"),
        (pairs(u="a"), pairs(), "no rows"),
    ],
)
def test_what_cannot_be_scored_is_an_error(lists, truth, message):
    with pytest.raises(DataError, match=message):
        ranking_metrics(lists, truth)
