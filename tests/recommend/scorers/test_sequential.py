"""The parts that go by the order of events, on data in which nothing else tells what comes next."""

import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal

from recsys_emb import Recommender, evaluate
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.trainer import Trainer
from recsys_emb.events.log import EventLog
from recsys_emb.recommend.merging import build_histories
from recsys_emb.recommend.scorers import markov
from recsys_emb.recommend.scorers.context import EFFORTS, FitContext
from recsys_emb.recommend.scorers.sasrec import SASRec, SequenceBatches
from recsys_emb.recommend.search.tuner import Tuner
from recsys_emb.recommend.strengths import Feedback

RING = 60
FIXED = {"dim": 16, "epochs": 10, "learning_rate": 0.1, "loss": "softmax", "device": "cpu"}


def timed(histories):
    rows = [
        (user, item, 1_700_000_000 + place) for user, items in enumerate(histories) for place, item in enumerate(items)
    ]
    return pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"])


def bags(histories):
    frame = timed(histories)
    return Bags.from_pairs(torch.tensor(frame.user_id.values), torch.tensor(frame.item_id.values), len(histories))


def as_lists(found):
    return [scorer.tolist() for scorer in found.indices.split(found.lengths.tolist())]


def first(model, basket):
    return model.recommend_for(basket, k=1).item_id[0]


def tried(model):
    return set(model.summary().to_dict()["validation"]["ndcg"])


@pytest.fixture(scope="module")
def ring():
    """User u takes 6 items in a row from a ring, from item u on."""
    return timed([(user + np.arange(6)) % RING for user in range(4 * RING)])


@pytest.fixture(scope="module")
def model(ring):
    return Recommender("sequence", **FIXED).fit(ring)


def share_right(model):
    lists = model.recommend(range(RING), k=1)
    return (lists.item_id == (lists.user_id + 6) % RING).mean()


@pytest.mark.parametrize("loss", ["softmax", "bpr"])
def test_users_get_the_next_item_on_every_path(ring, device, loss):
    assert share_right(Recommender("sequence", **FIXED | {"device": device, "loss": loss}).fit(ring)) > 0.9


def test_a_catalogue_too_large_for_a_full_softmax_is_learned_from_samples():
    pairs = timed([(2 * (user % 400), 2 * (user % 400) + 1) for user in range(1600)])
    model = Recommender("sequence", **FIXED | {"dim": 32}).fit(pairs)
    assert np.mean([first(model, [item]) == item + 1 for item in range(0, 800, 20)]) > 0.9


def test_a_basket_is_read_in_order(model):
    assert (first(model, [10, 11, 30, 31]), first(model, [30, 31, 10, 11])) == (32, 12)
    assert set(model.recommend_for([10, 11, 30, 31], k=1, explain=True).because[0][:2]) == {30, 31}


def test_an_earlier_item_can_settle_what_follows_the_latest():
    forks = timed([(user % 4, 4 + user // 4 % 5, 9, 10 + user % 4) for user in range(400)])
    model = Recommender("sequence", **FIXED).fit(forks)
    assert [first(model, [start, 5, 9]) for start in range(4)] == [10, 11, 12, 13]


def test_only_the_latest_50_events_count(model):
    def scores(basket):
        return model.recommend_for(basket, only=[58, 59]).score.tolist()

    assert scores([55, *range(50)]) == scores(range(50)) != scores(range(1, 50))


def test_times_give_the_order_and_equal_ones_keep_that_of_the_file(ring, model):
    assert_frame_equal(
        Recommender("sequence", **FIXED).fit(ring.assign(timestamp=ring.user_id)).recommend(), model.recommend()
    )
    assert share_right(Recommender("sequence", **FIXED).fit(ring[::-1])) > 0.9
    assert "Order:" not in str(model.summary())


@pytest.mark.parametrize("times", [{}, {"timestamp": 1_700_000_000}], ids=["none", "all equal"])
def test_without_times_it_says_that_file_order_is_used(ring, model, times, reloaded):
    with pytest.warns(UserWarning, match="file order is used"):
        untimed = Recommender("sequence", **FIXED).fit(ring.drop(columns="timestamp").assign(**times))
    assert_frame_equal(untimed.recommend(), model.recommend())
    assert "Order: that of the file" in str(reloaded(untimed).summary())


def test_without_times_the_last_rows_of_the_file_are_held_out(ring):
    untimed, model = ring.drop(columns="timestamp"), Recommender("sequence", dim=16, effort="quick", learning_rate=0.1)
    assert model.fit(untimed).summary().to_dict()["validation"]["split"] == "latest"
    assert evaluate(untimed, model=Recommender("sequence", **FIXED)).split == "latest"


def test_leaving_the_last_out_ranks_the_whole_catalogue_for_one_item_a_user(ring, model):
    found = evaluate(ring, model=model, split="last", k=3)
    fitted = copy.copy(model).fit(ring.groupby("user_id").head(5))
    hits = fitted.recommend(k=3).merge(ring.groupby("user_id").tail(1))
    assert found.table.users["model"] == found.test_rows == 240
    assert found.table.hit_rate["model"] == len(hits) / 240 > 0.9
    assert found.table.ndcg["model"] == pytest.approx((1 / np.log2(hits["rank"] + 1)).sum() / 240)


def test_training_stops_early_and_the_final_fit_runs_as_long_as_did_well(ring, monkeypatch):
    runs, fit, scores = [], Trainer.fit, iter([0.2, 0.5, 0.4, 0.499, 0.3, 0.9])

    def scripted(trainer, batches, validate, **options):
        runs.append(fit(trainer, batches, validate=validate and (lambda _: next(scores)), **options).history)

    monkeypatch.setattr(Trainer, "fit", scripted)
    monkeypatch.setattr(Tuner, "tune_item_factor", lambda _, trial: trial)
    monkeypatch.setattr(SASRec, "search_space", lambda *_: {})
    model = Recommender("sequence", dim=16).fit(ring)
    assert [len(run) for run in runs] == [5, 4]
    assert model.summary().to_dict()["parts"]["sequence"]["settings"]["epochs"] == 4


def test_the_search_trains_until_the_held_out_rows_are_found(ring):
    model = Recommender("sequence", dim=16).fit(ring)
    assert model.summary().to_dict()["validation"]["ndcg"]["sequence"] > 0.9 and share_right(model) > 0.9


def test_an_update_learns_a_new_turn(model):
    turn = timed([(20, 21, 77, 40)] * 100).assign(user_id=lambda rows: rows.user_id + 1000)
    updated = copy.copy(model).update(turn)
    assert (first(updated, [20, 21]), first(updated, [21, 77]), first(updated, [50, 51])) == (77, 40, 52)


def test_items_that_are_played_again_keep_every_place():
    """Item 0 comes between all the others, so only the one before it tells what is next."""
    plays = timed(
        [np.tile([0, 1 + user % 2, 0, 3 + user % 2], 4)[user % 3 : 6 + 2 * (user % 5)] for user in range(200)]
    )
    model = Recommender("sequence", repeats=True, **FIXED).fit(plays)
    assert model.recommend(k=1).item_id.eq(0).all()
    assert (first(model, [0, 1, 0]), first(model, [0, 2, 0])) == (3, 4)
    both = model.recommend_for([0, 1, 0, 3, 0, 1]), model.recommend(0, repeats=False).drop(columns="user_id")
    assert_frame_equal(*both, check_exact=True)


def test_an_item_that_is_left_out_of_a_history_goes_from_every_place():
    history = build_histories(EventLog(np.zeros(5, int), np.array([5, 6, 5, 7, 6])), Feedback())
    assert as_lists(history.in_order()) == [[5, 6, 5, 7, 6]]
    assert as_lists(history.where(history.indices != 6).take(torch.tensor([0, 0])).in_order()) == [[5, 5, 7]] * 2


def test_every_step_of_a_long_history_is_trained_on_once_and_little_is_padding():
    lengths = np.random.default_rng(0).geometric(0.03, 1000) - 1
    histories = np.split(np.arange(2, 2 + lengths.sum()), lengths.cumsum()[:-1])
    context = FitContext(2 + lengths.sum(), None, EFFORTS["normal"], 0, torch.device("cpu"), False)
    settings = {"window": 50, "batch_events": 1024, "negatives": 8}
    batches = [make() for make in SequenceBatches(bags(histories), settings, context)()]
    shown = torch.cat([batch.inputs.indices[batch.inputs.mask] for batch in batches])
    assert torch.equal(torch.cat([batch.targets.indices for batch in batches]), shown + 1)
    assert sorted(shown.tolist()) == [item for history in histories for item in history[:-1]]
    assert max(batch.inputs.mask.shape[1] for batch in batches) == 50
    assert len(shown) > 0.9 * sum(batch.inputs.mask.numel() for batch in batches)
    windows = {tuple(row[row > 0].tolist()) for batch in batches for row in batch.inputs.indices}
    assert all(tuple(history[-51:-1]) in windows for history in histories if len(history) > 1)


@pytest.mark.parametrize("at_once", [7, 2**19])
def test_transitions_are_faded_counts_within_each_history(device, at_once, monkeypatch):
    monkeypatch.setattr(markov, "CHUNK_CELLS", at_once)
    histories = [np.random.default_rng(user).integers(9, size=user % 7) for user in range(30)]
    totals, expected = np.bincount(np.concatenate(histories), minlength=10) + 1, np.zeros((10, 10))
    for items in histories:
        for step, pull in enumerate([1, 0.5, 0.25], 1):
            np.add.at(expected, (items[:-step], items[step:]), pull)
    expected = (expected + 0.4 * expected.T) * (1 - np.eye(10)) * np.outer(totals**-0.5, totals**-0.25)
    table, found = markov.transitions(bags(histories).to(device), 10, 3, 0.4, (0.5, 0.25)), np.zeros((10, 10))
    found[table.owners.cpu(), table.indices.cpu()] = table.weights.cpu()
    np.testing.assert_allclose(found, expected, rtol=1e-5)


@pytest.fixture(scope="module")
def walks():
    """Each item leads to one of three others, and all come from everywhere, so only order tells."""
    random = np.random.default_rng(0)
    leads, items = random.integers(100, size=(100, 3)), [random.integers(100, size=300)]
    for _ in range(7):
        items.append(leads[items[-1], random.integers(3, size=300)])
    return timed(np.transpose(items))


def test_auto_tries_the_transformer_where_order_matters_and_the_cost_fits(walks, monkeypatch):
    facts = Recommender(dim=16).fit(walks).summary().to_dict()
    assert {"follows", "sequence"} <= set(facts["validation"]["ndcg"])
    assert sum(scorer["weight"] for name, scorer in facts["parts"].items() if name in ("follows", "sequence")) > 0.5
    assert tried(Recommender(dim=16, effort="quick").fit(walks)) & {"follows", "sequence"} == {"follows"}
    monkeypatch.setattr("recsys_emb.recommend.scorers.sasrec.MIN_EPOCHS", 10**6)
    assert "sequence" not in tried(Recommender(dim=16).fit(walks))


def test_where_order_says_nothing_only_thorough_tries_the_transformer(sample, monkeypatch):
    monkeypatch.setitem(EFFORTS, "thorough", replace(EFFORTS["quick"], name="thorough"))
    ratings = sample / "ratings.csv"
    assert tried(Recommender(dim=16).fit(ratings)) & {"follows", "sequence"} == {"follows"}
    assert "sequence" in tried(Recommender(dim=16, effort="thorough").fit(ratings))
    assert not tried(Recommender(dim=16, effort="thorough").fit(ratings, time=False)) & {"follows", "sequence"}


def test_on_real_purchases_order_beats_what_goes_together(real_data):
    lines = (real_data / "amazon-beauty/sequences.txt").read_text().splitlines()[:10_000]
    frame = timed([line.split()[1:] for line in lines])
    models = (
        Recommender("sequence", **FIXED | {"dim": 64, "epochs": 4, "learning_rate": 0.03}),
        Recommender("neighbours", penalty=100),
    )
    ordered, together = (evaluate(frame, model=model, split="last").table.ndcg["model"] for model in models)
    assert ordered > 1.1 * together
