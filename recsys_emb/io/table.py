"""A table as the readers see it, whatever it came from: a header, and columns that are read when they are asked for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd

from recsys_emb.errors import DataError
from recsys_emb.io.column_names import ALL_USUAL_NAMES, normalize_name, plain_name, usual_roles
from recsys_emb.io.frames import ColumnReader

Medium: TypeAlias = Literal["text", "sheet", "typed file", "memory"]
HEAD_ROWS = 1000  # enough to tell what a column holds


@dataclass(frozen=True, eq=False)
class Table:
    """A header and cells, with what is needed to point at one of them in an error message."""

    origin: str  # the file's path, or words such as "The DataFrame"
    medium: Medium
    header: list[str] | None
    width: int
    length: int
    read: ColumnReader
    row_name: Callable[[int], str]  # from a row's position to words such as "line 7"
    sep: str | None = None
    decimal: str | None = None  # the decimal mark, if it is known
    guessed_encoding: str | None = None
    labels: pd.Index | None = None  # of the rows, where pandas had an index that is more than their positions
    parts: np.ndarray | None = None  # the number of each row's file or sheet, where there are several
    sheets: dict[str, bool] = field(default_factory=dict)  # of a workbook with several, whether each was read
    _columns: dict[int, pd.Series] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return self.length

    @property
    def is_text(self) -> bool:
        """Whether the cells had no types of their own."""
        return self.medium in ("text", "sheet")

    def column(self, position: int) -> pd.Series:
        """A column's cells, named by its position and indexed by theirs."""
        if position not in self._columns:
            self._columns[position] = self.read([position], None)[0].rename(position)
        return self._columns[position]

    def head(self, position: int) -> pd.Series:
        """The first cells of a column, without reading the others."""
        return self.read([position], HEAD_ROWS)[0].rename(position)

    @cached_property
    def cells(self) -> pd.DataFrame:
        """Every column, by position."""
        return pd.DataFrame(dict(enumerate(self.read(range(self.width), None))), range(self.length))

    def take(self, rows: np.ndarray) -> "Table":
        """The table with only the rows at these positions."""

        def read(positions: Sequence[int], count: int | None) -> list[pd.Series]:
            kept = rows[:count]
            needed = None if count is None else int(kept.max(initial=0)) + 1
            return [cells.iloc[kept].reset_index(drop=True) for cells in self.read(positions, needed)]

        return replace(
            self,
            length=len(rows),
            read=read,
            row_name=lambda row: self.row_name(rows[row]),
            labels=None if self.labels is None else self.labels[rows],
            parts=None if self.parts is None else self.parts[rows],
        )

    @property
    def usual_names(self) -> frozenset[str]:
        return ALL_USUAL_NAMES.intersection(map(plain_name, self.header or ()))

    @property
    def has_user_and_item(self) -> bool:
        """Whether its header shows it to be a log, and no table of items or of users."""
        return usual_roles(self.header) >= {"user", "item"}

    def with_column(self, name: str, values: pd.Index) -> "Table":
        """The table with one more column at its end, so that no other moves."""

        def read(positions: Sequence[int], count: int | None) -> list[pd.Series]:
            own = iter(self.read([position for position in positions if position < self.width], count))
            return [next(own) if position < self.width else pd.Series(values[:count]) for position in positions]

        return replace(self, header=self.header and [*self.header, name], width=self.width + 1, read=read)

    def first_row(self) -> list[str]:
        return ["" if cells.isna().all() else str(cells.iloc[0]) for cells in self.read(range(self.width), 1)]

    def promote_first_row(self) -> "Table":
        """The table with its first row as its header."""
        return replace(self.take(np.arange(1, self.length)), header=self.first_row())

    def label(self, column: int) -> str:
        """A column as a message names it."""
        return f"column {self.header[column][:80]!r}" if self.header else f"column {column}"

    def bad_cell(self, cells: pd.Series, wrong: pd.Series, problem: str) -> DataError:
        """An error about the first of a column's `cells` that is `wrong`."""
        row = wrong.idxmax()
        cell = "the cell" if cells.isna()[row] else repr(str(cells[row])[:80])
        return DataError(f"{self.origin}, {self.row_name(row)}, {self.label(cells.name)}: {cell} {problem}")


def concat_tables(origin: str, parts: dict[str, Table]) -> Table:
    """The rows of several files or sheets, given by name, as one table.

    Columns are matched by name, and a part may lack some that another has. Parts with no header must have one width.
    """
    parts = {name: table for name, table in parts.items() if len(table)} or dict([next(iter(parts.items()))])
    names, tables = list(parts), list(parts.values())
    if len(tables) == 1:
        return tables[0]
    widest = max(tables, key=lambda table: table.width)
    widest_name = names[tables.index(widest)]
    if widest.has_user_and_item and all(table.usual_names == widest.usual_names for table in tables):
        widest = _with_other_names(widest, tables)  # each month of a log may have notes of its own
    places = [match_columns(table, widest) for table in tables]
    if None in places:
        odd = places.index(None)
        raise DataError(
            f"{origin}: {names[odd]} has {_describe_columns(tables[odd])}, but {widest_name} has "
            f"{_describe_columns(parts[widest_name])}. Give them the same names, or leave one out: hide a sheet, or "
            "choose files with a pattern such as sales*.csv."
        )
    starts = [0, *accumulate(map(len, tables))]
    part_of_row = np.repeat(np.arange(len(tables), dtype=np.int32), np.diff(starts))

    def read(positions: Sequence[int], count: int | None) -> list[pd.Series]:
        pieces: dict[int, list[pd.Series]] = {position: [] for position in positions}
        for table, own, start in zip(tables, places, starts, strict=False):
            if own is not None and (count is None or start < count):
                present = [position for position in positions if position in own]
                for position, cells in zip(present, table.read([own[at] for at in present], count), strict=True):
                    pieces[position].append(cells.set_axis(cells.index + start))
        return [_concat_cells(pieces[position], min(starts[-1], count or starts[-1])) for position in positions]

    def row_name(row: int) -> str:
        part = part_of_row[row]
        return f"{names[part]}, {tables[part].row_name(row - starts[part])}"

    is_text = all(table.is_text for table in tables)
    has_labels = all(table.labels is not None for table in tables)
    return replace(
        widest,
        origin=origin,
        medium=widest.medium if is_text else "typed file",
        length=starts[-1],
        read=read,
        row_name=row_name,
        guessed_encoding=next(filter(None, (table.guessed_encoding for table in tables)), None),
        labels=pd.Index(np.concatenate([table.labels for table in tables])) if has_labels else None,
        parts=part_of_row,
    )


def _with_other_names(widest: Table, tables: list[Table]) -> Table:
    header = list(widest.header or ())
    own = set(map(normalize_name, header))
    others = {normalize_name(name): name for table in tables for name in table.header or ()}
    header += [name for key, name in others.items() if key not in own]
    return replace(widest, header=header, width=len(header))


def match_columns(table: Table, widest: Table) -> dict[int, int] | None:
    """From a position in the `widest` table to that in this one. None if they are not tables of the same thing."""
    if table.header == widest.header:
        return {position: position for position in range(table.width)} if table.width == widest.width else None
    if table.header is None or widest.header is None:
        return None
    positions = {normalize_name(name): position for position, name in enumerate(widest.header)}
    own = {positions.get(normalize_name(name), -1): position for position, name in enumerate(table.header)}
    return own if -1 not in own and len(own) == table.width > 1 else None


def _describe_columns(table: Table) -> str:
    if table.header is None:
        return f"{table.width} columns and no header"
    return "the columns " + ", ".join(repr(name[:40]) for name in table.header[:10]) + ", ..." * (table.width > 10)


def _concat_cells(pieces: list[pd.Series], length: int) -> pd.Series:
    pieces = [cells for cells in pieces if cells.notna().any()] or [pd.Series([], dtype="string")]
    if len({cells.dtype for cells in pieces}) > 1 or sum(map(len, pieces)) < length:
        # Left to find a common type, pandas would round long integers that stand beside a float or a gap.
        pieces = [cells if cells.dtype == "string" else cells.astype(object) for cells in pieces]
    return pd.concat(pieces).reindex(range(length))
