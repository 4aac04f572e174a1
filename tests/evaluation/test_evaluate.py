import json

import numpy as np
import pandas as pd
import pytest

from recsys_emb import NotFittedError, Recommender, RecsysError, evaluate
from recsys_emb.evaluation.result import paired_gain

COLUMNS = ["recall", "precision", "ndcg", "map", "mrr", "hit_rate", "coverage", "novelty", "popular_share", "users"]


def fast(**options):
    return Recommender("neighbours", penalty=50, **options)


def log(rows):
    frame = pd.DataFrame([row.split() for row in rows.split(",")], columns=["user", "item", "day"])
    return frame.assign(date=pd.Timestamp("2024-01-01") + pd.to_timedelta(frame.pop("day").astype(int), "D"))


@pytest.fixture
def fitted_on(monkeypatch):
    """The rows that each model was fitted on; the first is the one under test."""
    frames, fit = [], Recommender.fit

    def recording(self, data, **keywords):
        frames.append(getattr(data, "frame", data))
        return fit(self, data, **keywords)

    monkeypatch.setattr(Recommender, "fit", recording)
    return frames


def test_a_good_model_is_shown_to_beat_the_baselines(sample):
    result = evaluate(sample / "ratings.csv")
    assert list(result.table) == COLUMNS and list(result.table.index) == ["model", "popular", "recent"]
    assert result.split == "date" and result.table.users.nunique() == 1
    gain = result.table.ndcg["model"] - result.table.ndcg.drop("model").max()
    assert 0 < result.gain.low < result.gain.mean == pytest.approx(gain) and gain < result.gain.high
    assert str(result).endswith(result.verdict) and "better by NDCG, beyond chance" in result.verdict
    assert json.loads(json.dumps(result.to_dict()))["table"]["model"]["ndcg"] == result.table.ndcg["model"]


def test_a_baseline_does_not_beat_itself(clubs):
    result = evaluate(clubs, model=Recommender("popular"))
    assert result.gain == (0, 0, 0) and "cannot tell" in result.verdict


def test_the_model_given_is_left_as_it_was_and_a_seed_repeats(clubs):
    model = fast()
    first, again, other = (evaluate(clubs, model=model, seed=seed).to_dict() for seed in (1, 1, 2))
    assert first == again != other
    with pytest.raises(NotFittedError):
        model.recommend()


@pytest.mark.parametrize("holdout", ["2d", "48 hours", "2日", "2024-01-09", pd.Timestamp("2024-01-09"), 0.4])
def test_the_figures_of_a_small_shop_worked_by_hand(holdout):
    shop = log("a tea 0, a tea 1, a pot 2, b pot 2, c pot 3, b cup 5, a tea 8, b cup 9, b tea 9, new tea 9")
    result = evaluate(shop, model=fast(repeats=True), k=1, split="date", holdout=holdout)
    assert (result.test_rows, result.new_users, result.baseline) == (4, 1, "buy-again")
    assert result.table.loc["popular", ["recall", "coverage", "users"]].tolist() == [0, 1 / 3, 2]
    assert result.table.loc["recent", ["recall", "precision"]].tolist() == [0.25, 0.5]
    assert result.table.loc["buy-again", ["recall", "ndcg", "coverage"]].tolist() == [0.75, 1, 2 / 3]
    assert "too few users" in result.verdict


def test_buy_again_settles_a_tie_by_what_is_selling_now():
    # `a` has each item once. The pot is their latest and the cup the best-seller, but tea is in season.
    shop = log("a tea 0, a cup 0, a pot 1, b cup 1, c cup 1, d cup 1, b tea 5, a tea 9")
    result = evaluate(shop, model=fast(repeats=True), k=1, holdout="2d")
    assert result.table.loc["buy-again", ["recall", "users"]].tolist() == [1, 1]


def test_only_likes_that_are_new_to_the_user_are_relevant():
    rows = log("a x 0, b x 0, c x 0, d y 0, a y 9, b y 9, c x 9").assign(rating=[5, 5, 5, 5, 5, 1, 5])
    assert evaluate(rows, model=fast(), holdout="1d").table.users["model"] == 1
    assert evaluate(rows, model=fast(liked=1), holdout="1d").table.users["model"] == 2
    assert evaluate(rows, model=fast(repeats=True), holdout="1d").table.users["model"] == 2


@pytest.mark.parametrize(("split", "holdout"), [("latest", 0.5), ("last", None)])
def test_the_later_row_is_held_out_wherever_it_stands_in_the_file(fitted_on, split, holdout):
    rows = pd.DataFrame({"user": 1, "item": ["later", "earlier"], "time": [1700000002, 1700000001]})
    evaluate(rows, model=fast(), split=split, holdout=holdout)
    assert all(frame.item_id.tolist() == ["earlier"] for frame in fitted_on) and fitted_on


def test_a_random_split_keeps_a_repeated_pair_on_one_side(clubs, fitted_on):
    evaluate(pd.concat([clubs.assign(plays=1), clubs.assign(plays=2)]), model=fast(), split="random")
    assert len(fitted_on[0]) < 1.7 * len(clubs) and set(fitted_on[0].value_counts(["user_id", "item_id"])) == {2}


def test_the_interval_covers_the_true_gain_as_often_as_it_says():
    random = np.random.default_rng(0)
    ease = random.random(80)
    gains = [paired_gain(ease + random.normal(0.01, 0.05, 80), ease, seed) for seed in range(100)]
    assert 88 <= sum(gain.low < 0.01 < gain.high for gain in gains) <= 99
    assert max(gain.high - gain.low for gain in gains) < 0.03  # unpaired, it would be near 0.18


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"split": "time"}, "auto, random, latest, date, last"),
        ({"holdout": 1}, "between 0 and 1"),
        ({"holdout": "03/04/2024"}, "Cannot read the holdout"),
        ({"holdout": "30d"}, "takes all of the rows, which run from 2024-01-01"),
        ({"holdout": "2030-01-01"}, "takes none of the rows"),
        ({"split": "random", "holdout": "30d"}, "takes a fraction"),
        ({"split": "last", "holdout": 0.1}, "leave holdout="),
        ({"split": "date", "time": False}, "needs times"),
        ({"holdout": "1d"}, "nothing to judge"),
        ({"model": "als"}, "must be a Recommender"),
        ({"k": 0}, "k must be"),
    ],
)
def test_a_test_that_cannot_be_run_names_its_cause(keywords, message):
    with pytest.raises(RecsysError, match=message):
        evaluate(log("a x 0, b x 5"), **keywords)
