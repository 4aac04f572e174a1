import numpy as np
import pandas as pd
import pytest

from recsys_emb import DataError, Recommender, SettingError, read_interactions

ITEMS = ["green tea", "pot", "cup", "tray", "whisk", "bowl"]
LISTS = {user + 100: np.random.default_rng(user).permutation(ITEMS)[: 1 + user % 4].tolist() for user in range(30)}
PAIRS = [[user, item] for user, items in LISTS.items() for item in items]
RATINGS = pd.DataFrame(PAIRS, columns=["user_id", "item_id"]).assign(rating=lambda frame: 1.0 + frame.index % 5)
WIDE = RATINGS.pivot(index="user_id", columns="item_id", values="rating")


def contents(source, **options):
    return read_interactions(source, **options).frame.to_numpy(object).tolist()


def lines(form):
    return "".join(form(user, items) + "\n" for user, items in LISTS.items())


def codes(items):
    return [str(ITEMS.index(item) + 50) for item in items]


@pytest.mark.parametrize(
    "text",
    [
        lines(lambda _, items: ",".join(items)),
        lines(lambda _, items: ";".join(items + [""] * (4 - len(items)))),
        "Item 1,Item 2,Item 3,Item 4\n" + lines(lambda _, items: ",".join(items + [""] * (4 - len(items)))),
        lines(lambda _, items: "\t".join([str(len(items)), *items])),
        "sep=,\n# Exported: 2024-03-04\n" + lines(lambda _, items: ",".join(items)),
    ],
    ids=["ragged", "padded", "header", "counts first", "notes"],
)
def test_baskets(write, text):
    with pytest.raises(DataError, match="layout="):
        read_interactions(write(text))
    assert contents(write(text), layout="baskets") == [[user - 100, item] for user, item in PAIRS]


@pytest.mark.parametrize(
    "text",
    [
        lines(lambda user, items: " ".join([str(user), *codes(items)])),
        "user_id,items\n" + lines(lambda user, items: ",".join([str(user), *codes(items)])),
        "user_id,item_id\n" + lines(lambda user, items: f"{user},{' '.join(codes(items))}"),
        lines(lambda user, items: f"{user}\t{'|'.join(codes(items))}"),
        lines(lambda user, items: f'{user},"{codes(items)}"'),
    ],
    ids=["spaces", "header", "one cell", "bars", "printed"],
)
def test_lists(write, text):
    with pytest.raises(DataError, match="layout="):
        read_interactions(write(text))
    assert contents(write(text), layout="lists") == [[user, ITEMS.index(item) + 50] for user, item in PAIRS]


def test_lists_of_one_length_are_not_taken_for_ratings(write):
    path = write("".join(f"{user} {user % 7} {user % 5 + 1} {user % 3}\n" for user in range(100, 130)))
    with pytest.raises(DataError, match="layout="):
        read_interactions(path)
    assert len(contents(path, layout="lists")) == 90


def test_lists_in_a_dataframe():
    frame = pd.DataFrame({"user": list(LISTS), "history": list(LISTS.values()), "town": "Nara"})
    padded = pd.DataFrame(
        [[*items, None, None, None][:4] for items in LISTS.values()], pd.Index(list(LISTS), name="user_id")
    )
    for source in (frame, frame.set_index("user"), frame[["town", "history", "user"]], padded, padded.reset_index()):
        assert contents(source, layout="lists") == PAIRS


def test_a_first_basket_of_usual_names_is_not_a_header(write):
    assert len(contents(write("book,game\ngame,song\nbook\n"), layout="baskets")) == 5


@pytest.mark.parametrize("empty", [np.nan, 0, 99, -1])
def test_a_wide_matrix_however_it_marks_its_empty_cells(write, tmp_path, empty):
    matrix, expected = WIDE.fillna(empty), sorted(RATINGS.to_numpy(object).tolist())
    matrix.to_parquet(tmp_path / "a.parquet"), matrix.to_excel(tmp_path / "a.xlsx")
    texts = write(matrix.to_csv()), write(matrix.rename_axis(None).to_csv(), "no name.csv")
    for source in (matrix, matrix.reset_index(), matrix.rename_axis(None), *texts, *tmp_path.glob("a.*")):
        with pytest.raises(DataError, match="layout="):
            read_interactions(source)
        assert contents(source, layout="wide") == expected, source


def test_a_wide_matrix_whose_items_are_numbers(write):
    matrix = WIDE.set_axis(range(50, 56), axis=1)
    assert contents(write(matrix.to_csv()), layout="wide") == contents(matrix, layout="wide")
    assert {item for _, item, _ in contents(matrix, layout="wide")} == set(range(50, 56))


@pytest.mark.parametrize("kind", [bool, int])
def test_a_matrix_of_yes_and_no_has_no_ratings(write, kind):
    path = write(WIDE.notna().astype(kind).to_csv(index=False))
    assert contents(path, layout="wide") == sorted([user - 100, item] for user, item in PAIRS)


def test_a_matrix_with_no_header_whose_rows_start_with_their_counts(write):
    matrix = (WIDE - 2.5).fillna(99)
    path = write(matrix.set_axis(WIDE.count(axis=1)).to_csv(header=False))
    with pytest.raises(DataError, match="layout="):
        read_interactions(path)
    frame = read_interactions(path, layout="wide").frame
    assert frame.nunique().tolist() == [30, 6, 5] and len(frame) == len(PAIRS) and frame.rating.max() == 2.5


def test_the_values_of_a_matrix_can_be_named_as_amounts():
    assert list(read_interactions(WIDE, layout="wide", weight="value").frame) == ["user_id", "item_id", "weight"]


def test_later_baskets_are_new_baskets(write, tmp_path):
    Recommender("popular").fit(write("tea,pot\ntea\n"), layout="baskets").save(tmp_path / "a.model")
    model = Recommender.load(tmp_path / "a.model")
    assert model.update(write("cup,pot\n")).recommend(2).item_id.tolist() == ["tea"]
    assert model.summary().to_dict()["users"] == 3


def test_the_command_takes_a_layout(command, write):
    write("tea,pot\ntea\n")
    assert "3 read, 3 kept" in command("fit data.csv --layout baskets --method popular -o m").err


def test_an_unknown_layout_is_refused(write):
    with pytest.raises(SettingError, match="baskets"):
        read_interactions(write("1,2\n"), layout="basket")


@pytest.mark.parametrize("name", ["All", "Grand Total", "総計"])
def test_totals_of_a_pivot_table_are_no_user_and_no_item(write, name):
    pivot = RATINGS.pivot_table("rating", "user_id", "item_id", "sum", margins=True, margins_name=name)
    assert contents(pivot, layout="wide") == contents(WIDE, layout="wide")
    assert contents(write(pivot.to_csv()), layout="wide") == contents(WIDE, layout="wide")


def test_a_pivot_table_may_name_its_values_above_its_items(write):
    coded = RATINGS.assign(item_id=RATINGS["item_id"].map(ITEMS.index) + 50)
    pivot = coded.pivot_table(["rating"], "user_id", "item_id")
    expected = coded.sort_values(["user_id", "item_id"]).to_numpy(object).tolist()
    from_excel = "合計 / 評価,列ラベル,,,,,\n" + pivot["rating"].rename_axis("行ラベル").to_csv()
    assert contents(write(from_excel), layout="wide") == expected
    assert contents(write(pivot.to_csv()), layout="wide") == expected
    assert contents(pivot, layout="wide") == expected


def test_one_blank_does_not_make_events_of_a_matrix_of_zeros():
    zeros = WIDE.fillna(0)
    zeros.iloc[0, np.flatnonzero(WIDE.iloc[0].isna())[0]] = np.nan
    assert contents(zeros, layout="wide") == contents(WIDE, layout="wide")
