"""What is particular to each method."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from recsys_emb import Recommender, read_interactions
from recsys_emb.core import ranking
from recsys_emb.events.log import EventLog
from recsys_emb.recommend.blend import Blend
from recsys_emb.recommend.merging import build_histories
from recsys_emb.recommend.methods import ScorerConfig
from recsys_emb.recommend.scorers import ease
from recsys_emb.recommend.scorers.context import EFFORTS, FitContext
from recsys_emb.recommend.scorers.user_knn import UserKNN
from recsys_emb.recommend.statistics import Statistics
from recsys_emb.recommend.strengths import Feedback
from recsys_emb.validation.splits import hold_out_random


def score_matrix(model, users):
    return model.recommend(users, k=10**6, repeats=True).pivot(index="user_id", columns="item_id", values="score")


def test_als_ends_where_each_side_is_the_least_squares_fit_to_the_other(clubs, device):
    model = Recommender("als", dim=6, penalty=3, confidence=8, epochs=100, device=device).fit(clubs)
    users, items = model.user_vectors().to_numpy(), model.item_vectors().sort_index().to_numpy()
    seen = pd.crosstab(clubs.user_id, clubs.item_id).to_numpy()

    def best_fit(rows, fixed):
        return [np.linalg.solve((fixed.T * (1 + 7 * row)) @ fixed + 3 * np.eye(6), 8 * row @ fixed) for row in rows]

    np.testing.assert_allclose(users, best_fit(seen, items), atol=1e-3)
    np.testing.assert_allclose(items, best_fit(seen.T, users), atol=0.03)


def test_als_balances_a_confidence_that_was_not_given_and_keeps_its_total(clubs, device):
    frame = clubs[clubs.user_id < 40]  # too few to search on
    frame = frame[frame.groupby("user_id").cumcount() <= frame.user_id % 8]
    model = Recommender("als", dim=6, penalty=3, device=device).fit(frame)
    items, seen = (
        model.item_vectors().sort_index().to_numpy(),
        pd.crosstab(frame.user_id.to_numpy(), frame.item_id.to_numpy()).to_numpy(),
    )
    confidences = seen * np.outer(seen.sum(1) + 1, seen.sum(0) + 1) ** -0.3
    confidences *= 20 * seen.sum() / confidences.sum()
    expected = [
        np.linalg.solve((items.T * np.where(row > 0, row, 1)) @ items + 3 * np.eye(6), row @ items)
        for row in confidences
    ]
    np.testing.assert_allclose(model.user_vectors().to_numpy(), expected, atol=2e-3)


@pytest.mark.parametrize("settings", [{"penalty": 1e-9}, {"penalty": 1e9}, {"confidence": 1e-3}, {"confidence": 1e6}])
def test_als_stays_finite_at_extreme_settings(clubs, settings):
    lists = Recommender("als", dim=200, **settings).fit(clubs).recommend()
    assert len(lists) == 1200 and np.isfinite(lists.score).all()


@pytest.mark.parametrize("users", [30, 120], ids=["fewer users than items", "more"])
def test_neighbours_are_ridge_regression_with_no_filler(clubs, device, users):
    frame = pd.concat([clubs[clubs.user_id < users], pd.DataFrame({"user_id": [0, 4], "item_id": [40, 41]})])
    model = Recommender("neighbours", penalty=2, device=device).fit(frame)
    seen = pd.crosstab(frame.user_id.to_numpy(), frame.item_id.to_numpy())
    scales = (seen.sum() + 1) ** -0.25
    matrix = (seen * scales).mul((seen.sum(axis=1) + 1) ** -0.2, axis=0)
    gram = matrix.T @ matrix * len(frame) / np.square(matrix).sum(axis=None)
    ridge = pd.DataFrame(np.linalg.solve(gram + 2 * np.eye(len(gram)), gram), gram.index, gram.columns)
    weights = (ridge.loc[3] * scales[3] / scales).drop(3)
    similar = model.similar_items(3, k=50).set_index("similar_id").score
    assert similar.to_dict() == pytest.approx((weights[weights > 1e-4] ** 1.2).to_dict(), rel=1e-3)


def test_neighbours_hold_no_items_by_items_matrix():
    script = (
        "import numpy as np, pandas as pd, recsys_emb;"
        "frame = pd.DataFrame({'user': np.arange(60_000) // 8, 'item': np.arange(60_000) * 7 % 30_000});"
        "recsys_emb.Recommender('neighbours', penalty=100, device='cpu').fit(frame);"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    if not Path("/proc/self/status").exists():
        pytest.skip("peak memory is read as Linux gives it")
    assert int(subprocess.check_output([sys.executable, "-c", script])) * 1024 < 30_000**2 * 4 / 3


def test_one_similar_user_with_much_in_common_outweighs_several_with_little(device):
    histories = [[2, 3, 4, 5, 6], [2, 7, 10, 11, 12], [3, 7, 13, 14, 15], [4, 7, 16, 17, 18], [2, 3, 4, 5]]
    rows = np.array([(user, item) for user, items in enumerate(histories) for item in items])
    fitted = build_histories(EventLog(*rows.T.copy(), user_count=5, item_count=19), Feedback()).to(device)
    context = FitContext(19, None, EFFORTS["normal"], 0, device, False)

    def best(**settings):
        scores = Blend(
            [ScorerConfig(UserKNN, settings=settings).fit(fitted, context, Statistics(fitted, context))]
        ).scores(fitted.span(4, 5))
        return scores.top(1, torch.ones(19, dtype=torch.bool, device=device), fitted.span(4, 5)).items.item()

    assert (best(), best(sharpness=0.5)) == (6, 7)


def test_ties_go_to_the_more_popular_item():
    frame = pd.DataFrame({"user": [1, 2, 3, 4, 5], "item": ["mine", "a", "z", "z", "b"]})
    assert Recommender("neighbours").fit(frame).recommend(1).item_id.tolist() == ["z", "a", "b"]


def test_auto_is_the_weighted_sum_of_its_parts_at_unit_length(clubs):
    few = clubs[clubs.user_id < 30]
    model = Recommender(device="cpu").fit(few)
    assert "too little data" in str(model.summary())
    expected = 0
    for method, scorer in model.summary().to_dict()["parts"].items():
        scores = score_matrix(Recommender(method, device="cpu").fit(few), None)
        expected += scorer["weight"] * scores.div(np.linalg.norm(scores, axis=1), axis=0)
    np.testing.assert_allclose(score_matrix(model, None), expected, atol=1e-5)


def test_scores_are_held_a_block_at_a_time(clubs, monkeypatch):
    model = Recommender(device="cpu").fit(clubs[clubs.user_id < 30])
    whole, heights, top_k = model.recommend(), [], ranking.top_k
    monkeypatch.setattr(ranking, "BUFFER_SCORES", 7 * 42)
    monkeypatch.setattr(ranking, "top_k", lambda scores, *rest: heights.append(len(scores)) or top_k(scores, *rest))
    found = model.recommend()
    assert heights == [7, 7, 7, 7, 2]
    # Items that all but tie may change places, since a sum is rounded by the size of its block.
    for scores in (found.score, model.score(found), model.score(whole)):
        np.testing.assert_allclose(scores, whole.score, atol=1e-6)


@pytest.mark.parametrize(
    ("method", "settings"),
    [("auto", {}), ("als", {}), ("neighbours", {}), ("two-tower", {}), ("two-tower", {"loss": "bpr"})],
)
def test_every_method_and_loss_clears_a_floor_on_real_data(real_data, method, settings):
    frame = read_interactions(real_data / "movielens-small/ratings.csv").frame
    held = hold_out_random(frame.user_id.to_numpy(), 0.2, seed=0)
    liked = frame[held & (frame.rating >= 4)]

    def hits(model):
        return len(model.fit(frame[~held], time=False).recommend(k=20).merge(liked))

    assert hits(Recommender(method, dim=32, effort="quick", **settings)) > 1.2 * hits(Recommender("popular"))


@pytest.mark.skipif(torch.__version__ < "2.13", reason="an older torch may have no devices written in Python")
def test_every_method_gives_the_cpus_answers_on_a_simulated_gpu():
    script = Path(__file__).resolve().parents[2] / "simulated_gpu.py"
    run = subprocess.run([sys.executable, script], capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr


def test_neighbours_learns_from_only_the_end_of_a_very_long_history(clubs, monkeypatch):
    monkeypatch.setattr(ease, "MAX_HISTORY", 10)
    everything = pd.DataFrame({"user_id": 999, "item_id": range(40)})
    whole, cut = (
        Recommender("neighbours", penalty=10).fit(pd.concat([clubs, rows])) for rows in (everything, everything[30:])
    )
    pairs = clubs.assign(item_id=clubs.item_id // 10 * 10)
    np.testing.assert_allclose(whole.score(pairs), cut.score(pairs), atol=1e-4)
    assert whole.recommend(999).empty and set(whole.recommend(999, 40, repeats=True).item_id // 10) == {0, 1, 2, 3}
