import numpy as np
import pytest
import torch
from sklearn.metrics import ndcg_score

from recsys_emb.validation.metrics import ndcg
from recsys_emb.validation.splits import hold_out_latest, hold_out_random


def test_the_latest_row_is_held_out_by_time_and_then_by_file_order():
    times = np.array([1700000002, 1700000001, 5, 5])
    assert hold_out_latest(np.array([0, 0, 3, 3]), times, 0.5, seed=0).tolist() == [True, False, False, True]


def test_a_random_split_holds_out_its_share_but_never_a_whole_user():
    users = np.repeat(np.arange(3000), 3)
    held = hold_out_random(users, 0.2, seed=1)
    assert held.mean() == pytest.approx(0.2, abs=0.02)
    assert (held == hold_out_random(users, 0.2, seed=1)).all() and (held != hold_out_random(users, 0.2, seed=2)).any()
    assert set(users[~hold_out_random(users, 0.99, seed=1)]) == set(users)


def test_ndcg_agrees_with_scikit_learn():
    random = np.random.default_rng(0)
    truth, scores = random.random((50, 30)) < 0.2, random.random((50, 30))
    hits = np.take_along_axis(truth, (-scores).argsort(1)[:, :5], 1)
    ours = ndcg(torch.from_numpy(hits), torch.from_numpy(truth.sum(1)))
    assert ours.mean().item() == pytest.approx(ndcg_score(truth, scores, k=5), rel=1e-5)
