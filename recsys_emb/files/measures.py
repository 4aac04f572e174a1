"""Features that are written as text but have an order: dates, and numbers with a unit."""

import warnings

import pandas as pd

from recsys_emb.errors import DataError
from recsys_emb.files.id_columns import is_blank
from recsys_emb.files.numbers import NUMBER, distinct_text, parse_numbers
from recsys_emb.files.tables import Table
from recsys_emb.files.times import parse_times

_DATE = (
    r"(\d{4}[-/.年] ?\d\d?[-/.月] ?\d\d?日?|\d\d?[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ]\d{4}|[A-Za-z]{3,9} \d\d?, \d{4}"
    r"|\d\d?/\d\d?/\d\d)([ T]?\d\d?[:時].*)?"
)
_WITH_UNIT = rf"^(?P<before>[$¥€£\\]?) ?(?P<number>{NUMBER}) ?(?P<after>[^\d\s|]{{0,4}})$"  # \ is Shift-JIS's ¥


def as_measure(table: Table, cells: pd.Series) -> pd.Series:
    """`cells` as they are, unless all that are filled are dates, or all are numbers with the same unit."""
    if pd.api.types.infer_dtype(cells) != "string" or (filled := cells[~is_blank(cells)]).empty:
        return cells
    places, text = distinct_text(filled)
    try:
        if text.str.fullmatch(_DATE).all():
            return parse_times(table, filled, None).values.reindex(cells.index)
        if text.str.fullmatch(_WITH_UNIT).all():
            pieces = text.str.extract(_WITH_UNIT).fillna("")
            units = set(pieces["before"] + pieces["after"])
            if len(units) == 1 and units != {""}:
                numbers = pd.Series(pieces["number"].to_numpy()[places], filled.index, name=cells.name)
                return parse_numbers(table, numbers, "").reindex(cells.index)
    except DataError:
        warnings.warn(
            f"{table.origin}, {table.label(cells.name)}: cells such as {text.iloc[0]!r} have no one sure reading, so "
            "the column is text. Write dates as 2024-03-04, and numbers with no thousands separator.",
            stacklevel=1,
        )
    return cells
