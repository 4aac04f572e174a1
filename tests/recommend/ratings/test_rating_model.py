import json
import pickle

import numpy as np
import pandas as pd
import pytest
import torch

from recsys_emb import DataError, ModelFileError, NotFittedError, RatingModel, Recommender, SettingError, evaluate
from recsys_emb.recommend.ratings import bpmf

PAIR = ["user_id", "item_id"]
ERROR = 0.3


def rmse(model, rows, columns=slice(None)):
    return np.sqrt(np.mean((model.predict(rows.loc[:, columns]) - rows.rating) ** 2))


def split(rows):
    held = np.random.default_rng(1).random(len(rows)) < 0.2
    return rows[~held], rows[held]


def pairs(users, items, each):
    random = np.random.default_rng(0)
    rows = [(user, item) for user in range(users) for item in random.permutation(items)[:each]]
    return pd.DataFrame(rows, columns=PAIR).assign(rating=3 + random.normal(0, ERROR, len(rows)))


@pytest.fixture
def few_sweeps(monkeypatch):
    """For the tests in which accuracy is not the subject."""
    monkeypatch.setattr(bpmf, "MIN_SWEEPS", 15)
    monkeypatch.setattr(bpmf, "MAX_SWEEPS", 15)


@pytest.fixture(scope="module")
def tastes():
    """Users love the items of their own parity. Every third item is better, and every fifth user kinder."""
    rows = pairs(150, 60, 25)
    liked = np.where(rows.user_id % 2 == rows.item_id % 2, 0.8, -0.8)
    return split(
        rows.assign(rating=rows.rating + liked + 0.6 * (rows.item_id % 3 == 0) + 0.5 * (rows.user_id % 5 == 0))
    )


@pytest.fixture(scope="module")
def model(tastes):
    return RatingModel(device="cpu").fit(tastes[0])


def test_it_comes_near_the_least_possible_error_on_every_path(tastes, device):
    assert rmse(RatingModel(dim=4, device=device).fit(tastes[0]), tastes[1]) < 1.12 * ERROR


def test_it_regularises_itself_where_there_is_nothing_to_learn():
    train, test = split(pairs(200, 200, 10))
    assert rmse(RatingModel().fit(train), test) < 1.02 * np.sqrt(np.mean((test.rating - 3) ** 2))


def test_unknown_users_and_items_fall_back_to_the_biases(model, tastes):
    asked = pd.DataFrame([("new", 3), ("new", 4), (5, "new"), (6, "new"), ("new", "new"), (None, None)])
    good, plain, kind, strict, nobody, blank = model.predict(asked)
    assert good - plain == pytest.approx(0.6, abs=0.2) and kind - strict == pytest.approx(0.5, abs=0.25)
    assert nobody == blank == pytest.approx(tastes[0].rating.mean(), abs=0.1)


@pytest.mark.usefixtures("few_sweeps")
def test_predictions_are_an_array_in_the_order_asked_and_within_the_scale(tastes):
    train, test = (rows.assign(rating=rows.rating.round().clip(2, 4)) for rows in tastes)
    model = RatingModel().fit(train)
    found = model.predict(test)
    assert found.shape == (len(test),) and found.min() == 2 and found.max() == 4
    assert model.predict(test[::-1].astype(str)[PAIR[::-1]]).tolist() == found[::-1].tolist()
    assert model.predict(test.head(0)).shape == (0,)


def test_the_unit_of_the_ratings_does_not_matter(model, tastes):
    rescaled = RatingModel(device="cpu").fit(tastes[0].assign(rating=tastes[0].rating * 100 - 1000))
    np.testing.assert_allclose((rescaled.predict(tastes[1]) + 1000) / 100, model.predict(tastes[1]), atol=0.05)


def test_what_a_user_chose_to_rate_says_what_they_like():
    """The last 100 users have rated only the items of their own club, all alike. The clubs differ on item 40."""
    rows = pairs(300, 20, 6).assign(item_id=lambda rows: rows.item_id * 2 + rows.user_id % 2)
    verdicts = pd.DataFrame({"user_id": range(300), "item_id": 40, "rating": [2.0, 4.0] * 150})
    assert rmse(RatingModel().fit(pd.concat([rows, verdicts[:200]])), verdicts[200:]) < 0.4


def test_times_catch_moods_and_may_be_left_out_of_the_question(write):
    rows, random = pairs(100, 60, 40), np.random.default_rng(2)
    sittings = rows.user_id * 4 + rows.index % 4
    rows["rating"] += random.normal(0, 0.7, 400)[sittings]
    rows["評価日"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(700, size=400)[sittings], "D")
    train, test = split(rows)
    model = RatingModel().fit(write(train.to_csv(index=False, date_format="%d.%m.%Y")), time_format="%d.%m.%Y")
    assert rmse(model, test) < 1.2 * ERROR
    assert rmse(model, test, PAIR) < 1.02 * rmse(RatingModel().fit(train, time=False), test)
    from_file = model.predict(write(test.head(2).to_csv(index=False, date_format="%d.%m.%Y")))
    assert from_file.tolist() == model.predict(test.head(2)).tolist()
    gap = test.head(2).assign(評価日=[None, test["評価日"].iloc[1]])
    assert model.predict(gap).tolist() == [model.predict(test[PAIR])[0], from_file[1]]


@pytest.mark.usefixtures("few_sweeps")
def test_the_times_of_a_question_are_read_as_those_of_the_fit_were(write, tmp_path):
    rows, random = pairs(100, 60, 40), np.random.default_rng(2)
    sittings = rows.user_id * 4 + rows.index % 4
    rows["rating"] += random.normal(0, 0.7, 400)[sittings]
    rows["date"] = pd.Timestamp("2024-03-04") + pd.to_timedelta(random.integers(20 * 24, size=400)[sittings], "h")

    def day_first_with_a_clock(frame):
        return write(frame.assign(time=frame.date.dt.strftime("%H:%M")).to_csv(index=False, date_format="%d/%m/%Y"))

    RatingModel().fit(day_first_with_a_clock(rows)).save(tmp_path / "stars.model")
    model, either_order = RatingModel.load(tmp_path / "stars.model"), rows[rows.date.dt.day < 13]
    assert model.predict(day_first_with_a_clock(either_order)).tolist() == model.predict(either_order).tolist()
    at_midnight = either_order.assign(date=either_order.date.dt.normalize())
    assert model.predict(at_midnight).tolist() != model.predict(either_order).tolist()


def test_features_rate_cold_items_for_cold_users_and_noise_does_no_harm(model, tastes, noise):
    (train, test), items, users = tastes, noise(range(60)), noise(range(150))
    assert (
        RatingModel(device="cpu").fit(train, items=items, users=users).predict(test).tolist()
        == model.predict(test).tolist()
    )
    items = items.assign(parity=items.id % 2 == 0, third=[f"{item % 3}rd" for item in items.id])
    users = users.assign(parity=users.id % 2, fifth=users.id % 5)
    described = RatingModel().fit(train.query("user_id < 120 and item_id < 48"), items=items, users=users)
    assert rmse(described, pd.concat(tastes).query("user_id >= 120 and item_id >= 48")) < 1.1 * ERROR
    assert "48 of the 48 items in the data (100.0%), and 12 cold ones" in str(described.summary())
    with pytest.raises(DataError, match="No ID in the items table"):
        RatingModel().fit(train, items=items.assign(id=items.id + 1000))


@pytest.mark.usefixtures("few_sweeps")
def test_the_latest_rating_of_a_pair_stands():
    rows = pd.DataFrame({"user": 1, "item": "a", "rating": [5, 1], "time": [1_700_000_002, 1_700_000_001]})
    assert RatingModel().fit(rows).predict(rows).tolist() == [5, 5]


def test_ratings_with_no_error_at_all_give_finite_results():
    rows = pairs(40, 20, 20).assign(rating=lambda rows: 1 + 4 * (rows.user_id % 2 == rows.item_id % 2), time=1.7e9)
    assert rmse(RatingModel().fit(rows), rows) < 0.05


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.usefixtures("few_sweeps")
def test_a_seed_repeats_and_global_generators_are_left_alone(sample, set_threads, threads):
    set_threads(threads)
    state, path = torch.get_rng_state(), sample / "ratings.csv"
    first, again, other = (RatingModel(seed=seed, device="cpu").fit(path).predict(path) for seed in (3, 3, 4))
    assert first.tolist() == again.tolist() != other.tolist() and torch.equal(torch.get_rng_state(), state)


@pytest.mark.usefixtures("few_sweeps")
def test_a_saved_or_pickled_model_gives_the_same_answers(sample, tmp_path):
    model = RatingModel(device="cpu").fit(sample / "ratings.csv", items=sample / "items.csv")
    model.save(tmp_path / "a.model")
    for copy in (RatingModel.load(tmp_path / "a.model", device="cpu"), pickle.loads(pickle.dumps(model))):
        assert copy.predict(sample / "ratings.csv").tolist() == model.predict(sample / "ratings.csv").tolist()
        assert copy.summary().to_dict() == model.summary().to_dict()
    with pytest.raises(ModelFileError, match="holds a RatingModel, not a Recommender"):
        Recommender.load(tmp_path / "a.model")


def test_what_cannot_be_done_is_an_error(clubs, model):
    with pytest.raises(DataError, match=r"no ratings to predict.*rating="):
        RatingModel().fit(clubs)
    with pytest.raises(NotFittedError):
        RatingModel().predict(clubs)
    with pytest.raises(SettingError, match="dim must be at most 256"):
        RatingModel(dim=1000)
    with pytest.raises(DataError, match=r"must hold .user, item. pairs"):
        model.predict(clubs[["user_id"]])


def test_evaluation_gives_the_errors_of_the_model_and_both_baselines(tastes):
    train, test = tastes
    rows, model = pd.concat([train.assign(date="2024-01-01"), test.assign(date="2024-02-01")]), RatingModel(dim=4)
    result = evaluate(rows, model=model, holdout="2024-02-01")
    assert "not fitted" in repr(model) and result.table.index.tolist() == ["model", "mean", "biases"]
    errors = test.rating - train.rating.mean()
    assert result.table.loc["mean"].tolist() == pytest.approx(
        [errors.pow(2).mean() ** 0.5, errors.abs().mean(), len(test)]
    )
    design = pd.get_dummies(rows[PAIR], columns=PAIR).to_numpy(float)
    left, centred = design[: len(train)], train.rating - train.rating.mean()
    biases = np.linalg.solve(left.T @ left + 5 * np.eye(210), left.T @ centred)
    assert result.table.mae["biases"] == pytest.approx((errors - design[len(train) :] @ biases).abs().mean(), abs=1e-4)
    assert result.gain.mean == pytest.approx(result.table.rmse["biases"] - result.table.rmse["model"])
    assert 0.4 < result.gain.low < result.gain.mean < result.gain.high and "lower, beyond chance" in result.verdict


@pytest.mark.usefixtures("few_sweeps")
def test_from_the_command_line(sample, command, clubs, write):
    line = f"evaluate {sample / 'ratings.csv'} --stars --items {sample / 'items.csv'} --split random"
    assert list(json.loads(command(f"{line} --json").out)["table"]["biases"]) == ["rmse", "mae", "ratings"]
    assert "off by" in command(line).out.splitlines()[-1]
    assert "--method is for lists" in command(f"{line} --method als", status=2).err
    assert "no ratings to predict" in command(f"evaluate {write(clubs.to_csv(index=False))} --stars", status=2).err


def test_real_ratings(real_data):
    errors = evaluate(real_data / "filmtrust/ratings.txt", model=RatingModel()).table.rmse
    assert errors["model"] < 0.98 * errors["biases"] < errors["mean"]


@pytest.fixture(scope="module")
def club_stars(timed_clubs):
    return timed_clubs[:280].assign(rating=1 + timed_clubs.item_id[:280] % 5)


def test_an_update_predicts_as_a_fit_on_all_the_ratings_does(club_stars, tmp_path):
    RatingModel(dim=2).fit(club_stars[club_stars.item_id < 30]).save(tmp_path / "m")
    model = RatingModel.load(tmp_path / "m").update(club_stars)
    assert np.abs(model.predict(club_stars) - RatingModel(dim=2).fit(club_stars).predict(club_stars)).max() < 0.2
    before = model.predict(club_stars)
    assert (model.update(club_stars).predict(club_stars) == before).all()
    assert "already in the model: 280" in str(model.summary())


def test_a_forgotten_user_leaves_no_trace_and_stays_forgotten(club_stars):
    theirs = pd.DataFrame({"user_id": 500, "item_id": [777, 4], "rating": 1, "timestamp": club_stars.timestamp[0]})
    rows = pd.concat([club_stars, theirs])
    model = RatingModel(dim=2).fit(rows).forget(500).update(rows)
    assert (model.predict(rows) == RatingModel(dim=2).fit(club_stars).predict(rows)).all()
    assert repr(model.forget(club_stars[:1])) == "<RatingModel, 40 users, 40 items>"
    assert model.summary().to_dict()["pairs"] == 279
    with pytest.raises(DataError, match="no rating would be left"):
        model.forget(range(40))


def test_an_update_brings_features_for_new_items(club_stars):
    items = pd.DataFrame({"item_id": range(45), "grade": [f"g{item % 5}" for item in range(45)]})
    model = (
        RatingModel(dim=2)
        .fit(club_stars, items=items[:40])
        .update(items=items[40:])
        .update(club_stars[:1].assign(item_id=99))
    )
    predicted = model.predict(pd.DataFrame({"user_id": 0, "item_id": [40, 44]}))
    assert predicted[0] < 2 < 4 < predicted[1]
