"""Lists under rules, beside a plain reading of each rule on the scores of all pairs."""

import copy
import ctypes
import datetime
from collections import Counter
from itertools import combinations
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from recsys_emb import DataError, Recommender, SettingError, UnknownIdError
from recsys_emb.recommend.search import ranker_training

ALS = {"dim": 8, "penalty": 3, "confidence": 3, "epochs": 3}
END = pd.Timestamp("2024-03-30")
USERS = [0, 1, 2, 3, 4, 5, "stranger"]
MAIL = {
    "where": {"in_stock": True, "price": {"min": 5}},
    "cap": {"category": 2},
    "boost": "margin",
    "pin": [151, 7],
    "cooldown": "14d",
}


@pytest.fixture(scope="module")
def log():
    """Users keep to a category, so that a cap must reach far down their lists."""
    random = np.random.default_rng(0)
    rows = [(user, 5 * int(random.integers(32)) + user % 5) for user in range(200) for _ in range(10)]
    rows += [(user % 200, item) for user, item in enumerate([*range(160), *random.integers(20, size=400)])]
    frame = pd.DataFrame(rows, columns=["user_id", "item_id"])
    return frame.assign(timestamp=END - pd.to_timedelta(random.integers(60, size=len(frame)), "D"))


@pytest.fixture(scope="module")
def items():
    random, ids = np.random.default_rng(1), np.arange(160)
    columns = {
        "category": np.array(["Tea", "pots", "cups", "sweets", "gifts"])[ids % 5],
        "brand": random.integers(12, size=160),
        "tags": ["|".join(random.choice(list("abcdefghijklmnop"), 2, replace=False)) for _ in ids],
        "price": np.where(np.isin(ids, [7, 151]), 9, random.integers(1, 20, size=160)),
        "in_stock": np.isin(ids, [7, 151]) | (random.random(160) < 0.7),
        "margin": random.lognormal(0, 1, 160).round(2),
        "released": pd.Timestamp("2023-01-01 09:00") + pd.to_timedelta(ids, "D"),
    }
    return pd.DataFrame(columns, pd.Index(ids, name="item_id"))


@pytest.fixture(scope="module")
def models(log, items):
    with mock.patch.multiple(ranker_training, MIN_USERS=20, is_clear_gain=lambda *_: True):
        ranked = Recommender(effort="quick", repeats=True, device="cpu").fit(
            log[log.index % 2 == 0].drop(columns="timestamp")
        )
    assert ranked.summary().to_dict()["ranker"]
    return {
        "als": Recommender("als", repeats=True, device="cpu", **ALS).fit(log, items=items),
        "neighbours": Recommender("neighbours", penalty=50, repeats=True, device="cpu").fit(log, items=items),
        "ranker": ranked.update(items=items),
    }


@pytest.fixture
def model(models):
    return copy.copy(models["als"])


def lists(table, by="user_id", of="item_id"):
    return table.groupby(by, sort=False)[of].agg(list).to_dict()


def scores(model, user, items):
    return pd.Series(model.score(pd.DataFrame({"user_id": user, "item_id": items})), items)


def greedy(ordered, cells, limit, k):
    used, chosen = Counter(), []
    for item in ordered:
        if len(chosen) < k and used[cells[item]] < limit:
            used[cells[item]] += 1
            chosen.append(item)
    return chosen


def test_the_weekly_mail_is_the_best_list_that_obeys_every_rule(model, log, items):
    mail = model.recommend(USERS, 8, rules=MAIL, exclude=pd.DataFrame({"user_id": [1], "item_id": [151]}))
    recent = log[log.timestamp >= END - pd.Timedelta(days=14)]
    for user, rows in mail.groupby("user_id", sort=False):
        allowed = items.query("in_stock and price >= 5").index.difference(recent.item_id[recent.user_id == user])
        own = scores(model, user, allowed.difference([151] if user == 1 else []))
        own = (own * items.margin[own.index] ** np.sign(own)).sort_values(ascending=False, kind="stable")
        pins = [item for item in MAIL["pin"] if item in own]
        expected = greedy([*pins, *own.index.drop(pins)], items.category, 2, 8)
        assert rows.item_id.tolist() == expected and rows["rank"].tolist() == list(range(1, 9))
        assert rows.pinned.tolist() == [item in pins for item in expected]
        assert rows.score.tolist() == pytest.approx(own[expected].tolist(), rel=1e-4, abs=1e-6)
    assert mail.user_id.nunique() == len(USERS)


@pytest.mark.parametrize("name", ["als", "neighbours", "ranker"])
@pytest.mark.parametrize("options", [{}, {"diversity": 0.5, "explain": True}, {"novelty": 0.7}], ids=str)
def test_rules_hold_and_lists_are_full_with_every_other_option(models, items, name, options):
    rules = {key: rule for key, rule in MAIL.items() if key != "cooldown"}
    found = models[name].recommend(None, 10, rules=rules, columns=["category", "price", "in_stock"], **options)
    assert found.groupby("user_id").size().eq(10).all() and found.user_id.nunique() == 200
    assert (
        found.groupby(["user_id", "category"]).size().max() == 2 and not found.duplicated(["user_id", "item_id"]).any()
    )
    assert found.in_stock.all() and found.price.min() >= 5
    assert found.item_id[found["rank"] <= 2].tolist() == [151, 7] * 200 and found.pinned.eq(found["rank"] <= 2).all()
    if "explain" in options:
        assert found.because[found.pinned].map(len).max() == 0 < found.because.map(len).max()


def test_variety_still_acts_under_a_cap(model):
    plain, varied = (model.recommend(USERS, 10, rules={"cap": {"brand": 2}}, diversity=level) for level in (0, 0.8))
    assert (varied.item_id % 5).groupby(varied.user_id).nunique().mean() > (plain.item_id % 5).groupby(
        plain.user_id
    ).nunique().mean()


def test_a_list_is_short_only_where_no_more_qualify(model):
    assert model.recommend(USERS, 10, rules={"cap": {"category": 1}}).groupby("user_id").size().eq(5).all()
    assert model.recommend(0, 10, rules={"cap": {"category": 1}}, only=[0, 5, 10, 1]).item_id.mod(5).tolist() in (
        [0, 1],
        [1, 0],
    )
    assert model.recommend(USERS, rules={"where": {"category": "coffee"}, "cap": {"brand": 1}, "pin": [7]}).empty
    assert len(model.recommend(0, 10**6, rules={"cap": {"brand": 3}})) == 36


@pytest.mark.parametrize("diversity", [0, 0.5])
def test_two_caps_give_a_full_list_where_the_best_item_would_leave_no_room(diversity):
    log = pd.DataFrame({"user_id": range(6), "item_id": list("AAABBC")})
    items = pd.DataFrame({"item_id": list("ABC"), "shelf": ["tea", "tea", "pots"], "brand": ["X", "Y", "X"]})
    model, rules = Recommender("popular").fit(log, items=items), {"cap": {"shelf": 1, "brand": 1}}
    assert model.recommend("new", 2, rules=rules, diversity=diversity).item_id.tolist() == ["B", "C"]
    assert model.recommend("new", 1, rules=rules, diversity=diversity).item_id.tolist() == ["A"]
    assert model.recommend("new", 2, rules=rules | {"pin": "A"}, diversity=diversity).item_id.tolist() == ["A"]


def test_a_cell_of_several_values_counts_for_each_and_no_longer_list_exists(model, items, capfd):
    for start in range(0, 60, 12):
        only = list(range(start, start + 12))
        sets = [set(cell.split("|")) for cell in items.tags[only]]
        most = max(n for n in range(1, 9) if any(len(set().union(*some)) == 2 * n for some in combinations(sets, n)))
        for chosen in lists(model.recommend(USERS, 8, only=only, rules={"cap": {"tags": 1}})).values():
            assert len(chosen) == most and len(set("|".join(items.tags[chosen]).split("|"))) == 2 * most
    model.recommend(None, 200, rules={"cap": {"brand": 1, "category": 2, "tags": 2}})
    ctypes.CDLL(None).fflush(None)
    assert capfd.readouterr().out == ""  # where the command prints its lists


def test_a_boost_never_lowers_an_item_and_reaches_from_the_bottom(model, items):
    before = scores(model, 0, items.index).sort_values()
    worst, weak = before.index[0], before[before > 0].index[0]
    assert before[worst] < 0
    model.update(items=pd.DataFrame({"item_id": [worst, weak], "push": [50, 1e8]}))
    after = model.recommend(0, 160, rules={"boost": "push"}).set_index("item_id")
    assert after["rank"][weak] == 1 and after["rank"][worst] < 160
    assert after.score[worst] == pytest.approx(before[worst] / 50, rel=1e-3)


@pytest.mark.parametrize(
    ("condition", "query"),
    [
        ({"category": "ＴＥＡ "}, "category == 'Tea'"),
        (
            {"Category": ["tea", "pots"], "price": {"min": 3, "max": "9"}},
            "category in ['Tea', 'pots'] and 3 <= price <= 9",
        ),
        ({"brand": {"not": [1, np.int64(2), "3"]}, "in stock": False}, "brand not in [1, 2, 3] and not in_stock"),
        ({"tags": "a"}, "tags.str.contains('a')"),
        ({"in_stock": "yes"}, "in_stock"),
        ({"released": {"min": "2023-02-01", "max": datetime.date(2023, 2, 3)}}, "31 <= item_id <= 33"),
        ({"item_id": {"not": ["7", 8, "nothing"]}}, "item_id not in [7, 8]"),
    ],
    ids=str,
)
def test_a_condition(model, items, condition, query):
    assert sorted(model.recommend(0, 999, rules={"where": condition}).item_id) == items.query(query).index.tolist()


def test_a_blank_cell_is_no_value_and_has_no_cap_and_no_boost(model):
    model.update(items=pd.DataFrame({"item_id": [1, 2], "sale": ["spring", None], "size": [2.5, None]}))

    def listed(**rules):
        return set(model.recommend(0, 999, rules=rules).item_id)

    everything = set(range(160))
    assert listed(where={"sale": "spring"}) == listed(where={"size": {"max": 9}}) == {1}
    assert listed(where={"sale": {"not": "spring"}}) == listed(where={"size": None}) == everything - {1}
    assert listed(cap={"sale": 1}) == everything
    plain, boosted = (model.recommend(0, only=[2, 3], rules=rules) for rules in (None, {"boost": "size"}))
    assert_frame_equal(plain, boosted)


def test_a_cooldown_counts_purchases_and_not_views():
    rows = [("old", "purchase", 15), ("edge", "purchase", 14), ("viewed", "purchase", 30), ("viewed", "view", 0)]
    log = pd.DataFrame(rows, columns=["item_id", "event", "days"]).assign(user_id=1)
    log = log.assign(timestamp=END - pd.to_timedelta(log.pop("days"), "D"))
    model = Recommender("popular", repeats=True).fit(log)
    for period in ("14d", "2 weeks", "14日", datetime.timedelta(days=14)):
        assert set(model.recommend(1, rules={"cooldown": period}).item_id) == {"old", "viewed"}
    with pytest.raises(SettingError, match="'cooldown' needs times"):
        Recommender("popular").fit(log, time=False).recommend(rules={"cooldown": "1d"})


def test_baskets_similar_items_and_rank_obey_the_rules_too(models, model, items):
    rules, asked = {key: MAIL[key] for key in ("where", "cap", "pin")}, {"columns": ["category", "in_stock"]}
    answers = [
        model.recommend_for([0, 5], 9, rules=rules, **asked),
        model.recommend_for_each([[0, 5]], 9, rules=rules, **asked),
        model.similar_items(0, 9, rules=rules, diversity=0.2, **asked),
        models["neighbours"].similar_items(0, 9, rules=rules, **asked),
        model.rank(items.index, user=0, rules=rules, **asked),
    ]
    for found in answers:
        assert found.get("similar_id", found.item_id)[:2].tolist() == [151, 7] and found.pinned.sum() == 2
        assert found.in_stock.all() and found.category.value_counts().max() == 2
        assert found["rank"].tolist() == list(range(1, len(found) + 1))
    assert [len(answers[0]), len(answers[2])] == [9, 9]
    pairs = pd.DataFrame({"user_id": np.repeat([0, 1], 160), "item_id": [*items.index, *items.index]})
    assert lists(model.rank(pairs, rules=MAIL)) == lists(model.recommend([0, 1], 99, rules=MAIL))
    assert model.rank(["new", 3], rules={"pin": [7]}, columns="price").price.isna().tolist() == [False, True]


def test_saved_rules_outlast_a_file_and_a_requests_add_to_them(model, reloaded, log, items):
    saved = {"where": {"item_id": {"not": [0]}, "price": {"min": 5}}, "pin": [7], "cap": {"category": 30}}
    model = reloaded(model.set_rules(saved)).update(log[:1].assign(user_id=900))

    def listed(rules=None):
        return model.recommend("stranger", 999, rules=rules).item_id.tolist()

    dear = set(items.query("price >= 5").index) - {0}
    assert set(listed()) == dear and listed()[0] == 7 and listed({"where": None}) == listed()
    assert set(listed({"where": {"item_id": {"not": 151}, "price": {"min": 1}}})) == dear - {151}
    assert listed({"pin": [151]})[0] == 151 and len(listed({"cap": {"category": 1}})) == 5
    assert len(listed(False)) == 160 and len(listed({"where": False})) == 150
    assert '"pin": [7]' in str(model.summary()) and len(model.set_rules(None).recommend("stranger", 999)) == 160


def test_rules_that_a_fit_or_an_update_could_not_keep_are_refused_before_any_work(model, log, items):
    with mock.patch("recsys_emb.recommend.fit.run_search") as search, pytest.raises(SettingError, match="'colour'"):
        Recommender(rules={"cap": {"colour": 1}}).fit(log, items=items)
    assert not search.called
    before = model.set_rules({"boost": "margin"}).recommend(0)
    with pytest.raises(SettingError, match="'margin' has -1 for the item 3"):
        model.update(items=pd.DataFrame({"item_id": [3], "margin": [-1]}))
    assert_frame_equal(model.recommend(0), before)


def test_a_saved_pin_is_passed_over_once_its_item_has_gone():
    log = pd.DataFrame({"user_id": [1, 2], "item_id": ["tea", "pot"]})
    model = Recommender("popular", rules={"pin": ["pot"]}).fit(log).forget(2)
    assert model.recommend("new")[["item_id", "pinned"]].to_numpy().tolist() == [["tea", False]]


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ("in_stock == True", "must be a dict"),
        ({"wher": {}}, "Unknown rule 'wher'"),
        ({"where": ["in_stock"]}, "'where' must be a dict by column"),
        ({"where": {"colour": "red"}}, "'colour', which the items lack. They have: 'category'"),
        ({"where": {"price": {"over": 5}}}, "'price' has .*'over'"),
        ({"where": {"price": {}}}, "'price' has"),
        ({"where": {"price": {"min": None}}}, "'price', in 'min', has None"),
        ({"where": {"price": {"min": float("nan")}}}, "has nan"),
        ({"where": {"price": {"min": "2024-01-01"}}}, "'price', which holds numbers"),
        ({"where": {"price": ">5"}}, "'>5' for 'price', which holds numbers"),
        ({"where": {"price": True}}, "True for 'price', which holds numbers"),
        ({"where": {"price": [[1]]}}, r"'price' has \[1\]"),
        ({"where": {"category": {"min": 5}}}, "'category', which holds text"),
        ({"where": {"released": {"min": 5}}}, "'released', which holds dates"),
        ({"where": {"item_id": {"min": 5}}}, "have no order"),
        ({"where": {"price": {"min": 5, "max": 1}}}, "'min' above its 'max'"),
        ({"cap": 2}, "'cap' must be a dict by column"),
        ({"cap": {"category": 0}}, "'cap' for 'category' must be a whole number"),
        ({"cap": {"colour": 1}}, "'cap' names the column 'colour'"),
        ({"boost": {"margin": 2}}, "'boost' must be the name"),
        ({"boost": "category"}, "'category' holds text"),
        ({"boost": "in_stock"}, "'in_stock' holds True and False"),
        ({"pin": {1, 2}}, "in order"),
        ({"pin": list(range(1001))}, "the limit is 1,000"),
        ({"cooldown": 14}, "'cooldown' must be a period"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_malformed_rule_is_named(model, rules, message):
    with pytest.raises(SettingError, match=message):
        model.recommend(0, rules=rules)


def test_other_mistakes_are_named(model, log):
    with pytest.warns(UserWarning, match="'post' for 'item_id', which no item has"):
        model.set_rules({"where": {"item_id": {"not": "post"}}})
    with pytest.raises(UnknownIdError, match=r"'pin'.*'A12'"):
        model.set_rules({"pin": ["A12"]})
    with pytest.raises(SettingError, match="columns names the column 'cost'"):
        model.recommend(0, columns=["cost"])
    with pytest.raises(SettingError, match="no table of items"):
        Recommender("popular").fit(log).recommend(0, columns=["price"])


def test_rules_come_from_a_file_as_people_save_it(model, write):
    text = '{"where": {"category": "ｔｅａ"}}'
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        assert model.recommend(0, rules=write(text, "rules.json", encoding)).item_id.mod(5).eq(0).all()
    for content, message in [
        (text.encode("cp932"), "UTF-8"),
        ('{"pin": [1], "pin": [2]}', "there twice"),
        ("", "JSON"),
    ]:
        with pytest.raises((DataError, SettingError), match=message):
            model.recommend(0, rules=write(content, "rules.json"))


@pytest.mark.parametrize("name", ["als", "ranker"])
def test_novelty_gives_less_known_items_in_the_order_of_their_own_scores(models, name):
    model = models[name]
    found = [model.recommend(None, 5, novelty=level) for level in (0, 0.5, 1)]
    fame = [model.catalogue().users[each.item_id].mean() for each in found]
    assert fame[0] > fame[1] > fame[2]
    assert found[2].score.to_numpy() == pytest.approx(model.score(found[2]), rel=1e-3, abs=1e-6)
    assert found[2].groupby("user_id").score.is_monotonic_decreasing.all()
    with pytest.raises(SettingError, match="novelty must be from 0 to 1"):
        model.recommend(0, novelty=2)
