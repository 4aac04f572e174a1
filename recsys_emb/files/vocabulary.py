"""The names that people give their columns."""

import re
import unicodedata


def _with_codes(*nouns: str) -> set[str]:
    return {noun + code for noun in nouns for code in ("id", "code", "no", "number", "コード", "番号")}


PEOPLE = (
    *("user", "customer", "member", "client", "visitor", "reviewer", "reader", "shopper"),
    *("ユーザー", "ユーザ", "顧客", "会員", "利用者", "お客様", "得意先", "購入者"),
)
_THINGS = (
    *("item", "product", "movie", "film", "book", "article", "song", "track", "game", "anime", "video"),
    *("アイテム", "商品", "製品", "映画", "作品", "書籍"),
)
_EVENTS = ("購入", "注文", "受注", "売上", "取引", "評価", "視聴", "閲覧")

# For each role, its names from the surest to the least sure. Two matches that are equally sure are ambiguous.
USUAL_NAMES: dict[str, tuple[set[str], ...]] = {
    "user": ({*_with_codes(*PEOPLE), "uid"}, {*PEOPLE}, {"username", "ユーザー名"}),
    "item": (
        {*_with_codes(*_THINGS), "iid", "stockcode", "isbn", "asin", "sku", "janコード", "品番", "品目コード"},
        {*_THINGS, "artistid", "businessid", "contentid", "recipeid", "placeid"},
        {"artist"},
    ),
    "rating": (
        {"rating", "ratings", "stars", "bookrating", "userrating", "starrating", "評価", "評点", "評価値"},
        {"score", "overall", "スコア", "点数"},
    ),
    "weight": (
        {"quantity", "qty", "plays", "playcount", "数量", "個数", "再生回数"}
        | {event + unit for event in ("購入", "注文", "販売", "売上") for unit in ("数", "数量")},
        {"weight", "count", "clicks", "views", "回数", "重み"},
        {"amount"},
    ),
    "time": (
        {"timestamp", "datetime", "ts", "eventtime", "unixreviewtime", "ratedat", "タイムスタンプ", "日時"}
        | {event + "date" for event in ("invoice", "order", "purchase", "transaction", "rating", "review")}
        | {event + unit for event in _EVENTS for unit in ("日", "日時")},
        {"date", "createdat", "日付", "年月日"},
        {"time"},
    ),
    "name": (
        {"title", "name", "itemname", "productname", "movietitle", "booktitle"}
        | {"商品名", "タイトル", "名前", "名称", "作品名", "品名"},
        {"description"},
    ),
}


def spelling(name: object) -> str:
    """A column's name without case, width, spaces or punctuation.

    >>> spelling("User-ID"), spelling("ユーザーＩＤ")
    ('userid', 'ユーザーid')
    """
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", str(name)).casefold())


def plain_name(name: str) -> str:
    """Its spelling, less a note at its end.

    >>> plain_name("Rating (1-5)"), plain_name("数量【個】"), plain_name("user_id:token")
    ('rating', '数量', 'userid')
    """
    return spelling(re.sub(r"([(\[（【][^(\[（【]*[)\]）】]|:(token|float))$", "", name.strip()))


ALL_USUAL_NAMES = frozenset(name for tiers in USUAL_NAMES.values() for tier in tiers for name in tier)
