"""The text search behind `GET /items`."""

import unicodedata
from collections.abc import Iterable

import numpy as np
import pandas as pd

from recsys_emb.errors import SettingError
from recsys_emb.features.tokenizers import normalize_text

_AS_HIRAGANA = {letter: letter - 0x60 for letter in range(ord("ァ"), ord("ヶ") + 1)}
_ACCENTS = dict.fromkeys(range(0x300, 0x370))
_FOLDING = _AS_HIRAGANA | _ACCENTS | str.maketrans("〜−", "~-")  # Shift-JIS decoders differ on these two signs


class ItemSearch:
    def __init__(self, catalogue: pd.DataFrame) -> None:
        self._items = catalogue.drop(columns="users").reset_index().astype({"item_id": str})
        texts = self._items["item_id"] + " " + self._items.get("name", "")
        self._ids = frozenset(self._items["item_id"])
        self._texts = pd.Series([_fold_text(text) for text in texts.tolist()], dtype="string[pyarrow]")

    def find(self, words: str, k: int) -> pd.DataFrame:
        """The item with that ID, and then those that hold every word, most popular first."""
        texts = self._texts
        for word in set(_fold_text(words).split()):
            texts = texts[texts.str.contains(word, regex=False)]
        exact = np.flatnonzero(self._items["item_id"] == words.strip())
        return self._items.take(pd.unique(np.concatenate([exact, texts.index[:k]]))[:k])

    def refuse_joined_ids(self, ids: Iterable[str]) -> None:
        """Refuse known IDs that are joined by commas. Unknown items are ignored, so `only=1,2` would offer nothing."""
        for text in ids:
            if "," in text and text not in self._ids and not self._ids.isdisjoint(map(str.strip, text.split(","))):
                raise SettingError(f"{text[:100]!r} looks like several IDs. Give each apart, as in only=1&only=2.")


def _fold_text(text: str) -> str:
    """The text without differences of case, width, accents or kana."""
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", normalize_text(text)).translate(_FOLDING))
