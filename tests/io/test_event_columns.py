import pandas as pd
import pytest

from recsys_emb import DataError, read_interactions
from recsys_emb.events.event_types import Stage, type_name, usual_stage

WORDS = {
    Stage.VIEW: "view|view_item|Product Viewed|pv|PageView|view_cart|return_visit|detail|閲覧|商品詳細",
    Stage.CLICK: "click|select_item|クリック",
    Stage.PLAY: "watch|再生",
    Stage.FAVOURITE: "favourite|fav|like|add_to_wishlist|Product Added to Wishlist|review|お気に入り登録",
    Stage.CART: "cart|addtocart|addToCart|ADD-TO-CART|Product Added|ｶｰﾄ追加|かごに入れる",
    Stage.CHECKOUT: "begin_checkout|add_payment_info|購入手続き",
    Stage.PURCHASE: "purchase|transaction|buy|reorder|CV|Order Completed|checkout_completed|購入|注文確定",
    Stage.REMOVAL: "remove_from_cart|removeFromCart|removefromcart|unfavorite|カート削除|お気に入り解除",
    Stage.DISLIKE: "dislike|return|refund|Order Cancelled|thumbs_down|返品|注文キャンセル|低評価",
    Stage.IMPRESSION: "impression|view_item_list",
    Stage.UNKNOWN: "scan|4|border|cartoon|purchase_failed|not_purchased|未購入",
}


def log(**columns):
    return pd.DataFrame({"user_id": [1, 1, 2, 2, 3, 3], "item_id": list("ababab"), **columns})


@pytest.mark.parametrize("stage", WORDS)
def test_the_usual_words_of_types(stage):
    words = WORDS[stage].split("|")
    assert {word: usual_stage(type_name(word)) for word in words} == dict.fromkeys(words, stage)


@pytest.mark.parametrize(
    "name", ["event_type", "event", "EVENT_NAME", "behavior_type", "action", "イベント種別", "what"]
)
def test_a_column_of_types_is_found_by_its_name_or_its_cells(name):
    read = read_interactions(log(**{name: ["View", "view ", "buy", "view", None, "ＶＩＥＷ"]}).dropna())
    assert read.summary().columns["event"] == name and read.summary().event_types == {"view": 4, "buy": 1}
    assert "Event types: view: 4, buy: 1" in str(read.summary())


def test_with_no_header_types_are_not_taken_for_ratings(write):
    rows = [f"{row // 3},{row % 4},{['pv', 'pv', 'buy'][row % 3]},{1_700_000_000 + row}" for row in range(30)]
    assert read_interactions(write("\n".join(rows))).summary().columns == {"user": 0, "item": 1, "time": 3, "event": 2}


def test_what_only_looks_like_types_is_left_alone():
    assert "event" not in read_interactions(log(Action=[0, 1] * 3, rating=4)).summary().columns
    assert "event" not in read_interactions(log(event=["Jazz night", "Expo"] * 3)).summary().columns
    assert "event" not in read_interactions(log(feedback=["like", "dislike", "dislike"] * 2)).summary().columns
    assert "event" not in read_interactions(log(event=["view", "buy"] * 3), event=False).summary().columns


@pytest.mark.parametrize("none", [None, 0])
def test_a_view_needs_no_quantity(none):
    read = read_interactions(log(event=["view", "purchase"] * 3, quantity=[none, 2, none, 1, none, 0]))
    assert read.frame.event_type.tolist() == ["view", "purchase", "view", "purchase", "view"]


def test_too_many_types_are_refused():
    with pytest.raises(DataError, match="more than 200 types"):
        read_interactions(pd.DataFrame({"user": 1, "item": 2, "note": range(201)}), event="note")


def test_a_row_with_no_user_is_kept_if_it_has_a_session():
    rows = log(session_id=["s", "s", "t", "t", None, "u"]).assign(user_id=[7, 7, None, None, None, 8])
    read = read_interactions(rows)
    assert read.frame.user_id.tolist() == [7, 7, pd.NA, pd.NA, 8]
    assert (read.summary().anonymous, read.summary().dropped) == (2, {"blank user": 1})
    assert read_interactions(rows, session=False).summary().dropped == {"blank user": 3}


def test_rows_from_before_a_login_go_to_that_user_unless_the_id_is_used_again():
    rows = log(session_id=list("ssttuu")).assign(user_id=[None, "ann", None, "bob", None, None])
    assert read_interactions(rows).frame.user_id.fillna("").tolist() == ["ann", "ann", "bob", "bob", "", ""]
    days_apart = rows.assign(date=["2024-01-01", "2024-01-09", *["2024-01-09"] * 4])
    assert read_interactions(days_apart).frame.user_id.fillna("").tolist()[:4] == ["", "ann", "bob", "bob"]
    assert read_interactions(rows.assign(session_id=1)).summary().anonymous == 4


def test_a_visit_is_the_session_where_only_purchases_have_an_order():
    rows = log(transaction_id=[None, 1, None, 2, None, 3], user_session=list("ssttuu"))
    assert read_interactions(rows).summary().columns["session"] == "user_session"


def test_a_log_needs_no_users_but_they_are_not_overlooked():
    orders = pd.DataFrame({"注文番号": [row // 2 for row in range(40)], "商品コード": list("abcd") * 10})
    assert read_interactions(orders).summary().columns == {"item": "商品コード", "session": "注文番号"}
    with_buyers = orders.assign(patron=[f"p{row // 8}" for row in range(40)])
    with pytest.raises(DataError, match=r"'patron'.*could be one.*user=False"):
        read_interactions(with_buyers)
    assert read_interactions(with_buyers, user=False).summary().anonymous == 40
    with pytest.raises(DataError, match="no session has two rows"):
        read_interactions(orders.assign(注文番号=range(40)))


def test_shopifys_name_is_the_order():
    assert read_interactions(log(Name=["#1001", "#1001", "#1002"] * 2)).summary().columns["session"] == "Name"
