import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recsys_emb import Recommender, SettingError

CATALOGUE = [  # most popular first
    (1, "Godfather, The (1972)", "Crime"),
    (2, "Hercules (1997)", "Animation"),
    (3114, "Toy Story 2 (1999)", "Animation"),
    (4, "Death Becomes Her (1992)", "Comedy"),
    (5, "As Good as It Gets (1997)", "Comedy"),
    (6, "Spider-Man 2 (2004)", "Action"),
    (7, "Space Jam (1996)", "Animation|Comedy"),
    (8, "Alien (1979)", "Horror|Space"),
    (9, "Aliens (1986)", "Action|Horror|Space"),
    (10, "Mug, red", "Kitchen"),
    (11, "Blue mugs", "Kitchen"),
    (12, "Godfather: Part II, The (1974)", "Crime"),
    (300, "Fast & Furious (2009)", "Action"),
    (14, "【送料無料】 北海道産 カマンベールチーズ 100g", "食品"),
    (15, "【送料無料】チーズ", "食品"),
    (16, "USBケーブル2m", "家電"),
    (17, "Ocean's Eleven (2001)", "Crime"),
    (18, "Toy Story 3 (2010)", "Animation"),
    (19, "Her (2013)", "Drama"),
    (20, "It (2017)", "Horror"),
    (21, "WALL·E (2008)", "Animation|Space"),
    (22, "Spider-Man (2002)", "Action"),
    (23, "300 (2007)", "Action"),
    (24, "Amélie ★ (2001)", "Comedy"),
    (25, "Star Wars: Episode V (1980)", "Fantasy"),
    (26, "Star Wars: Episode I (1999)", "Fantasy"),
    (27, "Bread knife", "Kitchen"),
    (28, "C++ Primer", "Books"),
    (29, "C# in Depth", "Books"),
    (30, "2001: A Space Odyssey (1968)", "Drama"),
]


@pytest.fixture(scope="module")
def films():
    items = pd.DataFrame(CATALOGUE, columns=["item_id", "title", "genres"])
    rows = [(user, item) for place, item in enumerate(items.item_id) for user in range(len(items) - place)]
    return Recommender("popular").fit(pd.DataFrame(rows, columns=["user", "item"]), items=items)


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("Her", [19, 4, 2, 1, 12]),
        ("it", [20, 5]),
        ("Toy Story 3", [18]),
        ("toy story 2", [3114]),
        ("toy story 201", [18]),
        ("episode 1", [26]),
        ("star wars 5", [25]),
        ("godfather 1", [1, 12]),
        ("knives", [27]),
        ("toy stroy", [3114, 18]),
        ("spiderman", [22, 6]),
        ("spider man", [22, 6]),
        ("wall-e", [21]),
        ("walle", [21]),
        ("red mugs", [10]),
        ("mug", [10, 11]),
        ("aliens", [9, 8]),
        ("the godfather", [1, 12]),
        ("godfater", [1, 12]),
        ("godfather 2", [12]),
        ("fast and furious", [300]),
        ("oceans", [17]),
        ("AMELIE", [24]),
        ("★", [24]),
        ("space horror", [8, 9]),
        ("space", [7, 30, 8, 9, 21]),
        ("2001", [30, 17, 24]),
        ("300", [23, 300]),
        ("3114", [3114]),
        ("ちーず", [15, 14]),
        ("ﾁｰｽﾞ 食品", [15, 14]),
        ("北海道のチーズ", [14]),
        ("カマンベル", [14]),
        ("usb けーぶる", [16]),
        (".*", []),
        ("zebra", []),
    ],
)
def test_whole_names_come_first_and_slips_are_forgiven(films, query, found):
    table = films.search(query)
    assert table.item_id.tolist() == found and table.attrs["total"] == len(found)


def test_punctuation_breaks_a_tie(films):
    assert [films.search(query, 2).item_id.tolist() for query in ("c#", "c++")] == [[29, 28], [28, 29]]


def test_the_total_counts_what_is_not_shown_and_no_query_matches_all(films):
    table = films.search("", 2, columns="genres")
    assert table.attrs["total"] == len(CATALOGUE) and list(table) == ["item_id", "rank", "name", "genres"]
    assert table.item_id.tolist() == [1, 2] and table["rank"].tolist() == [1, 2]


def test_a_user_orders_equally_close_matches_but_a_whole_name_stays_first(clubs):
    items = pd.DataFrame({"item_id": range(40), "name": ["Tea", *(f"Tea {item}" for item in range(1, 40))]})
    model = Recommender("als", dim=4, penalty=9, confidence=9, epochs=4).fit(clubs, items=items)
    found = model.search("tea", 8, user=2).item_id.tolist()
    assert found == [0, *model.rank(range(1, 40), user=2).item_id[:7]] and {item // 10 for item in found[1:]} == {2}
    assert model.search("tea", user="nobody").equals(model.search("tea"))


@given(st.text(st.characters(exclude_categories=()), max_size=30))
def test_any_text_is_a_query(films, query):
    assert len(films.search(query, 3)) <= 3


@pytest.mark.parametrize("query", [None, ["tea"], "a" * 201])
def test_what_is_no_query_is_refused(films, query):
    with pytest.raises(SettingError, match="at most 200 characters"):
        films.search(query)
