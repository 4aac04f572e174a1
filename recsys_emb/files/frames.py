"""Tables whose columns have types, as pandas DataFrames: Polars, Arrow, SciPy's sparse matrices, and Parquet."""

from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from recsys_emb.errors import DataError
from recsys_emb.files.limits import check_room, check_size, check_width

# Left to itself, Arrow turns a column of long integers with one gap into rounded floats.
_WITH_GAPS = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}


def is_frame(value: object) -> bool:
    """Whether it is a table in memory, and not a single column or a list."""
    kind = type(value)
    is_arrow = hasattr(kind, "__arrow_c_stream__") and (hasattr(kind, "schema") or hasattr(kind, "columns"))
    return isinstance(value, pd.DataFrame) or is_arrow or hasattr(kind, "tocoo")


def to_frame(table: Any) -> pd.DataFrame:
    """A sparse matrix gives three columns with no names: the row, column and value of each entry that is not zero."""
    if isinstance(table, pd.DataFrame):
        return table
    if hasattr(table, "tocoo"):
        if table.ndim != 2:
            raise DataError(f"Expected a sparse matrix of users by items, not one of shape {table.shape}.")
        entries = table.tocoo(copy=True)
        entries.sum_duplicates()
        entries.eliminate_zeros()
        return pd.DataFrame(dict(enumerate((entries.row, entries.col, entries.data))))
    try:
        # Through the Arrow stream, Polars' lists of text come in a form that Arrow cannot turn into pandas.
        return from_arrow(table.to_arrow() if hasattr(table, "to_arrow") else pa.table(table))
    except pa.ArrowException as error:
        raise DataError(f"The table has a column that pandas cannot hold ({error}). Cast it to text.") from None


def from_arrow(table: pa.Table) -> pd.DataFrame:
    return table.to_pandas(types_mapper=_WITH_GAPS.get, ignore_metadata=True)


def read_parquet(path: Path) -> pd.DataFrame:
    try:
        with pa.parquet.ParquetFile(path) as file:
            facts = file.metadata
            check_width(path, facts.num_columns)
            stored = sum(facts.row_group(group).total_byte_size for group in range(facts.num_row_groups))
            size = max(stored, 4 * facts.num_rows * facts.num_columns)  # a run of equal values is stored once
            check_size(path, size)
            check_room(path, 2 * size)
            table = file.read()
        # pandas stores an index that has no name as a column, which is nobody's data.
        return from_arrow(table.drop_columns([name for name in table.column_names if "__index_level_" in name]))
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise DataError(f"Cannot read {path} as Parquet: {error}") from None
