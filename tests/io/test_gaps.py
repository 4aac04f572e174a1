"""A blank, a mark or one bad cell costs no row, and does not change how the others are read."""

import numpy as np
import pandas as pd
import pytest

from recsys_emb import (
    CategoryEmbedder,
    DataError,
    RatingModel,
    Recommender,
    TableClassifier,
    evaluate,
    read_interactions,
    write_report,
)
from recsys_emb.io.side_tables import read_side_table

RANDOM = np.random.default_rng(0)
TIMES = pd.Series(pd.to_datetime(RANDOM.integers(1_700_000_000, 1_710_000_000, 400), unit="s")).dt.normalize()
LOG = pd.DataFrame(
    {"user": np.arange(400) // 10, "item": RANDOM.integers(30, size=400), "rating": RANDOM.integers(1, 6, 400)}
).assign(quantity=RANDOM.integers(1, 4, 400), date=TIMES)
FORMS = {
    "written": TIMES.dt.strftime("%Y-%m-%d"),
    "day first": TIMES.dt.strftime("%d/%m/%Y"),
    "compact": TIMES.dt.strftime("%Y%m%d"),
    "epoch": ((TIMES - pd.Timestamp(0)) // pd.Timedelta("1s")).astype(str),
}


def with_cell(frame, column, cell, rows=7):
    frame = frame.astype({column: object})
    frame.loc[rows, column] = cell
    return frame


@pytest.mark.parametrize("column", ["rating", "quantity", "date"])
@pytest.mark.parametrize("gap", ["", "NULL", "\\N", "?", "-"])
def test_half_a_column_may_be_blank_and_its_items_are_still_seen(write, column, gap):
    path = write(with_cell(LOG, column, gap, LOG.index[::2]).to_csv(index=False))
    model = Recommender("popular").fit(path)
    facts = model.summary().to_dict()["data"]
    assert facts["rows_kept"] == 400 and list(facts["gaps"].values()) == [200]
    assert model.recommend().merge(LOG, left_on=["user_id", "item_id"], right_on=["user", "item"]).empty


def test_the_neutral_values():
    frame = pd.DataFrame({"user": [1, 1, 1, 1, 2], "item": 1, "quantity": [2, 4, 9, None, 4]})
    days = ["2024-01-09", "2024-01-01", "2024-01-03", None, "2024-05-01"]
    read = read_interactions(frame.assign(date=days)).frame
    assert (read.weight[3], read.timestamp[3]) == (4, pd.Timestamp("2024-01-03"))
    in_order = read_interactions(frame.assign(date=[*sorted(days[:3]), *days[3:]])).frame
    assert in_order.timestamp[3] == pd.Timestamp("2024-01-09")


def test_an_unrated_row_counts_as_an_ordinary_event_and_undoes_no_rating():
    frame = pd.DataFrame({"user": 1, "item": [*"abcc"], "rating": [5, None, 0, None]})
    lists = Recommender("popular").fit(frame).recommend(repeats=True)
    assert dict(zip(lists.item_id, lists.score, strict=True)) == {"a": 1, "b": 1, "c": 0}


def test_unrated_rows_go_through_saving_evaluation_and_the_report(tmp_path):
    frame = LOG.assign(rating=LOG.rating.mask(LOG.index % 2 == 0))
    model = Recommender("popular").fit(frame)
    model.save(tmp_path / "a.model")
    assert Recommender.load(tmp_path / "a.model").recommend().equals(model.recommend())
    result = evaluate(frame, model=Recommender("popular"))
    write_report(result, tmp_path / "a.html")
    assert "or not rated" in str(result) and "nbsp;nan" not in (tmp_path / "a.html").read_text("utf-8")
    with_gaps, without = (RatingModel(dim=1).fit(rows).predict(LOG) for rows in (frame, frame.dropna()))
    assert with_gaps.tolist() == without.tolist() and evaluate(frame, model=RatingModel(dim=1)).table.notna().all(
        axis=None
    )


@pytest.mark.parametrize(
    ("counts", "unrated"),
    [
        ({-1: 20, 1: 1, 6: 20, 8: 40, 10: 20}, -1),
        ({0: 60, 1: 1, 2: 1, 5: 8, 8: 20, 10: 10}, 0),
        ({0: 30, 1: 12, 2: 12, 3: 12, 4: 12, 5: 12}, 0),
        ({0: 1, 1: 5, 5: 20, 8: 50, 10: 20}, None),
        ({0: 15, 1: 15, 2: 15, 3: 15, 4: 15, 5: 15}, None),
        ({0: 70, 1: 20, 2: 6, 3: 2, 4: 1, 5: 1}, None),
        ({0: 70, 1: 30}, None),
        ({-1: 40, 0: 10, 1: 40, 2: 10}, None),
        ({-2: 10, -1: 30, 1: 20, 2: 20, 3: 20}, None),
    ],
)
def test_a_mark_that_stands_apart_from_the_scale_means_not_rated(counts, unrated):
    ratings = pd.Series(np.repeat(list(counts), list(counts.values())))
    frame = pd.DataFrame({"user": 1, "item": ratings.index, "rating": ratings})
    assert read_interactions(frame).frame.rating.isna().tolist() == (ratings == unrated).tolist()
    assert read_interactions(frame, unrated=False).frame.rating.tolist() == ratings.tolist()
    assert read_interactions(frame, unrated=1).frame.rating.isna().tolist() == (ratings == 1).tolist()


def test_the_mark_holds_for_updates_and_has_a_flag(command, write):
    write(with_cell(LOG, "rating", 0, LOG.index[::2]).to_csv(index=False))
    assert "not rated" not in command("fit data.csv --method popular --unrated none -o m").err
    assert "rating of 0, taken as not rated: 200" in command("fit data.csv --method popular -o m").err
    write("user,item,rating,quantity,date\n1,99,0,,\n")
    assert "taken as not rated: 1, blank weight: 1, blank or unreadable time: 1" in command("update m data.csv").err


@pytest.mark.parametrize(
    ("form", "cell"),
    [
        *(("written", cell) for cell in ("2025-01-15", "2099-01-01", "9999-12-31", "1900-01-01", "2024-02-30", "0")),
        *(("compact", cell) for cell in ("0", "99991231", "20240230", "20250115", "1700000000")),
        *(("epoch", cell) for cell in ("0", "-1", "253402300799", "1737000000", "20240301", "9" * 19)),
        ("day first", "31/02/2024"),
    ],
)
def test_one_bad_time_is_a_gap_in_a_fit_and_in_an_update(write, form, cell):
    frame = with_cell(LOG.assign(date=FORMS[form]), "date", cell)
    read = read_interactions(write(frame.to_csv(index=False)))
    assert read.frame.timestamp.drop(7).tolist() == TIMES.drop(7).tolist() and list(read.summary().gaps.values()) == [1]
    assert TIMES.min() <= read.frame.timestamp[7] <= TIMES.max()
    model = Recommender("popular").fit(write(frame.drop(7).to_csv(index=False)))
    last = model.update(write(frame[4:9].to_csv(index=False))).summary().to_dict()["last_update"]
    assert list(last["gaps"].values()) == [1] and last["ranges"]["time"][1] <= str(TIMES.max())


def test_a_placeholder_may_be_common_but_many_different_faults_are_refused():
    frame = LOG.assign(date=FORMS["compact"])
    assert read_interactions(with_cell(frame, "date", "0", frame.index[::3])).frame.timestamp.min() >= TIMES.min()
    with pytest.raises(DataError, match=r"row 0.*is not a time like the others"):
        read_interactions(frame.assign(date=frame.date.mask(frame.index % 5 == 0, FORMS["epoch"])))


def test_a_log_that_goes_on_after_a_pause_keeps_its_times():
    later = LOG[:30].assign(date=TIMES[:30] + pd.Timedelta(days=400))
    assert not read_interactions(pd.concat([LOG, later])).summary().gaps
    assert not Recommender("popular").fit(LOG).update(later[:2]).summary().to_dict()["last_update"]["gaps"]


@pytest.mark.parametrize("cell", [999_999, -9999, 99, 45, 1_700_000_000])
def test_one_bad_rating_is_a_gap_in_a_fit_and_in_an_update(cell):
    frame = with_cell(LOG, "rating", cell)
    model = Recommender("popular").fit(frame)
    facts = model.summary().to_dict()
    assert facts["liked"] == pytest.approx(LOG.rating.drop(7).mean())
    assert facts["data"]["gaps"] == {"rating off the scale": 1}
    assert model.update(frame[5:9]).summary().to_dict()["last_update"]["gaps"] == {"rating off the scale": 1}
    with pytest.raises(DataError, match="but the model's from 1 to 5"):
        model.update(frame[7:8])


@pytest.mark.parametrize(
    ("fitted", "later"), [(LOG.rating, LOG.rating * 2), (LOG.rating * 2, LOG.rating), (LOG.rating, LOG.rating // 4)]
)
def test_an_update_on_another_scale_is_refused(fitted, later):
    model = Recommender("popular").fit(LOG.assign(rating=fitted))
    for rows in (LOG.assign(rating=later), read_interactions(LOG.assign(rating=later))):
        with pytest.raises(DataError, match=r"The new ratings run from .* Put them on its scale"):
            model.update(rows)


@pytest.mark.parametrize("rating", [1, 0.5, 0, 5, -1])
def test_an_update_of_nothing_but_dislikes_or_likes_is_on_the_scale(rating):
    model = Recommender("popular").fit(LOG).update(LOG.assign(user=99, rating=rating))
    assert model.summary().to_dict()["rows_added"] == 400


PRICES = pd.Series(RANDOM.permutation(400) + 0.5)


@pytest.mark.parametrize("mark", ["?", "-", "—", "NULL", "call us"])
def test_a_mark_among_prices_is_a_gap_for_the_table_estimators(mark):
    table = pd.DataFrame({"shop": [*"ab"] * 200, "price": PRICES.astype(str).mask(PRICES.index == 7, mark)})
    clean = table.assign(price=PRICES.mask(PRICES.index == 7))
    dirty, expected = (
        TableClassifier(epochs=2, random_state=0).fit(X, PRICES > 200).predict_proba(X) for X in (table, clean)
    )
    assert dirty.tolist() == expected.tolist()


def test_codes_that_were_made_text_stay_categories():
    table = pd.DataFrame({"code": ["10", "20"] * 30, "zip": ["007", "?"] * 30, "guest": ["guest", *["5"] * 59]})
    assert list(CategoryEmbedder(epochs=1).fit(table).dims_) == list(table)


@pytest.mark.parametrize("as_file", [False, True])
def test_a_mark_is_a_gap_in_a_table_of_items(write, as_file):
    items = pd.DataFrame(
        {"item": PRICES.index, "price": PRICES, "weight": PRICES.astype(str) + " kg", "since": FORMS["written"]}
    )
    items = with_cell(with_cell(with_cell(items, "price", "?"), "weight", "-"), "since", "N/A")
    source = write(items.to_csv(index=False)) if as_file else items
    features = read_side_table(source, "item", read_interactions(LOG).summary(), pd.Index([1, 2])).features()
    assert [dtype.kind for dtype in features.dtypes] == ["f", "f", "M"] and features.isna().sum().tolist() == [1, 1, 1]


def test_a_barcode_among_quantities_is_a_gap_in_a_fit_and_in_an_update():
    log = LOG[["user", "item", "quantity"]]
    read = read_interactions(log.assign(quantity=log["quantity"].mask(log.index == 5, 4901234567894)))
    assert read.frame["weight"][5] == 2
    assert read.summary().gaps == {"weight out of range": 1}
    model = Recommender("popular").fit(log)
    model.update(pd.DataFrame({"user": [1], "item": [99], "quantity": [4901234567894]}))
    assert "weight out of range: 1" in str(model.summary())
    assert 99 not in model.recommend(0, k=5)["item_id"].tolist()


def test_two_slips_of_the_finger_and_a_word_for_not_rated_are_gaps():
    ratings = LOG["rating"].astype(object).mask(LOG.index < 2, 44).mask(LOG.index == 2, "未評価")
    summary = read_interactions(LOG.assign(rating=ratings)).summary()
    assert summary.gaps == {"blank rating": 1, "rating off the scale": 2}
    assert summary.ranges["rating"] == [1, 5]


@pytest.mark.parametrize("form", ["%y%m%d", "%Y%m%d%H%M%S%f"])
def test_dates_as_digits_that_would_pass_for_epochs_need_their_format(form):
    log = LOG.assign(date=TIMES.dt.strftime(form).str[:17])
    with pytest.raises(DataError, match=f"time_format=.*{form}"):
        read_interactions(log)
    assert read_interactions(log, time_format=form).frame["timestamp"].tolist() == TIMES.tolist()


@pytest.mark.parametrize(
    ("cell", "time"),
    [(202403, "2024-03"), (2024030409, "2024-03-04 09:00"), ("R6.03.04", "2024-03-04"), ("H31/4/30", "2019-04-30")],
)
def test_months_hours_and_eras(cell, time):
    assert read_interactions(LOG.assign(date=cell)).frame["timestamp"][0] == pd.Timestamp(time)


def test_an_epoch_in_an_update_is_no_date_by_chance():
    model = Recommender("popular").fit(LOG.assign(date=1_900_000_000 + LOG.index))
    model.update(LOG[:1].assign(date=1_900_010_100))
    assert "2030-03-17 20:35:00" in str(model.summary())
