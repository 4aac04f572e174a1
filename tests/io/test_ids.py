"""An ID is the same one from every source and in every call."""

import uuid
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest

from recsys_emb import DataError, RatingModel, Recommender, ranking_metrics, read_interactions
from recsys_emb.core.encoder import IdEncoder

UUIDS = [uuid.UUID(int=5), uuid.UUID("550e8400-e29b-41d4-a716-446655440000")]


def users_of(source):
    return read_interactions(source).frame.user_id.tolist()


def log(users):
    return pd.DataFrame({"user": users, "item": "tea"})


def as_file(write, users):
    return write("user,item\n" + "".join(f"{user},tea\n" for user in users))


@pytest.mark.parametrize(
    "cell", ["4.90123E+12", "5E+12", '"4,90123E+12"', "1.2345678901234568e+16", "9007199254740994.0"]
)
def test_a_rounded_id_is_refused_in_a_log_and_in_a_list(write, cell):
    path = as_file(write, ["7", cell])
    model = Recommender("popular").fit(log([7]))
    for read in (read_interactions, model.update, model.score, model.forget):
        with pytest.raises(DataError, match=r"line 3.*rounded"):
            read(path)


def test_rounded_ids_are_refused_after_pandas_has_read_them(write):
    path = as_file(write, ["4.90121E+12", "4.90122E+12", "4.90123E+12"])
    for frame in (pd.read_csv(path), pd.read_csv(path, dtype=str)):
        with pytest.raises(DataError, match="rounded"):
            read_interactions(frame)
    assert users_of(log([4901234567894.0, 1e12])) == [4901234567894, 10**12]


def test_a_whole_number_is_one_id_however_it_is_written(write, tmp_path):
    assert users_of(as_file(write, ["1.0", "1", " 1.000 ", "1e+05"])) == [1, 1, 1, 100_000]
    decimals = pa.array([Decimal(1), Decimal(10**20)], pa.decimal128(38, 9))
    pa.parquet.write_table(pa.table({"user": decimals, "item": [1, 2]}), tmp_path / "a.parquet")
    assert users_of(tmp_path / "a.parquet") == ["1", str(10**20)]
    assert users_of(log([Decimal("1.000000000"), Decimal("2E+1")])) == [1, 20]


def test_outer_spaces_are_no_part_of_an_id_in_a_dataframe():
    assert users_of(log(["ann", " ann", "ann\u3000", "a nn"])) == ["ann", "ann", "ann", "a nn"]


@pytest.mark.parametrize("spell", [float, "{}.0".format, " {} ".format, lambda number: Decimal(f"{number}.000")])
def test_every_call_takes_every_spelling(clubs, spell):
    def answers(spell):
        vectors = pd.DataFrame({"x": [1.0, 2]}, [spell(1), spell(2)])
        model = Recommender("als", epochs=1, penalty=1, confidence=1).fit(clubs[:70], item_vectors=vectors)
        pairs = pd.DataFrame({"user": [spell(1)], "item": [spell(2)]})
        return [
            model.recommend(spell(1), only=[spell(30), spell(31)], exclude=spell(31)).to_dict(),
            model.recommend([spell(1)], k=40, exclude=pairs).to_dict(),
            model.recommend_for([spell(2)]).to_dict(),
            model.similar_items(spell(2)).to_dict(),
            model.score(pairs).tolist(),
            RatingModel(dim=1).fit(clubs[:70].assign(rating=range(70))).predict(pairs).tolist(),
            ranking_metrics(pairs, pd.DataFrame({"user": [1], "item": [2]})),
            repr(model.forget(spell(1))),
        ]

    assert answers(spell) == answers(int)


def test_ids_that_an_earlier_release_stored_with_their_points_and_spaces_are_still_found():
    encoder = IdEncoder.from_categories(["7.0", " a", "a", "8.0"])
    assert encoder.transform(["7.0", 7, " a", "a", "8", 9]).tolist() == [2, 2, 3, 4, 5, 1]
    assert len(encoder.extend([7, 8])) == 6


@pytest.mark.parametrize("mark", ["NULL", "null", "nan", "\\N", "NA", "None", "#N/A", "-"])
def test_a_mark_among_integers_is_no_customer(write, mark):
    for source in (as_file(write, [1, mark, 2, 3]), log(["1", mark, "2", "3"])):
        read = read_interactions(source)
        assert len(read) == 3 and read.summary().dropped == {"blank user": 1}
    assert users_of(as_file(write, [1, mark, 2, 3])) == [1, 2, 3]
    assert repr(Recommender("popular").fit(log([1])).update(as_file(write, [1, mark]))).endswith("1 user, 1 item>")


def test_among_codes_only_a_null_is_a_gap_and_among_words_not_even_that(write):
    assert users_of(as_file(write, ["C1", "NULL", "NA", "C2"])) == ["C1", "NA", "C2"]
    assert users_of(as_file(write, ["ann", "nan", "NULL", "\\N"])) == ["ann", "nan", "NULL"]


@pytest.mark.parametrize(
    ("fitted", "later", "users"),
    [
        (["007", "042", "100"], [7, 100, 9], ["007", "009", "042", "100"]),
        (["007", "0042", "A1"], [7, 42], ["0042", "007", "A1"]),
        ([7, 42], ["007", "042", "009"], ["42", "7", "9"]),
        (["007", "7"], [7], ["007", "7"]),
        (["007", "042"], ["042", "7"], ["007", "042", "7"]),
    ],
)
def test_an_update_that_lost_its_leading_zeros_has_the_same_users(write, fitted, later, users):
    for rows in (as_file(write, later), read_interactions(log(later))):
        model = Recommender("popular").fit(log(fitted)).update(rows)
        assert sorted(model.recommend(repeats=True).user_id.astype(str)) == users


@pytest.mark.parametrize("fitted", [["07", "007"], ["7", "007", "042"]])
def test_lost_zeros_that_fit_two_users_are_refused_and_the_model_is_kept(command, write, tmp_path, fitted):
    Recommender("popular").fit(log(fitted)).save(tmp_path / "m")
    before = (tmp_path / "m").read_bytes()
    as_file(write, [7, 42])
    assert "lost their leading zeros, and '7' could be" in command("update m data.csv", 2).err
    assert (tmp_path / "m").read_bytes() == before


def test_a_table_of_items_and_a_list_that_lost_their_zeros_match():
    rows = pd.DataFrame({"user": 1, "item": ["007", "042", "100"]})
    model = Recommender("popular").fit(rows, items=pd.DataFrame({"item": [7, 42, 100], "name": [*"abc"]}))
    lists = model.recommend(1, repeats=True, only=pd.DataFrame({"item": [7, 100]}))
    assert lists[["item_id", "name"]].to_numpy().tolist() == [["007", "a"], ["100", "c"]]


def test_a_uuid_is_its_text_from_every_source(tmp_path):
    as_bytes = pa.array([user.bytes for user in UUIDS], pa.binary(16))
    for number, column in enumerate([as_bytes, as_bytes.cast(pa.uuid())]):
        pa.parquet.write_table(pa.table({"user": column, "item": [1, 2]}), tmp_path / f"{number}.parquet")
    for source in (log(UUIDS), pl.DataFrame({"user": UUIDS, "item": [1, 2]}), *tmp_path.iterdir()):
        assert users_of(source) == list(map(str, UUIDS))


@pytest.mark.parametrize("name", ["item_id", "ref", None])
@pytest.mark.parametrize("index", [pd.RangeIndex(1, 5), pd.Index([4, 1, 3, 2])])
def test_ids_in_an_index_that_pandas_saved(tmp_path, name, index):
    rows = pd.DataFrame({"user": 1, "item": [1, 2, 3, 4]})
    items = pd.DataFrame({"price": [300, 100, 200, 500], "name": [f"tea {item}" for item in index]}, index.rename(name))
    items.to_parquet(tmp_path / "a.parquet")
    for source in (items, tmp_path / "a.parquet", pa.Table.from_pandas(items)):
        assert Recommender("popular").fit(rows, items=source).catalogue().name[3] == "tea 3"


def test_an_index_and_a_first_column_that_could_each_be_the_ids_are_asked_about():
    items = pd.DataFrame({"shelf": [3, 2, 1], "name": [*"abc"]}, pd.RangeIndex(1, 4))
    with pytest.raises(DataError, match=r"its index and column 'shelf' could each hold the IDs.*'item_id'"):
        Recommender("popular").fit(pd.DataFrame({"user": 1, "item": [1, 2, 3]}), items=items)


def test_a_month_that_lost_its_zeros_has_the_users_of_the_others(write):
    paths = [write("user,item\n007,a\n008,b\n", "march.csv"), write("user,item\n7,b\n8,a\n9,a\n", "april.csv")]
    assert read_interactions(paths).frame["user_id"].tolist() == ["007", "008", "007", "008", "009"]


@pytest.mark.parametrize("spelled", [["00001", *map(str, range(2, 21))], [f"{user:08}" for user in range(1, 21)]])
def test_an_update_that_is_mostly_padded_in_another_way_has_no_new_users(spelled):
    users = [f"{user:05}" for user in range(1, 21)]
    model = Recommender("popular").fit(pd.DataFrame({"user": users, "item": "a"}))
    model.update(pd.DataFrame({"user": spelled, "item": "b"}))
    assert model.recommend(users).empty


def test_zeros_that_an_export_guards_with_a_formula(write):
    assert read_interactions(write('user,item\n="007",a\n="042",b\n')).frame["user_id"].tolist() == ["007", "042"]


@pytest.mark.parametrize("members", [[1, 2, 3], ["C1", "C2", "C3"]])
def test_guests_are_not_one_customer(members):
    read = read_interactions(pd.DataFrame({"会員番号": [*members, "非会員", "非会員"], "商品コード": "a"}))
    assert read.frame["user_id"].astype(str).tolist() == list(map(str, members))


def test_ids_with_a_point_that_a_float_has_rounded_are_refused():
    with pytest.raises(DataError, match="rounded"):
        read_interactions(pd.DataFrame({"user": [1234567890.1700123456, 1234567891.1700123457], "item": "a"}))
