import numpy as np
import pandas as pd
import pytest
from named_methods import METHODS
from pandas.testing import assert_frame_equal
from servers import serving

from recsys_emb import DataError, Recommender, SettingError

LOGS = {"ratings.csv": {}, "events.csv": {}, "invoices.csv": {"repeats": True}}


@pytest.fixture(scope="module", params=LOGS)
def case(request, sample):
    """A model of a sample log, its rows, and the name of their column of users."""
    rows = pd.read_csv(sample / request.param)
    model = Recommender(dim=8, effort="quick", device="cpu", **LOGS[request.param]).fit(rows)
    return model, rows, model.summary().to_dict()["data"]["columns"]["user"]


def assert_same_lists(ours, theirs):
    assert_frame_equal(ours, theirs.drop(columns="user_id"), atol=1e-4)


def test_with_no_new_items_it_is_recommend(case):
    model, rows, user_column = case
    for user in [*rows[user_column].dropna().unique()[:5], "stranger"]:
        assert_same_lists(model.recommend_for([], user=user, explain=True), model.recommend(user, explain=True))
        assert_same_lists(
            model.recommend_for(["unknown"], user=user, repeats=True), model.recommend(user, repeats=True)
        )


def test_a_whole_history_as_a_newcomers_is_recommend(case):
    model, rows, user_column = case
    for user in rows[user_column].value_counts().index[:10]:
        own = rows[rows[user_column] == user]
        assert_same_lists(model.recommend_for(own.drop(columns=user_column)), model.recommend(user))
    with pytest.raises(DataError, match="one person's"):
        model.recommend_for(rows)


@pytest.mark.parametrize("method", METHODS)
def test_a_history_as_a_list_or_on_top_of_its_start_is_recommend_too(clubs, method):
    model = Recommender(method, dim=8, effort="quick", **({"epochs": 2} if method == "sequence" else {}))
    timed = clubs.assign(timestamp=1_700_000_000 + clubs.index % 7)
    twin = timed[:4].assign(user_id=999)
    model.fit(pd.concat([timed, twin]))
    items = clubs.item_id[:7].tolist()
    assert_same_lists(model.recommend_for(items), model.recommend(0))
    assert_same_lists(model.recommend_for(items[4:], user=999), model.recommend(0))


def test_a_known_users_clicks_count_at_once_and_change_nothing(fitted):
    model = fitted("auto")
    before = model.recommend(0)
    lists = model.recommend_for([10, 11, 12, 13, 14], 8, user=0)
    assert set(lists.item_id // 10) == {0, 1} and not lists.item_id.between(10, 14).any()
    assert model.recommend(0).equals(before)


def test_only_the_goal_and_a_no_keep_an_item_of_the_basket_out(fitted):
    lists = fitted("als").recommend_for([1, 2, 3, 4], 40, events=["view", "カート", "purchase", "dislike"])
    assert set(range(40)) - set(lists.item_id) == {3, 4}
    assert len(fitted("als").recommend_for([1, 2], 40, repeats=True)) == 40


def test_by_default_a_model_of_repeats_offers_earlier_items_and_not_the_baskets(clubs):
    model, own = Recommender("als", dim=8, repeats=True).fit(clubs), clubs.item_id[:7].tolist()
    assert set(range(40)) - set(model.recommend_for(own[:1], 40, user=0).item_id) == {own[0]}
    assert set(range(40)) - set(model.recommend_for([39], 40, user=0, repeats=False).item_id) == {39, *own}


def test_many_baskets_take_their_users_and_events_in_order_or_by_key(fitted):
    model, baskets = fitted("auto"), {"a": [11], "b": [21, 22], "c": []}
    users, events = {"c": 2, "a": None, "b": 0}, {"a": "view", "b": ["view", "dislike"], "c": None}
    alone = [
        model.recommend_for(baskets[key], user=users[key], events=events[key]).assign(basket=key) for key in baskets
    ]
    together = model.recommend_for_each(baskets, users=pd.Series(users), events=events)
    assert_frame_equal(together, pd.concat(alone, ignore_index=True)[together.columns], atol=1e-5)
    assert together.equals(model.recommend_for_each(baskets, users=[None, 0, 2], events=list(events.values())))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"events": ["view"]}, "each of the 2 items"),
        ({"events": "veiw"}, "no type of event"),
        ({"events": {1: "view"}}, "not a dict"),
        ({"user": [1, 2]}, "one user"),
        ({"lookalikes": False}, "names"),
    ],
)
def test_what_cannot_be_used_is_refused(fitted, options, message):
    with pytest.raises((DataError, SettingError), match=message):
        fitted("als").recommend_for([1, 2], **options)


def test_users_must_match_the_baskets(fitted):
    with pytest.raises(DataError, match="each of the 2 baskets"):
        fitted("als").recommend_for_each([[1], [2]], users=[1])
    with pytest.raises(DataError, match="nothing for the basket 'b'"):
        fitted("als").recommend_for_each({"a": [1], "b": [2]}, users={"a": 1})


@pytest.mark.parametrize(
    "names",
    [
        ["Alarm clock bakelike green", "ALARM CLOCK BAKELIKE RED", "Green battery pack"],
        ["置き時計 グリーン", "置き時計（レッド）", "グリーン乾電池パック"],
    ],
)
def test_lookalikes_can_be_left_out(names):
    rows = pd.DataFrame({"order_id": np.repeat(range(9), 3), "sku": [0, 1, 2] * 9, "item_name": names * 9})
    model = Recommender().fit(rows)
    assert sorted(model.recommend_for([0]).item_id) == [1, 2]
    assert model.recommend_for_each([[0], [2], []], lookalikes=False).groupby("basket").size().tolist() == [1, 2, 3]
    assert model.recommend_for([0], lookalikes=False).item_id.tolist() == [2]


@pytest.mark.parametrize("method", METHODS)
def test_rank_gives_every_candidate_in_the_order_of_recommend_and_the_unknown_last(fitted, method):
    model, candidates = fitted(method), ["z", *range(39, -1, -1), "3", "a"]
    ranked, lists = model.rank(candidates, user=1), model.recommend(1, 40, repeats=True)
    assert ranked["rank"].tolist() == list(range(1, 43)) and ranked.item_id[40:].tolist() == ["z", "a"]
    assert ranked.score[40:].isna().all() and np.allclose(ranked.score[:40], lists.score, atol=1e-5)
    assert np.allclose(ranked[:40].set_index("item_id").score[lists.item_id], lists.score, atol=1e-5)


def test_rank_takes_a_basket_or_nobody(fitted):
    model = fitted("als")
    assert model.rank([5, 25], basket=[21, 22]).item_id.tolist() == [25, 5]
    assert model.rank([5, 25], basket=[1, 21, 22], events=["purchase", "dislike", "dislike"]).item_id.tolist() == [
        5,
        25,
    ]
    assert set(model.rank([5, 25]).source) == {"popular"} and model.rank([]).empty
    assert model.rank([404, 403], user=1).item_id.tolist() == [404, 403]


def test_a_table_of_pairs_gives_each_user_their_own(fitted):
    pairs = pd.DataFrame({"user_id": [1, 0, 1, 777, 0, 1], "item_id": [5, 15, 404, 5, 5, 15]})
    ranked = fitted("als").rank(pairs)
    expected = [[1, 15, 1], [1, 5, 2], [1, 404, 3], [0, 5, 1], [0, 15, 2], [777, 5, 1]]
    assert ranked[["user_id", "item_id", "rank"]].to_numpy().tolist() == expected
    with pytest.raises(SettingError, match="names its own users"):
        fitted("als").rank(pairs, user=1)


def test_the_command_ranks_and_takes_a_users_basket(fitted, command, write):
    fitted("als").save("m")
    assert [line[:3] for line in command("rank m 404 5 15 --user 1").out.splitlines()[1:]] == ["15,", "5,2", "404"]
    write("user_id,item_id\n0,15\n0,5\n")
    assert command("rank m --candidates data.csv").out.splitlines()[1].startswith("0,5,1,")
    expected = fitted("als").recommend_for([11], 1, user=0, events="view").item_id[0]
    assert command("recommend m 0 --basket 11 --event view -k 1").out.splitlines()[1].startswith(f"{expected},")
    assert "once for each" in command("recommend m --basket 1 --basket 2 --rating 5", status=2).err


def test_a_number_finds_a_user_with_leading_zeros_whatever_else_is_asked(clubs, tmp_path):
    model = Recommender("als", dim=4, penalty=9, confidence=9, epochs=2).fit(
        clubs.assign(user_id=clubs.user_id.map("{:03}".format))
    )
    sources = model.recommend_for_each([[]] * 4, 1, users=[7, "7", "007", None]).source
    assert sources.tolist() == ["personal", "popular"] * 2
    model.save(tmp_path / "m")
    with serving(tmp_path / "m") as server:
        assert server.items("/rank", {"candidates": [1], "user": 7})[0]["source"] == "personal"
        assert server.items("/recommendations", {"items": [1, 2], "events": ["view", None]})
        status, answer = server.send("/recommendations", {"items": [1], "events": [1.5]})
    assert status == 422 and "function" not in answer["detail"]
