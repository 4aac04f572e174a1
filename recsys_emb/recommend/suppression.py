"""The suppression list: salted hashes of who was forgotten, so that an old file cannot bring them back."""

import hashlib
import secrets
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from recsys_emb import ids

_no_entries = partial(np.zeros, 0, np.int64)


@dataclass(frozen=True)
class SuppressionList:
    """An entry for each user, or (user, item) pair, that was forgotten.

    Nothing of a forgotten user's items is kept, not even as hashes: anyone could try every item against those.
    """

    salt: str = ""
    users: np.ndarray = field(default_factory=_no_entries)  # the hash of the user's ID
    keys: np.ndarray = field(default_factory=_no_entries)  # the same for a whole user, or else the hash of the pair
    cutoffs: np.ndarray = field(default_factory=_no_entries)  # their rows before this time are the forgotten ones
    sizes: np.ndarray = field(default_factory=_no_entries)  # without times, so many rows of theirs may be those

    def add(self, erased: pd.DataFrame, cutoff: int, sizes: np.ndarray) -> Self:
        """`erased` has the column `user_id` and, if only pairs go, `item_id`."""
        salt = self.salt or secrets.token_hex(16)
        users = _hashes(salt, erased["user_id"])
        keys = _hashes(salt, erased["user_id"], erased["item_id"]) if "item_id" in erased else users
        entries = pd.DataFrame(
            {
                "users": np.append(self.users, users),
                "keys": np.append(self.keys, keys),
                "cutoffs": np.append(self.cutoffs, np.full(len(keys), cutoff)),
                "sizes": np.append(self.sizes, sizes),
            }
        )
        merged = entries.groupby("keys", as_index=False).agg({"users": "first", "cutoffs": "max", "sizes": "min"})
        return type(self)(salt, **{name: column.to_numpy(np.int64) for name, column in merged.items()})

    def find_users(self, users: Any) -> np.ndarray:
        """The entry of each user who was forgotten whole, and -1 for any other."""
        if not len(self.keys):
            return np.full(len(users), -1)
        return pd.Index(self.keys).get_indexer(_hashes(self.salt, users))

    def find_pairs(self, users: pd.Series, items: pd.Series) -> np.ndarray:
        """The entry of each pair that was forgotten, and -1 for any other."""
        entries, of_pairs = np.full(len(users), -1), self.users[self.users != self.keys]
        if len(of_pairs):
            rows = np.flatnonzero(np.isin(_hashes(self.salt, users), of_pairs))
            entries[rows] = pd.Index(self.keys).get_indexer(_hashes(self.salt, users.iloc[rows], items.iloc[rows]))
        return entries

    def is_earlier(self, entries: np.ndarray, times: np.ndarray | None, is_old_file: bool) -> np.ndarray:
        """By row of an update, whether it is from before its entry was made. A row with the entry -1 never is.

        Without times, rows are taken for earlier ones in a file that shows itself to be old, or if they are as many.
        """
        rows = np.flatnonzero(entries >= 0)
        listed, is_earlier = entries[rows], np.zeros(len(entries), bool)
        if times is not None:
            is_earlier[rows] = times[rows] < self.cutoffs[listed]
        else:
            is_earlier[rows] = is_old_file | (np.bincount(listed)[listed] >= self.sizes[listed])
        return is_earlier


def _hashes(salt: str, users: Any, items: Any = None) -> np.ndarray:
    """A keyed hash of each user, or of each pair."""
    codes, texts = _spellings(users)
    if items is not None:
        item_codes, item_texts = _spellings(items)
        codes, texts = pd.factorize(texts[codes] + "\0" + item_texts[item_codes])
    digests = (hashlib.blake2b(text.encode(), digest_size=8, key=salt.encode()).digest() for text in texts.tolist())
    return np.append(np.frombuffer(b"".join(digests), "<i8"), 0)[codes]  # the last is for a missing user


def _spellings(values: Any) -> tuple[np.ndarray, pd.Index]:
    """Without leading zeros, which the model cannot restore for an ID that it no longer has."""
    codes, distinct = ids.factorize(values)
    return codes, ids.without_zeros(ids.normalize(distinct).astype(str))
