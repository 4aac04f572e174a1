"""Signs that a file of interactions is not what it was read as."""

import warnings
from collections.abc import Mapping

import numpy as np
import pandas as pd

from recsys_emb import ids
from recsys_emb.errors import DataError, option
from recsys_emb.files.tables import Table

FEWEST_ROWS = 50  # in fewer, these signs could be chance
RARE = 0.01
LARGEST_RATING, SMALLEST_TIME = 100, 1e6


def check_guesses(table: Table, frame: pd.DataFrame, guessed: Mapping[str, int]) -> None:
    """`guessed` has the place of each role that nothing but position has settled."""
    if "rating" in guessed:
        _check_ratings(table, frame["rating"], guessed["rating"])
    users = frame["user_id"]
    if "user" in guessed and table.is_text and table.width > 2 and _counts_rows(users):
        raise DataError(
            f"{table.origin}: column 0 could be the user, or just number the rows. Say which columns are meant "
            f"with {option('user')} and {option('item')}, as positions from 0."
        )


def check_first_row(table: Table, frame: pd.DataFrame) -> None:
    """Words over words cannot be told from data, but for this: IDs recur, and the names of columns do not."""
    pair = frame[["user_id", "item_id"]]
    user, item = map(str, pair.iloc[0])
    if len(frame) < FEWEST_ROWS or frame.index[0] != table.cells.index[0] or any(map(str.isdigit, user + item)):
        return
    alone = ~pair["user_id"].duplicated(keep=False) & ~pair["item_id"].duplicated(keep=False)
    if alone.iloc[0] and alone.iloc[1:].mean() < RARE:
        warnings.warn(
            f"{table.origin}, {table.row_name(frame.index[0])} is read as data, though {user[:80]!r} and {item[:80]!r} "
            f"occur nowhere else. If they are the names of columns, give them to {option('user')} and "
            f"{option('item')}. If not, pass header=False (--no-header).",
            stacklevel=1,
        )


def check_points(table: Table, frame: pd.DataFrame, places: Mapping[str, int]) -> None:
    for role in ("user", "item") if table.medium == "text" else ():
        if ids.has_points(frame[f"{role}_id"]):
            first = frame[f"{role}_id"].iloc[0]
            warnings.warn(
                f"{table.origin}, {table.label(places[role])}: the IDs end in .0, as pandas saves integers with a gap. "
                f"They stay as written, so ask for {first!r} and not {first[:-2]}, or save the column as Int64.",
                stacklevel=1,
            )


def _counts_rows(users: pd.Series) -> bool:
    if len(users) < FEWEST_ROWS or not ids.is_integer(users):
        return False
    return users.iloc[0] <= 1 and bool((np.diff(users) == np.diff(users.index)).all())


def _check_ratings(table: Table, ratings: pd.Series, place: int) -> None:
    cells = table.cells[place]
    if ratings.min() > SMALLEST_TIME:
        problem = f"is too large for a rating. If the column holds times, pass time={place} (--time {place})."
        raise table.bad_cell(cells, ratings > SMALLEST_TIME, problem)
    if ratings.max() > LARGEST_RATING:
        problem = (
            f"is large for a rating, but is read as one. If the column holds amounts, such as plays, pass "
            f"weight={place} (--weight {place}). If not, pass rating={place}."
        )
        warnings.warn(str(table.bad_cell(cells, ratings > LARGEST_RATING, problem)), stacklevel=1)
