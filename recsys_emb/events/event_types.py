"""Types of event: their usual words in English and Japanese, and which of them are the goal and which a no."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np

from recsys_emb.errors import DataError, SettingError, option

MAX_TYPES = 200
BLANK = "(blank)"  # the name of the type of a row that has none


class Stage(IntEnum):
    """How far down the funnel an event is. Below zero, it is a no."""

    DISLIKE = -2  # it undoes even the goal, as a return does
    REMOVAL = -1  # it undoes only a lesser event, as taking an item out of the cart does
    IMPRESSION = 0
    UNKNOWN = 1
    VIEW = 2
    CLICK = 3
    PLAY = 4
    FAVOURITE = 5
    CART = 6
    CHECKOUT = 7
    PURCHASE = 8


# The first match counts, so `remove_from_cart` and `view_cart` are not carts. English is matched by whole words.
_WORDS = {
    Stage.DISLIKE: (
        r"disliked?|thumbs? ?down|down ?voted?|not interested|hide|hidden|blocked?|hated?|returns?|returned"
        r"|refunds?|refunded|cancel|cancell?ed|cancellation",
        "返品|返金|キャンセル|低評価|嫌い|興味(な|無)|非表示",
    ),
    Stage.REMOVAL: (
        r"removed?|removal|removefrom\w+|deleted?|un ?(fav\w*|liked?|saved?|follow\w*|bookmark\w*)|skip|skipped"
        r"|dismiss|dismissed",
        "削除|解除|取消|取り消|スキップ",
    ),
    Stage.IMPRESSION: (r"impressions?|shown|exposure|view item list|list viewed", "インプレッション|一覧|^表示$"),
    Stage.VIEW: (r"(page|product|item)?views?|viewed|pv|visit|visited|browsed?|details?", "閲覧|参照|詳細|^ビュー$"),
    Stage.CLICK: (r"clicks?|clicked|clickout|clk|select|selected|tap|tapped", "クリック|タップ"),
    Stage.CHECKOUT: (r"check ?out|add (payment|shipping) info", "チェックアウト|レジ|手続"),
    Stage.FAVOURITE: (
        r"fav|favou?rite[sd]?|likes?|liked|loved?|(addto)?(wish|watch) ?list(ed)?|bookmark(ed)?|saved?|collect"
        r"|follow|followed|shared?|thumbs? ?up|up ?voted?|rated?|rating|review|reviewed",
        "お気に入り|いいね|ブックマーク|ほしい|欲しい|保存|好き|評価|レビュー|フォロー",
    ),
    Stage.CART: (r"carts?|carted|basket|bag|add ?(to|2) ?(cart|basket|bag)|atc|product added", "カート|かご|カゴ"),
    Stage.PURCHASE: (
        r"purchase[sd]?|buy|buys|bought|orders?|ordered|transactions?|sales?|sold|paid|conversions?|booking|booked"
        r"|shipped|delivered|fulfilled|re ?order(ed)?|re ?purchased?|cv",
        "購入|購買|注文|受注|買上|買い上げ|売上|販売|決済|成約|発送|出荷|コンバージョン",
    ),
    Stage.PLAY: (
        r"plays?|played|watch|watched|listen|listened|read|stream|download|downloaded",
        "視聴|再生|ダウンロード",
    ),
}
# Phrases that mean something else than their words.
_PHRASES = {
    r"\b(fail|failed|failure|error|declined|abandon\w*)\b|^未|失敗|エラー|放棄": Stage.UNKNOWN,
    r"\b(no|not|non) (purchase|bought|buy|order|click|view)": Stage.UNKNOWN,
    r"checkout (completed?|success)|completed? checkout|手続き?完了": Stage.PURCHASE,
    r"return(ing)? (visit|user|customer)": Stage.VIEW,
}


def type_name(value: object) -> str:
    """A type as it is compared and shown: without case or width, and with one spelling for a number.

    >>> type_name("Add to Cart"), type_name("addToCart"), type_name(4.0), type_name("ｶｰﾄ")
    ('add_to_cart', 'add_to_cart', '4', 'カート')
    """
    text = unicodedata.normalize("NFKC", str(value)).strip()
    text = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])|(?<=\w)[\s-]+(?=\w)", "_", text)
    return re.sub(r"^(-?\d+)\.0+$", r"\1", text).casefold() or BLANK


@lru_cache(4 * MAX_TYPES)
def usual_stage(name: str) -> Stage:
    """What a type's words say of it.

    >>> [usual_stage(name).name for name in ("view_item", "カートに追加", "remove_from_cart", "scan")]
    ['VIEW', 'CART', 'REMOVAL', 'UNKNOWN']
    """
    words = re.sub(r"[\W_]+", " ", name)
    for phrase, stage in _PHRASES.items():
        if re.search(phrase, words):
            return stage
    for stage, (english, japanese) in _WORDS.items():
        if re.search(rf"\b({english})\b|{japanese}", words):
            return stage
    return Stage.UNKNOWN


def checked_types(argument: str, given: object) -> tuple[str, ...] | None:
    """The names in `goal=` or `negative=`, which is one type or several."""
    if given is None:
        return None
    values = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if (argument == "goal" and not values) or not all(isinstance(value, str | int | np.integer) for value in values):
        raise SettingError(f"{argument} must be a type of event, such as 'purchase', or a list of them: {given!r:.100}")
    return tuple(dict.fromkeys(map(type_name, values)))


@dataclass(frozen=True)
class EventTypes:
    """A log's types, in the order of their codes. The rules for the goal and for a no hold for later types too."""

    names: tuple[str, ...] = ()
    goal: tuple[str, ...] = ()  # those that are the goal by name
    goal_stage: int | None = Stage.PURCHASE.value  # from which any type is one; None where the user named the goal
    negative: tuple[str, ...] | None = None  # None leaves it to their words

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        names: Any = {key: tuple(value) for key, value in state.items() if isinstance(value, list | tuple)}
        return cls(**state | names)

    def extended(self, names: Iterable[str]) -> Self:
        extended = replace(self, names=tuple(dict.fromkeys([*self.names, *names])))
        if len(extended.names) > MAX_TYPES:
            raise DataError(f"There are more than {MAX_TYPES} types of event, which is the limit. Check their column.")
        return extended

    def with_goal(self, goal: tuple[str, ...] | None, negative: tuple[str, ...] | None) -> Self:
        """As the user named them. By default, the goal is the strongest known type that is present."""
        found = f"The types are {_quoted(self.names)}."
        for name in goal or ():
            if name not in self.names:
                raise SettingError(f"The goal {name!r} is no type of event in these rows. {found}")
        for name in negative or ():
            if name not in self.names and usual_stage(name) == Stage.UNKNOWN:
                raise SettingError(f"The negative type {name!r} is not in these rows. {found}")
        types = replace(self, goal=goal or (), goal_stage=None, negative=negative)
        if goal:
            return types
        others = [name for name in self.names if not types.is_negative(name)]
        strongest = max(map(usual_stage, others), default=Stage.UNKNOWN)
        if strongest > Stage.UNKNOWN:
            return replace(types, goal_stage=int(strongest))
        if len(others) == 1:
            return replace(types, goal=(others[0],), goal_stage=int(Stage.PURCHASE))
        raise DataError(
            f"It is not clear which type of event counts as success. {found} Name it with {option('goal')}, and any "
            f"that mean a no with {option('negative')}. To count every row alike, pass event=False (--event none)."
        )

    def is_negative(self, name: str) -> bool:
        if self.negative is not None:
            return name in self.negative
        return name not in self.goal and usual_stage(name) < 0

    def is_goal(self, name: str) -> bool:
        is_far_enough = self.goal_stage is not None and usual_stage(name) >= self.goal_stage
        return name in self.goal or (is_far_enough and not self.is_negative(name))

    def stage(self, name: str) -> Stage:
        """Its usual stage, as far as that agrees with what the user named."""
        usual = usual_stage(name)
        if self.is_negative(name):
            return Stage.REMOVAL if usual == Stage.REMOVAL else Stage.DISLIKE
        return max(usual, Stage.IMPRESSION)

    @cached_property
    def stages(self) -> np.ndarray:
        """By code."""
        return np.array([self.stage(name) for name in self.names], np.int8)

    @cached_property
    def goals(self) -> np.ndarray:
        """By code, whether it is the goal."""
        return np.array([self.is_goal(name) for name in self.names], bool)


def _quoted(names: tuple[str, ...]) -> str:
    return ", ".join(f"{name[:40]!r}" for name in names[:20]) + (" and others" if len(names) > 20 else "")
