import numpy as np
import pandas as pd
import pytest

from recsys_emb import DataError, Recommender, SettingError, evaluate


def rows_of(*events):
    return pd.DataFrame(events, columns=["user", "item", "event"])


def taken(model):
    return {name: facts["role"] for name, facts in model.summary().to_dict()["event_types"].items()}


def standing(*types, **options):
    """The strength of an item that had these events, and whether it is seen."""
    rows = rows_of(*((1, "a", name) for name in types), (2, "b", "purchase"))
    model = Recommender("popular", **options).fit(rows)
    return round(float(model._model.histories.weights[0]), 2), "a" not in model.recommend(1).item_id.tolist()


@pytest.fixture(scope="module")
def funnel():
    """200 users browse at random, and buy from their club of 10. The last of 5 items in a cart is not bought yet."""
    random, rows = np.random.default_rng(0), []
    for user in range(200):
        bought = user % 4 * 10 + random.permutation(10)[:5]
        rows += [(user, item, "view", random.integers(20)) for item in random.integers(40, 100, 8)]
        rows += [(user, item, "cart", 4 * turn) for turn, item in enumerate(bought)]
        rows += [(user, item, "purchase", 4 * turn + 6) for turn, item in enumerate(bought[:4])]
    frame = pd.DataFrame(rows, columns=["user", "item", "event", "day"])
    return frame.assign(date=pd.Timestamp("2024-01-01") + pd.to_timedelta(frame.pop("day"), "D"))


@pytest.fixture(scope="module")
def model(funnel):
    return Recommender(dim=8, effort="quick", device="cpu").fit(funnel)


@pytest.mark.parametrize(
    ("types", "expected"),
    [
        (["view"], (0.25, False)),
        (["view", "view", "view"], (0.5, False)),
        (["view", "cart", "view"], (0.5, False)),
        (["view", "purchase", "view", "view"], (1, True)),
        (["cart", "remove_from_cart", "view"], (-0.3, True)),
        (["cart", "remove_from_cart", "cart"], (0.79, False)),
        (["purchase", "remove_from_cart"], (1, True)),
        (["purchase", "return", "view"], (-1, True)),
        (["dislike", "purchase"], (1, True)),
    ],
)
def test_what_stands_of_a_pairs_events(types, expected):
    assert standing(*types) == expected


def test_the_goal_and_the_noes_can_be_named():
    assert standing("Cart", goal="cart") == (1, True)
    assert standing("scan", negative=["scan"]) == (-1, True)
    assert standing("dislike", negative=[]) == (0.02, False)


@pytest.mark.parametrize(
    ("types", "goals"),
    [
        (["view", "click"], ["click"]),
        (["閲覧", "カート", "購入", "purchase", "返品"], ["purchase", "購入"]),
        (["scan", "view"], ["view"]),
        (["scan", "dislike"], ["scan"]),
    ],
)
def test_the_goal_is_the_strongest_known_type(types, goals):
    roles = taken(Recommender().fit(rows_of(*((1, item, name) for item, name in enumerate(types)))))
    assert sorted(name for name, role in roles.items() if role == "goal") == goals


def test_unknown_types_are_refused_until_the_goal_is_named():
    rows = rows_of((1, "a", 1), (1, "b", 4), (2, "a", 4), (2, "b", 1))
    with pytest.raises(DataError, match=r"'1', '4'.*goal="):
        Recommender().fit(rows)
    assert taken(Recommender(goal=4).fit(rows)) == {"1": "signal", "4": "goal"}
    with pytest.raises(SettingError, match=r"'buy' is no type.*'1', '4'"):
        Recommender(goal="buy").fit(rows)
    with pytest.raises(SettingError, match="these rows have none"):
        Recommender(goal=4).fit(rows[["user", "item"]])
    with pytest.raises(SettingError, match="both"):
        Recommender(goal="a", negative="A")


def test_what_is_bought_comes_before_what_is_only_viewed_or_removed():
    steps = [("tea", "view"), ("kettle", "purchase"), ("cup", "view"), ("cup", "view"), ("mug", "remove_from_cart")]
    model = Recommender().fit(
        rows_of(*((user, *step) for user in range(15) for step in steps), (99, "tea", "purchase"))
    )
    assert model.recommend(99).item_id.tolist() == ["kettle", "cup", "mug"]
    assert "remove_from_cart: a no" in str(model.summary()) and "view: counts for 0.25" in str(model.summary())


def test_the_search_learns_that_carts_are_bought_and_views_say_nothing(model, funnel):
    waiting = funnel[funnel.event == "cart"].groupby("user").item.last()
    assert (model.recommend(k=1).item_id.to_numpy() == waiting.to_numpy()).mean() > 0.95
    assert (model.recommend(k=6).item_id < 40).mean() > 0.9


def test_the_search_learns_what_a_type_is_worth():
    """Views mislead: a user views the next club's items."""
    random, rows = np.random.default_rng(0), []
    for user in range(300):
        rows += [(user, user % 6 * 10 + item, "purchase") for item in random.permutation(10)[:4]]
        rows += [(user, (user + user // 6) % 6 * 10 + item, "cart") for item in random.permutation(10)[:9]]
    facts = Recommender("neighbours").fit(rows_of(*rows)).summary().to_dict()
    assert facts["event_types"]["cart"]["worth"] < 0.5


def test_only_the_goal_is_relevant_and_the_rule_of_marked_items_is_a_baseline(funnel):
    result = evaluate(funnel, model=Recommender("popular"), holdout="2024-01-18", k=2)
    last = funnel[funnel.event == "purchase"].groupby("user").item.last()
    assert result.tested.judged.set_index("user_id").item_id.to_dict() == last.to_dict()
    assert result.table.hit_rate["marked"] == 1 and result.baseline == "marked" and result.goal == ["purchase"]


@pytest.mark.parametrize("split", ["random", "last"])
def test_a_split_holds_out_the_goal_and_not_what_led_to_it(funnel, split):
    tested = evaluate(funnel, model=Recommender("popular"), split=split).tested
    assert len(tested.judged.merge(tested.train[tested.train.event_type == "cart"])) == len(tested.judged) > 100


def test_an_update_takes_new_types_and_a_file_keeps_them(reloaded):
    model = Recommender().fit(rows_of((1, "a", "view"), (1, "b", "click"), (2, "c", "click"), (2, "d", "click")))
    later = rows_of((1, "c", "purchase"), (1, "d", "scan"), (1, "a", "dislike"))
    model = reloaded(reloaded(model).update(later))
    roles = {"click": "goal", "view": "signal", "purchase": "goal", "scan": "signal", "dislike": "negative"}
    assert taken(model) == roles and model.recommend(1).item_id.tolist() == ["d"]
    assert model.update(later).summary().to_dict()["last_update"]["rows_kept"] == 0
    with pytest.raises(DataError, match="fitted with events"):
        model.update(later[["user", "item"]])


def test_views_are_not_taken_for_purchases_by_a_model_without_types():
    later = rows_of((1, "b", "view"), (2, "b", "purchase"))
    with pytest.raises(DataError, match="fitted without any"):
        Recommender().fit(later[["user", "item"]]).update(later)
    assert len(Recommender().fit(later[:1], event=False).update(later).catalogue()) == 1


def test_the_same_lists_come_from_a_file(model, reloaded):
    assert reloaded(model).recommend(explain=True).equals(model.recommend(explain=True))


def test_the_command_takes_the_column_the_goal_and_live_events(command, write):
    write("user,item,step\n1,a,A\n1,b,B\n2,a,A\n2,c,C\n2,b,B\n")
    assert "goal=" in command("fit data.csv -o m --event step", status=2).err
    assert "c: a no" in command("fit data.csv -o m --event step --goal B --negative C").err
    assert "\na," in command("recommend m --basket a --event A").out
    assert "\na," not in command("recommend m --basket a").out
