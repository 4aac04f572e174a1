"""The items' own columns, such as stock and prices, as rules read them and results show them."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from recsys_emb.core.encoder import RESERVED, CategoryEncoder, IdEncoder
from recsys_emb.core.ops.bags import Bags
from recsys_emb.errors import DataError, SettingError, option
from recsys_emb.features.cells import as_numbers, as_vectors, decode_categorical, find_vector_columns, measure_of
from recsys_emb.features.column_bags import normalized_values
from recsys_emb.io.cells import NULLS, is_blank, is_gap
from recsys_emb.io.column_names import normalize_name
from recsys_emb.io.model_file import State, require_valid
from recsys_emb.io.side_tables import SideTable

# A column holds one kind of cell, and its dtype tells which. All of them allow gaps.
INTEGER, NUMBER, FLAG, TIME, TEXT = "Int64", "float64", "boolean", "datetime64[us]", "str"
KINDS = {INTEGER: "numbers", NUMBER: "numbers", FLAG: "True and False", TIME: "dates", TEXT: "text"}
_FLAG_WORDS = {
    **dict.fromkeys(("true", "1", "1.0", "yes", "y", "t", "あり", "有", "有り", "はい", "○", "〇", "◯"), True),
    **dict.fromkeys(("false", "0", "0.0", "no", "n", "f", "なし", "無", "無し", "いいえ", "×", "✕"), False),
}
MAX_EXACT = 2**53  # the integers that a float holds
MAX_NAMED = 20  # columns, in a message


@dataclass(frozen=True)
class ItemTable:
    """Every column but those of vectors. It goes by ID, so it has the items that no scorer knows yet too."""

    frame: pd.DataFrame
    id_name: str  # what the table called its IDs

    @classmethod
    def read(cls, table: SideTable) -> Self:
        frame = table.parsed_where_sure()
        in_vectors = {name for names in find_vector_columns(frame).values() for name in names}
        columns = {name: _typed(cells) for name, cells in frame.items() if name not in in_vectors}
        kept = {name: cells for name, cells in columns.items() if cells is not None}
        return cls(pd.DataFrame(kept, table.ids), table.table.header[table.id_column] if table.table.header else "")

    def merge(self, table: SideTable) -> Self:
        """Take a later table's cells in place of these. It may add rows and columns, and need not have them all."""
        encoder = IdEncoder.from_categories(self.frame.index).extend(table.ids)
        lines = encoder.transform(table.ids) - RESERVED
        frame = self.frame.reset_index(drop=True).reindex(range(len(encoder.categories)))
        for label, cells in self.read(table).frame.items():
            name = _find_name(label, self.frame.columns) or label
            if name in frame and frame[name].notna().any():
                cells = _as_stored(cells, str(frame[name].dtype), table)
            else:
                frame[name] = pd.Series(None, frame.index, cells.dtype)
            column = frame[name].astype(cells.dtype)  # whole numbers may have become fractions
            column.iloc[lines] = cells.array
            frame[name] = column
        return replace(self, frame=frame.set_axis(encoder.categories))

    def among(self, items: pd.Index) -> Self:
        """Just the rows of these."""
        return replace(self, frame=self.frame[IdEncoder.from_categories(items).transform(self.frame.index) >= RESERVED])

    def is_text(self, label: str) -> bool:
        """Whether the column holds anything but numbers, dates, or yes and no. One of vectors does."""
        name = _find_name(label, self.frame.columns)
        return name is None or (self.frame[name].dtype == TEXT and convert(self.frame[name], FLAG) is None)

    def state(self) -> State:
        # Names are the user's own text, so they are values in the file and never keys.
        columns = {
            str(number): {"name": name, "kind": str(cells.dtype), "cells": _to_array(cells)}
            for number, (name, cells) in enumerate(self.frame.items())
        }
        return {"ids": self.frame.index, "id_name": self.id_name, "columns": columns}

    @classmethod
    def from_state(cls, state: State) -> Self:
        index, columns = IdEncoder.from_categories(state["ids"]).categories, {}
        for column in state["columns"].values():
            require_valid(column["kind"] in KINDS and len(column["cells"]) == len(index), "the items' columns")
            columns[str(column["name"])] = _from_array(column["cells"], column["kind"]).set_axis(index)
        return cls(pd.DataFrame(columns, index), str(state["id_name"]))


class ItemColumns:
    """An `ItemTable` by the rows of a model's items, with their `name`. Each column is made when first asked for."""

    def __init__(self, table: ItemTable | None, items: CategoryEncoder, names: pd.Index | None) -> None:
        self._table = ItemTable(pd.DataFrame(index=items.categories[:0]), "") if table is None else table
        self._names = names
        lines = IdEncoder.from_categories(self._table.frame.index).transform(items.categories) - RESERVED
        self._lines = np.pad(lines, (RESERVED, 0), constant_values=-1)
        self._cells: dict[str, pd.Series] = {}
        self._converted: dict[tuple[str, str], pd.Series | None] = {}
        self._values: dict[str, tuple[pd.Index, Bags]] = {}

    def is_id(self, given: str) -> bool:
        return _find_name(given, pd.Index(["item_id", self._table.id_name or "item_id"])) is not None

    def text_columns(self) -> list[str]:
        """Those of the table that hold words: not numbers, dates, or yes and no."""
        return [name for name in self._table.frame if self._table.is_text(name)]

    def find(self, given: str, argument: str) -> str:
        """The column's name, whatever the case, width or punctuation in which it is `given`."""
        known = self._table.frame.columns
        if self._names is not None and "name" not in known:
            known = known.append(pd.Index(["name"]))
        if name := _find_name(given, known):
            return name
        if self._table.frame.columns.empty:
            raise SettingError(
                f"{argument} names the column {given!r:.80}, but the model has no table of items. Give it one with "
                f"{option('items')}, in a fit, an update or an evaluation."
            )
        choices = ", ".join(f"{name!r:.40}" for name in known[:MAX_NAMED]) + (", ..." if len(known) > MAX_NAMED else "")
        raise SettingError(f"{argument} names the column {given!r:.80}, which the items lack. They have: {choices}.")

    def cells(self, name: str) -> pd.Series:
        """By row. An item that the table lacks has a gap."""
        if name not in self._cells:
            if name in self._table.frame:
                cells = self._table.frame[name].array.take(self._lines, allow_fill=True)
            else:
                assert self._names is not None
                cells = self._names.where(self._names != "").array
            self._cells[name] = pd.Series(cells, name=name)
        return self._cells[name]

    def converted(self, name: str, kind: str) -> pd.Series | None:
        """The `cells`, as `convert` gives them."""
        if (name, kind) not in self._converted:
            self._converted[name, kind] = convert(self.cells(name), kind)
        return self._converted[name, kind]

    def values(self, name: str) -> tuple[pd.Index, Bags]:
        """The distinct values as plain text, and a bag of them for each row: a cell such as `a|b` has two."""
        if name not in self._values:
            self._values[name] = normalized_values(_as_text(self.cells(name)))
        return self._values[name]

    def shown(self, name: str, rows: np.ndarray) -> pd.Series:
        """These rows' cells, for a result. The dtype allows gaps only where the column has some."""
        cells = self.cells(name)
        taken = cells.take(rows).reset_index(drop=True)
        if cells.dtype in (INTEGER, FLAG) and not taken.hasnans and not cells.iloc[RESERVED:].hasnans:
            return taken.astype(cells.dtype.numpy_dtype)
        return taken


def convert(cells: pd.Series, kind: str) -> pd.Series | None:
    """The cells as that kind, or None unless each is one or is a gap. Whole numbers may come as fractions.

    >>> convert(pd.Series(["あり", "No", None]), FLAG).tolist(), convert(pd.Series(["5", "many"]), NUMBER)
    ([True, False, <NA>], None)
    """
    if cells.dtype == kind:
        return cells
    if kind == TEXT:
        return _as_text(cells)
    if kind == FLAG and cells.dtype == bool:
        return cells.astype(FLAG)
    if kind in (INTEGER, NUMBER) and cells.dtype.kind in "bif":
        return _narrowed(cells.astype(NUMBER), kind)
    text = _as_text(cells).str.normalize("NFKC").str.strip()
    if kind == FLAG:
        converted = text.str.lower().map(_FLAG_WORDS).astype(FLAG)
    elif kind == TIME:
        is_date = text.str.match(r"\d{4}[-/]\d")  # only year first is never in doubt
        times = pd.to_datetime(text.where(is_date), errors="coerce", utc=True, format="mixed")
        converted = times.dt.tz_localize(None).astype(TIME)
    elif _may_have_thousands(text):
        return None
    else:
        converted = _narrowed(pd.to_numeric(text, errors="coerce").astype(NUMBER), kind)
    return converted if not converted.hasnans or is_gap(text[converted.isna()]).all() else None


def describe_misfit(cells: pd.Series, kind: str) -> str:
    """For a message: a cell that keeps the column from being of that kind."""
    text = _as_text(cells).dropna().drop_duplicates()
    if kind in (INTEGER, NUMBER) and cells.dtype == TEXT and _may_have_thousands(text):
        example = text[text.str.contains("[,.]")].iloc[0]
        return f"{example!r}, which could hold a decimal mark or a thousands separator"
    while len(text) > 1:  # by halves, since a column may be long
        first, rest = text.iloc[: len(text) // 2], text.iloc[len(text) // 2 :]
        text = first if convert(first, kind) is None else rest
    return f"{''.join(text)!r:.60}"


def _may_have_thousands(text: pd.Series) -> bool:
    marked = text[text.str.contains("[,.]")]
    return bool(len(marked) and marked.str.fullmatch(r"-?[1-9]\d{0,2}[,.]\d{3}").all())


def _narrowed(numbers: pd.Series, kind: str) -> pd.Series:
    return numbers.astype(INTEGER) if kind == INTEGER and _are_whole(numbers) else numbers


def _typed(cells: pd.Series) -> pd.Series | None:
    """A column as it was read, in one of the `KINDS`. None if it holds vectors."""
    cells = decode_categorical(cells)
    with suppress(DataError):
        if as_vectors(cells) is not None:
            return None
    measure = measure_of(cells)
    if measure == "moment":
        return pd.to_datetime(cells, errors="coerce", utc=True).dt.tz_localize(None).astype(TIME)
    if measure == "number":
        # By way of text, so that 4.99 in a float32 is still 4.99.
        is_narrow = str(cells.dtype).lower() == "float32"
        numbers = pd.Series(as_numbers(_as_text(cells) if is_narrow else cells, measure), cells.index)
        if pd.api.types.infer_dtype(cells) != "integer":
            return numbers
        if _are_whole(numbers):
            return numbers.astype(INTEGER)
    text = _as_text(cells)
    if text.dropna().str.strip().str.lower().isin(["true", "false"]).all():
        return convert(text, FLAG)
    return text


def _as_text(cells: pd.Series) -> pd.Series:
    """A list becomes `a|b`, and 5.0 becomes `5`."""
    if cells.dtype == NUMBER and _are_whole(cells):
        cells = cells.astype(INTEGER)
    if cells.dtype.kind == "O" and cells.dtype != TEXT:
        cells = cells.astype(object).map(
            lambda cell: "|".join(map(str, cell)) if pd.api.types.is_list_like(cell) else cell
        )
    text = cells.astype(TEXT)
    return text.mask(cells.isna() | is_blank(text, NULLS))


def _as_stored(cells: pd.Series, kind: str, table: SideTable) -> pd.Series:
    """A later table's column, as the kind that the stored one has."""
    if kind == TEXT and (written := table.columns([str(cells.name)], as_text=True)) is not None:
        return _as_text(decode_categorical(written.iloc[:, 0]))  # a few rows of text may look like numbers
    converted = convert(cells, kind)
    if converted is None:
        raise DataError(
            f"{table.table.origin}: the column {cells.name!r} holds {KINDS[kind]} in the model, but here it has "
            f"{describe_misfit(cells, kind)}. Mend it, or leave it blank."
        )
    return converted


def _are_whole(numbers: pd.Series) -> bool:
    filled = numbers.dropna()
    return bool(((filled.abs() < MAX_EXACT) & (filled == filled.round())).all())


def _find_name(given: str, names: pd.Index) -> str | None:
    if given in names:
        return given
    spelling = normalize_name(given)
    return next((name for name in names if spelling and normalize_name(name) == spelling), None)


def _to_array(cells: pd.Series) -> np.ndarray | pd.Index:
    if cells.dtype == TEXT:
        return pd.Index(cells.fillna(""))
    return cells.to_numpy().view(np.int64) if cells.dtype == TIME else cells.to_numpy(np.float64, na_value=np.nan)


def _from_array(array: np.ndarray | pd.Index, kind: str) -> pd.Series:
    cells = pd.Series(array).astype(kind)
    return cells.mask(cells == "") if kind == TEXT else cells
