"""Finding items by what people type."""

import unicodedata
from collections.abc import Iterable

import numpy as np
import pandas as pd

from recsys_emb.errors import SettingError
from recsys_emb.features.tokenizers import normalize_text

_AS_HIRAGANA = {letter: letter - 0x60 for letter in range(ord("ァ"), ord("ヶ") + 1)}
_ACCENTS = dict.fromkeys(range(0x300, 0x370))
_AS_TYPED = _AS_HIRAGANA | _ACCENTS | str.maketrans("〜−", "~-")  # Shift-JIS has the others for these two


class Finder:
    def __init__(self, catalogue: pd.DataFrame) -> None:
        self._items = catalogue.drop(columns="users").reset_index().astype({"item_id": str})
        texts = self._items["item_id"] + " " + self._items.get("name", "")
        self._ids = frozenset(self._items["item_id"])
        self._texts = pd.Series([_plain(text) for text in texts.tolist()], dtype="string[pyarrow]")

    def find(self, words: str, k: int) -> pd.DataFrame:
        """The item with that ID, and then those that hold every word, most popular first."""
        texts = self._texts
        for word in set(_plain(words).split()):
            texts = texts[texts.str.contains(word, regex=False)]
        exact = np.flatnonzero(self._items["item_id"] == words.strip())
        return self._items.take(pd.unique(np.concatenate([exact, texts.index[:k]]))[:k])

    def refuse_joined(self, ids: Iterable[str]) -> None:
        """Unknown items are ignored, so `only=1,2` would silently offer nothing."""
        for joined in (each for each in ids if "," in each and each not in self._ids):
            if not self._ids.isdisjoint(map(str.strip, joined.split(","))):
                raise SettingError(f"{joined[:100]!r} looks like several IDs. Give each apart, as in only=1&only=2.")


def _plain(text: str) -> str:
    """Without differences of case, width, accents or kana."""
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", normalize_text(text)).translate(_AS_TYPED))
