"""The names that people give their columns, and finding a table's header among a file's first rows."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from statistics import mode

SAMPLE_ROWS, SAMPLE_CELLS = 200, 50_000
LONGEST_PREAMBLE = 10  # rows that look like data
_NUMBER_OR_DATE = re.compile(r"[+-]?\d[\d.,:/ TZ+年月日-]*")
Row = Sequence[str]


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


def normalize_name(name: object) -> str:
    """A column's name without case, width, spaces or punctuation.

    >>> normalize_name("User-ID"), normalize_name("ユーザーＩＤ")
    ('userid', 'ユーザーid')
    """
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", str(name)).casefold())


def plain_name(name: str) -> str:
    """Its spelling, less a note at its end.

    >>> plain_name("Rating (1-5)"), plain_name("数量【個】"), plain_name("user_id:token")
    ('rating', '数量', 'userid')
    """
    return normalize_name(re.sub(r"([(\[（【][^(\[（【]*[)\]）】]|:(token|float))$", "", name.strip()))


ALL_USUAL_NAMES = frozenset(name for tiers in USUAL_NAMES.values() for tier in tiers for name in tier)


@dataclass(frozen=True)
class Layout:
    header: list[str] | None
    start: int  # the first row of data
    recognised: int  # how many cells of the header are names that we know


def sample_of(rows: Iterable[list[str]]) -> list[list[str]]:
    """The first rows; fewer if they are very wide."""
    sample, cells = [], 0
    for row in rows:
        sample.append(row)
        if len(sample) == SAMPLE_ROWS or (cells := cells + len(row)) > SAMPLE_CELLS:
            break
    return sample


def find_layout(rows: Sequence[Row], given_names: Collection[str], has_header: bool | None = None) -> Layout:
    """A row is skipped only on evidence: it is a title, a header, or above a header that has known names."""
    known, usual = ALL_USUAL_NAMES | {normalize_name(name) for name in given_names}, _Usual(rows)

    def recognised(row: Row) -> int:
        return sum(not known.isdisjoint({normalize_name(cell), plain_name(cell)} - {""}) for cell in set(row))

    data_rows = 0
    for position, row in enumerate(rows if has_header is not False else ()):
        numbers, is_data = sum(map(is_number_or_date, row)), usual.is_data(row)
        is_stray = (is_data and numbers) or (data_rows > LONGEST_PREAMBLE and len(row) <= usual.length)
        heads_list = not (usual.is_wide or data_rows or usual.fits(row))  # there one name must do
        if recognised(row) >= (1 if heads_list else 2) and numbers < sum(map(bool, row)) and not is_stray:
            below = rows[position + 1] if position + 1 < len(rows) else []
            is_twice = recognised(below) == _extent(row) and not usual.fits(below)  # as in two languages
            return Layout(list(row), position + 1 + is_twice, recognised(row))
        if is_data and numbers > 1:
            break
        data_rows += is_data
    for position, row in enumerate(rows):
        if not any(row) or usual.is_title(row) or (has_header is not False and usual.is_over_header(rows[position:])):
            continue
        if has_header is None and not any(map(is_number_or_date, row)):
            has_header = bool(recognised(row)) or _heads_codes(rows[position:])
        return Layout(list(row), position + 1, recognised(row)) if has_header else Layout(None, position, 0)
    return Layout(None, len(rows), 0)


def usual_width(rows: Sequence[Row]) -> tuple[int, float]:
    """The commonest number of cells, and the share of rows that have it. Trailing separators may come and go."""
    counted = (Counter(map(measure, rows)).most_common(1) or [(0, 0)] for measure in (len, _extent))
    width, count = max((each[0] for each in counted), key=lambda pair: pair[1])
    return width, count / max(1, len(rows))


def data_width(rows: Sequence[Row], header: Row | None) -> int:
    """How many cells each of these rows of data should have."""
    shortest = min(map(len, rows), default=0)
    if header is not None:
        return max(_extent(header), min(len(header), shortest))
    return max(mode(reversed([0, *map(_extent, rows)])), shortest)


def is_number_or_date(cell: str) -> bool:
    return _NUMBER_OR_DATE.fullmatch(cell) is not None


class _Usual:
    """What most rows of a sample are like. A tie goes to the later rows, which are the more likely to be data."""

    def __init__(self, rows: Sequence[Row]) -> None:
        rows = [row for row in reversed(rows) if any(row)] or [[]]
        self.extent, self.length = mode(map(_extent, rows)), mode(map(len, rows))
        self.is_wide = 2 * sum(sum(map(bool, row)) > 1 for row in rows) >= len(rows)
        self.kinds = [mode([*map(_kind, filter(None, column)), ""]) for column in zip_longest(*rows)]

    def fits(self, row: Row) -> bool:
        return all(_kind(cell) == kind for cell, kind in zip(row, self.kinds, strict=False) if cell)

    def is_data(self, row: Row) -> bool:
        return self.extent <= _extent(row) <= self.length and self.fits(row)

    def is_over_header(self, rows: Sequence[Row]) -> bool:
        """Whether the first row only names groups of columns, as merged cells do, and the second names each."""
        if len(rows) < 3 or any(map(is_number_or_date, [*rows[0], *rows[1]])) or "number" not in self.kinds:
            return False
        return not all(rows[0][1 : self.extent]) and sum(map(bool, rows[1])) >= self.extent and not self.fits(rows[0])

    def is_title(self, row: Row) -> bool:
        cells = [cell for cell in row if cell]
        if not self.is_wide or any(map(is_number_or_date, cells)):
            return False
        is_prose = any(" " in cell or cell[0] == "#" for cell in cells)
        if len(cells) == 1:
            return is_prose or _kind(cells[0]) == "word" or not self.fits(row)
        # R writes a header that is one cell short, and that is no title.
        is_short = len(row) < self.extent - (not is_prose)
        return (is_short or _extent(row) > self.length) and not self.fits(row)


def _kind(cell: str) -> str:
    return "number" if is_number_or_date(cell) else "code" if re.search(r"\d", cell) else "word"


def _extent(row: Row) -> int:
    """Its width, without the blank cells at its end."""
    return next((place for place in range(len(row), 0, -1) if row[place - 1]), 0)


def _heads_codes(rows: Sequence[Row]) -> bool:
    """Whether a name of the first row stands over nothing but numbers or dates, or all its words over codes."""
    over = []
    for name, *cells in zip_longest(*rows):
        if name and not name[0].isdigit() and (below := set(map(_kind, filter(None, cells)))):
            if below == {"number"}:
                return True
            over.append(_kind(name) == "word" and "word" not in below)
    return len(rows) > 3 and len(over) == _extent(rows[0]) > 1 and all(over)
