"""Text files of separated cells. Every cell is read as text, and a malformed row is an error."""

import glob
import tempfile
from pathlib import Path

import duckdb
import pandas as pd

from recsys_emb.errors import DataError, FileError, option
from recsys_emb.files import duck
from recsys_emb.files.layout import Layout, data_width
from recsys_emb.files.limits import LONGEST_LINE, check_width
from recsys_emb.files.paths import scratch_file
from recsys_emb.files.splitting import Splitting


def read_delimited(path: Path, split: Splitting, sample: list[list[str]], layout: Layout) -> pd.DataFrame:
    """The rows of data, which `layout` has found in the `sample`."""
    width, first_line = data_width(sample[layout.start :], layout.header), split.line_of(layout.start)
    check_width(path, width)
    if first_line is None:
        return pd.DataFrame(columns=range(width), dtype=str)
    try:
        return _parse(split, first_line, max(1, width))
    except duckdb.InvalidInputException:
        raise _malformed(path, split, first_line, width) from None
    except (OSError, duckdb.Error) as error:
        raise FileError(f"Cannot read {path}, for which a temporary copy is made: {error}") from None


def _parse(split: Splitting, first_line: int, width: int) -> pd.DataFrame:
    # The dialect is given in full: left to guess, DuckDB can drop rows without a word.
    with scratch_file(tempfile.gettempdir(), ".csv", 0o600) as copy, duck.connect() as connection:
        copy.write_bytes(split.text.split("\n", first_line - 1)[-1].encode())
        cells = connection.read_csv(
            glob.escape(str(copy)),
            auto_detect=False,
            header=False,
            columns={str(position): "VARCHAR" for position in range(width)},
            sep=split.sep,
            quotechar=split.quote,
            escapechar=split.quote,
            comment="",
            hive_partitioning=False,
            max_line_size=4 * LONGEST_LINE,  # a line grows as it is turned to UTF-8
        ).to_arrow_table()
    return cells.to_pandas().set_axis(range(width), axis=1)


def _malformed(path: Path, split: Splitting, first_line: int, width: int) -> DataError:
    """DuckDB counts a quoted line break as no line at all, so the line is looked for again."""
    for line, cells in split.records(first_line, strict=True):
        if cells is None:
            return DataError(
                f"{path}, line {line}: a quote is not closed, or has text after it. Mend that line: a quote inside "
                'a quoted cell is written twice, as "".'
            )
        if len(cells) < width or any(cells[width:]):
            return DataError(
                f"{path}, line {line}: expected {width} cells but found {len(cells)}. "
                f"Mend that line or, if the file was split at the wrong character, pass {option('sep')}."
            )
    return DataError(f"{path} has a row that cannot be split into {width} cells. Save it again as CSV.")
