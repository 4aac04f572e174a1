"""What became of the columns and rows of a table of interactions, in plain words."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import pandas as pd

from recsys_emb.display import escape_controls
from recsys_emb.errors import option
from recsys_emb.markup import Displayed

MAX_LISTED = 20  # of columns or sheets, in print


@dataclass(frozen=True, repr=False)
class DataSummary(Displayed):
    """Which column became what, and what became of the rows: read = kept + dropped."""

    columns: dict[str, str | int]
    rows_read: int
    rows_kept: int
    dropped: dict[str, int]
    guessed_encoding: str | None = field(default=None, compare=False)
    gaps: dict[str, int] = field(default_factory=dict)
    ranges: dict[str, list[Any]] = field(default_factory=dict)
    item_names: str | int | None = None
    unused: list[str | int] = field(default_factory=list)
    sheets: dict[str, bool] = field(default_factory=dict, compare=False)
    returns: int = 0  # of the dropped rows
    event_types: dict[str, int] = field(default_factory=dict)
    anonymous: int = 0  # of the kept rows

    def to_dict(self) -> dict[str, Any]:
        """Give the summary as plain values.

        Returns:
            `columns` (by role), the column of `item_names`, the `unused` columns, `rows_read`, `rows_kept`, the counts
            by reason of rows `dropped` and of `gaps` in rows that were kept, the `returns` among the dropped, the rows
            that are `anonymous` and those of each of the `event_types`, the `ranges` of the `rating` and the `time`,
            `guessed_encoding`, and whether each of a workbook's several `sheets` was read.

        >>> from recsys_emb import read_interactions
        >>> read_interactions(pd.DataFrame({"user": [1, None], "item": 7})).summary().to_dict()["dropped"]
        {'blank user': 1}
        """
        return asdict(self)

    def with_dropped(self, count: int, reason: str) -> Self:
        """The summary after `count` more rows are dropped."""
        dropped = self.dropped | {reason: self.dropped.get(reason, 0) + count}
        return replace(self, rows_kept=self.rows_kept - count, dropped=dropped) if count else self

    def __repr__(self) -> str:
        columns = self.columns | ({} if self.item_names is None else {"item name": self.item_names})
        lines = ["Columns: " + ", ".join(f"{role} = {_format_column(column)}" for role, column in columns.items())]
        if self.guessed_encoding:
            remedy = f"If names look garbled, pass {option('encoding')}"
            lines.insert(0, f"Encoding: {self.guessed_encoding}, by a guess. {remedy}")
        rows = f"Rows: {self.rows_read:,} read, {self.rows_kept:,} kept, {sum(self.dropped.values()):,} dropped"
        lines.append(f"{rows} ({format_counts(self.dropped)})" if self.dropped else rows)
        if self.returns:
            lines.append(f"Returns: {self.returns:,} of the dropped rows, each taken off any earlier purchase")
        if self.anonymous:
            lines.append(f"Anonymous: {self.anonymous:,} of the kept rows have a session but no user")
        if self.event_types:
            lines.append(f"Event types: {format_counts(self.event_types)}")
        if self.gaps:
            lines.append(f"Neutral values: {format_counts(self.gaps)}")
        if "rating" in self.ranges:
            lines.append("Rating range: {:g} to {:g}".format(*self.ranges["rating"]))
        if "time" in self.ranges:
            lines.append("Time range: {} to {}".format(*self.ranges["time"]))
        lists = {
            "Unused columns": list(map(_format_column, self.unused)),
            "Sheets": [name for name, is_read in self.sheets.items() if is_read],
            "Unused sheets": [name for name, is_read in self.sheets.items() if not is_read],
        }
        for label, names in lists.items():
            if names:
                more = f" and {len(names) - MAX_LISTED:,} more" if len(names) > MAX_LISTED else ""
                lines.append(f"{label}: {', '.join(names[:MAX_LISTED])}{more}")
        return escape_controls("\n".join(lines))


def find_ranges(frame: pd.DataFrame) -> dict[str, list[Any]]:
    """The least and the greatest rating and time, as values that JSON can hold."""
    ranges: dict[str, list[Any]] = {}
    if "rating" in frame and frame["rating"].notna().any():
        ranges["rating"] = [float(frame["rating"].min()), float(frame["rating"].max())]
    if "timestamp" in frame and frame["timestamp"].notna().any():
        ends = frame["timestamp"].agg(["min", "max"]).to_numpy("datetime64[s]")
        ranges["time"] = [str(end).replace("T", " ") for end in ends]
    return ranges


def count_kinds(frame: pd.DataFrame) -> dict[str, Any]:
    """A summary's counts of anonymous rows and of each type of event."""
    types = frame["event_type"].value_counts() if "event_type" in frame else pd.Series([], dtype=int)
    return {"anonymous": int(frame["user_id"].isna().sum()), "event_types": types[types > 0].to_dict()}


def format_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{reason}: {count:,}" for reason, count in counts.items())


def _format_column(column: str | int) -> str:
    return column if isinstance(column, str) else f"column {column}"
