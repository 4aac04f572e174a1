"""The names that people give their columns, in English and Japanese, and the words in them."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

from recsys_emb.io.limits import MAX_COLUMNS


def _join(firsts: Iterable[str], *lasts: str) -> set[str]:
    return {first + last for first in firsts for last in lasts}


PEOPLE = (
    *("user", "customer", "member", "client", "visitor", "reviewer", "reader", "shopper"),
    *("ユーザー", "ユーザ", "顧客", "会員", "利用者", "お客様", "得意先", "購入者"),
)
_OTHER_PEOPLE = (
    *("household", "account", "buyer", "cust", "player", "listener", "subscriber", "person"),
    *("世帯", "取引先"),
)
_THINGS = (
    *("item", "product", "movie", "film", "book", "article", "song", "track", "game", "anime", "video"),
    *("アイテム", "商品", "製品", "映画", "作品", "書籍"),
)
_CODES = ("id", "code", "no", "number", "コード", "番号")
_OTHER_CODES = ("cd", "key", "uuid", "idx")
_EVENTS = ("invoice", "order", "purchase", "transaction", "rating", "review")
_JAPANESE_EVENTS = ("購入", "注文", "受注", "売上", "取引", "評価", "視聴", "閲覧")
_SALES = ("購入", "注文", "受注", "販売", "売上", "買上")
_BARCODES = ("stockcode", "isbn", "asin", "sku", "janコード", "品番", "品目コード")
_QUANTITIES = ("quantity", "qty", "plays", "playcount", "数量", "個数", "再生回数")
_SESSIONS = ("session", "visit", "セッション")
_ORDERS = (
    "order",
    "invoice",
    "receipt",
    "basket",
    "transaction",
    "purchase",
    "注文",
    "受注",
    "伝票",
    "レシート",
    "取引",
)
_ACTIONS = (
    "event",
    "action",
    "behavior",
    "behaviour",
    "interaction",
    "activity",
    "イベント",
    "行動",
    "アクション",
    "操作",
)

# For each role, its whole names from the surest to the least sure. Two matches that are equally sure are ambiguous.
USUAL_NAMES: dict[str, tuple[set[str], ...]] = {
    "user": (
        _join(PEOPLE, *_CODES, "uniqueid") | {"uid"},
        {*PEOPLE},
        {"username", "ユーザー名"},
        _join(PEOPLE, *_OTHER_CODES) | _join(_OTHER_PEOPLE, *_CODES, *_OTHER_CODES),
    ),
    "item": (
        _join(_THINGS, *_CODES) | {"iid", *_BARCODES},
        {*_THINGS, "artistid", "businessid", "contentid", "recipeid", "placeid"},
        {"artist"},
        _join(_THINGS, *_OTHER_CODES) | {"skuid", "skucode", "barcode", "ean", "upc", "gtin", "バーコード"},
    ),
    "rating": (
        {"rating", "ratings", "stars", "bookrating", "userrating", "starrating", "評価", "評点", "評価値"},
        {"score", "overall", "スコア", "点数"},
    ),
    "weight": (
        {*_QUANTITIES, "quantitypurchased", "quantityordered"} | _join(_SALES, "数", "数量", "点数"),
        {"weight", "count", "clicks", "views", "回数", "重み", "点数"},
        {"amount"},
    ),
    "time": (
        {"timestamp", "datetime", "ts", "eventtime", "unixreviewtime", "ratedat", "タイムスタンプ", "日時"}
        | _join(_EVENTS, "date")
        | _join(_JAPANESE_EVENTS, "日", "日時"),
        _join((*_EVENTS, "event"), "timestamp", "datetime"),
        {"date", "createdat", "日付", "年月日"},
        {"time"},
    ),
    "event": (_join(_ACTIONS, "type", "種別", "タイプ", "種類", "区分"), _join(_ACTIONS, "", "name", "名")),
    "name": (
        {"title", "name", "itemname", "productname", "movietitle", "booktitle"}
        | {"商品名", "タイトル", "名前", "名称", "作品名", "品名"},
        _join((*_THINGS, "lineitem"), "name", "title", "名", "名称"),
        {"description"},
    ),
}
_TELLING_NAMES = {role: tiers for role, tiers in USUAL_NAMES.items() if role != "event"}  # `Action` may be a genre
ALL_USUAL_NAMES = frozenset(name for tiers in _TELLING_NAMES.values() for tier in tiers for name in tier)
ITEM_NAMES = USUAL_NAMES["name"][1] | {"品名"}  # those that cannot be a customer's name or a review's title

# The IDs of visits, and then of orders, which in a log of visits only the purchases have.
SESSION_NAMES = (
    _join((*_SESSIONS, "usersession", "gasession"), *_CODES, "key", "") - {"visit"},
    _join(_ORDERS, *_CODES) | {"invoice", "basket"},
)

# Names that are ratings only over cells that can be: `Feedback` may be prose, and `label` a record company.
FEEDBACK_NAMES = {
    *("label", "feedback", "eventvalue", "liked", "like", "isliked", "likedislike", "thumbs", "thumbsup", "vote"),
    *("votedup", "recommended", "isrecommended", "preference", "grade", "いいね", "満足度", "ラベル"),
}
# Where no whole name is found, how a name may end, from the surest to the least sure. The cells must bear it out.
ENDINGS: dict[str, tuple[set[str], ...]] = {
    "user": (USUAL_NAMES["user"][0] | USUAL_NAMES["user"][3], {"email", "emailaddress", "メールアドレス"}),
    "item": (USUAL_NAMES["item"][0] | USUAL_NAMES["item"][3],),
    "rating": ({"rating", "stars", "評価", "評点"},),
    "weight": ({*_QUANTITIES, "購入数", "注文数"},),
    "time": ({"timestamp", "datetime", "epoch", "ts", "日時"}, {"date", "ymd", "dt", "at", "time", "日", "日付"}),
}
_FILLERS = {"pseudo", "unique", "hashed", "hash", "anonymous", "external"}  # as in GA4's `user_pseudo_id`
# Words that make a column something else than its ending says, as in `stock_quantity` or `birth_date`.
OTHER_MEANINGS = {
    *("average", "avg", "mean", "predicted", "stock", "inventory", "return", "returned", "refund", "refunded"),
    *("cancel", "cancelled", "canceled", "birth", "birthday", "dob", "release", "released", "signup", "registered"),
    *("registration", "first", "updated", "modified", "exported", "loaded", "expiry", "expires", "ship", "shipped"),
    *("shipping", "delivery", "delivered"),
    *("平均", "在庫", "返品", "生年", "誕生", "発売", "登録", "更新", "出荷", "配送"),
}
CODE_WORDS = {
    *(*_CODES, *_OTHER_CODES, *_BARCODES, "barcode", "jan", "ean", "upc", "uid", "iid", "num", "zip", "postcode"),
    *("phone", "index", "unnamed", "transactionid", "sessionid", "orderid", "categoryid"),
}
MONEY_WORDS = {
    *("price", "cost", "sales", "revenue", "total", "subtotal", "amount", "discount", "disc", "tax", "fee", "profit"),
    *("margin", "usd", "eur", "jpy", "yen"),
    *("単価", "価格", "金額", "売上", "原価", "割引", "値引", "税", "合計", "小計"),
}
# Words of numbers that say where or when an event took place, and so nothing of how much the item pleased.
CONTEXT_WORDS = {
    *("session", "visit", "order", "invoice", "receipt", "basket", "transaction", "line", "row", "store", "shop"),
    *("channel", "device", "type", "category", "status", "position", "rank", "step", "seq", "sequence", "page"),
    *("year", "month", "week", "weekday", "day", "dow", "hour", "date", "age", "lat", "latitude", "lon", "lng"),
    *("longitude", "fold", "split", "店舗", "伝票", "区分", "年", "月", "曜日"),
}


def normalize_name(name: object) -> str:
    """A column's name without case, width, spaces or punctuation.

    >>> normalize_name("User-ID"), normalize_name("ユーザーＩＤ")
    ('userid', 'ユーザーid')
    """
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", str(name)).casefold())


@lru_cache(MAX_COLUMNS)  # each role asks for every name
def plain_name(name: str) -> str:
    """A column's normalized name, less any note at its end.

    >>> plain_name("Rating (1-5)"), plain_name("数量【個】"), plain_name("movie_title:token_seq")
    ('rating', '数量', 'movietitle')
    """
    return normalize_name(_without_note(name))


def usual_roles(header: Iterable[str] | None) -> set[str]:
    """The roles for which a header has a usual name.

    >>> sorted(usual_roles(["顧客ID", "sku", "note"]))
    ['item', 'user']
    """
    names = set(map(plain_name, header or ()))
    return {role for role, tiers in _TELLING_NAMES.items() if any(names & tier for tier in tiers)}


def has_word(name: str, words: set[str]) -> bool:
    """Whether one of the words is in a column's name. Japanese has no spaces, so there it may stand anywhere.

    >>> has_word("UnitPrice", MONEY_WORDS), has_word("税込単価", MONEY_WORDS), has_word("taxi", MONEY_WORDS)
    (True, True, False)
    """
    if not name.isascii() and any(word in plain_name(name) for word in words if not word.isascii()):
        return True
    return not words.isdisjoint(_words(name))


def ends_with(name: str, endings: set[str]) -> bool:
    """Whether the last words of a column's name make one of the endings.

    >>> ends_with("Lineitem sku", {"sku"}), ends_with("user_pseudo_id", {"userid"}), ends_with("results", {"ts"})
    (True, True, False)
    """
    pieces = [word for word in _words(name) if word not in _FILLERS] if name.isascii() else plain_name(name)
    return any("".join(pieces[start:]) in endings for start in range(len(pieces)))


def _words(name: str) -> list[str]:
    text = unicodedata.normalize("NFKC", _without_note(name))
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", text)]


def _without_note(name: str) -> str:
    return re.sub(r"([(\[（【][^(\[（【]*[)\]）】]|:(token|float)(_seq)?)$", "", name.strip())
