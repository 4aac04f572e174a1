"""Text files of separated cells. Every cell is read as text, and a malformed row is an error."""

import csv
import glob
import gzip
import re
import tempfile
import zlib
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import charset_normalizer
import duckdb
import pandas as pd

from recsys_emb.errors import DataError, SettingError, option
from recsys_emb.files.layout import SAMPLE_ROWS, Layout, find_layout

SEPARATORS = (
    "::",
    "\t",
    ";",
    ",",
    "|",
    " ",
)  # of two that fit equally, the earlier is the less likely in a cell
_UNIT = "\x1f"  # stands in for a separator of several characters


@dataclass(frozen=True)
class Delimited:
    """One way to split a file's text."""

    text: str
    sep: str

    @classmethod
    def using(cls, text: str, sep: str) -> "Delimited":
        if sep == " ":
            return cls(re.sub(r'("[^"]*")|(?m:^ +| +$)|( ) +', r"\1\2", text), sep)
        return cls(text, sep) if len(sep) == 1 else cls(text.replace(sep, _UNIT), _UNIT)

    @property
    def quote(self) -> str:
        return "" if self.sep == _UNIT else '"'

    def records(self) -> Iterator[tuple[int, list[str]]]:
        """Each row that is not an empty line, with its line number. Slow: for samples and messages."""
        lines = (match.group() for match in re.finditer(r".*\n", self.text))
        reader = csv.reader(lines, delimiter=self.sep, quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE)
        line = 1
        try:
            for cells in reader:
                if cells:
                    yield line, [cell.strip() for cell in cells]
                line = reader.line_num + 1
        except csv.Error:  # a cell of runaway length, which the full read reports
            return

    def sample(self) -> list[list[str]]:
        return [cells for _, cells in islice(self.records(), SAMPLE_ROWS)]

    def line_of(self, row: int) -> int | None:
        return next((line for line, _ in islice(self.records(), row, None)), None)


def read_delimited(
    path: Path, given_names: Collection[str], sep: str | None, encoding: str | None, spaces: bool
) -> tuple[pd.DataFrame, Layout, Delimited]:
    text = _decode(path, encoding)
    split = Delimited.using(text, _find_separator(text, given_names, spaces) if sep is None else _checked(sep))
    # A row of nothing but spaces and separators is an empty line, whatever its width.
    split = Delimited(re.sub(rf"\n[ \t{re.escape(split.sep)}]+(?=\n)", "\n", split.text), split.sep)
    sample = split.sample()
    layout = find_layout(sample, given_names)
    width = _usual_width(sample[layout.start :])[0] if layout.start < len(sample) else 0
    if layout.header is not None:
        width = max(position + 1 for position, name in enumerate(layout.header) if name)
    first_line = split.line_of(layout.start)
    if first_line is None:
        return pd.DataFrame(columns=range(width), dtype=str), layout, split
    return _parse(path, split, first_line, width), layout, split


def _decode(path: Path, encoding: str | None) -> str:
    try:
        raw = gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()
        if encoding is not None:
            text = raw.decode(encoding)
        elif match := charset_normalizer.from_bytes(
            raw, cp_isolation=["utf_8", "utf_16", "cp1252", "cp932"], threshold=1
        ).best():
            text = str(match)
        else:
            raise UnicodeError("it is not UTF-8, UTF-16, Windows-1252 or Shift-JIS")
    except (UnicodeError, LookupError) as error:
        raise DataError(f"Cannot read {path} as text: {error}. Pass the right {option('encoding')}.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"Cannot unpack {path}: {error}.") from None
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n") + "\n"


def _checked(sep: str) -> str:
    if not isinstance(sep, str) or not sep or set(sep) & set('"\r\n'):
        raise SettingError(f"sep must be the text between two cells, such as ',' or '::', not {sep!r}.")
    return "\t" if sep == r"\t" else sep


def _find_separator(text: str, given_names: Collection[str], spaces: bool) -> str:
    """The one that gives a header of known names or, failing that, rows of a steady width."""
    head = text[: text.find("\n", 2**16) + 1 or None]

    def fit(sep: str) -> tuple[int, bool]:
        sample = Delimited.using(head, sep).sample()
        layout = find_layout(sample, given_names)
        width, share = _usual_width(sample[layout.start :] or sample)
        named = layout.recognised if layout.recognised > 1 and sep != " " else 0
        return named, width > 1 and share >= (0.9 if len(sample) > 20 else 0.5)

    fits = {sep: fit(sep) for sep in SEPARATORS if spaces or sep != " "}
    best = max(fits, key=fits.__getitem__)
    return best if any(fits[best]) else ","


def _usual_width(rows: list[list[str]]) -> tuple[int, float]:
    """The commonest number of cells, and the share of rows that have it."""
    width, count = (Counter(map(len, rows)).most_common(1) or [(0, 0)])[0]
    return width, count / max(1, len(rows))


def _parse(path: Path, split: Delimited, first_line: int, width: int) -> pd.DataFrame:
    # The dialect is given in full: left to guess, DuckDB can drop rows without a word.
    config: dict = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config=config) as connection:
        copy = Path(folder, "table.csv")
        copy.write_bytes(split.text.split("\n", first_line - 1)[-1].encode())
        try:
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
            ).to_arrow_table()
        except duckdb.Error as error:
            raise _malformed(path, split, first_line, width, str(error)) from None
    return cells.to_pandas().set_axis(range(width), axis=1)


def _malformed(path: Path, split: Delimited, first_line: int, width: int, report: str) -> DataError:
    # DuckDB counts a quoted line break as no line at all, so the line is looked for again.
    found = re.search(r"Line: (\d+)", report)
    line = first_line + int(found[1]) - 1 if found else first_line
    if "Expected Number of Columns" not in report:
        return DataError(f"{path}, line {line}: a quote is not closed, or has text after it. Mend that line.")
    ragged = (
        (number, len(cells))
        for number, cells in split.records()
        if number >= first_line and (len(cells) < width or any(cells[width:]))
    )
    line, count = next(ragged, (line, "other"))
    return DataError(
        f"{path}, line {line}: expected {width} cells but found {count}. "
        f"Mend that line or, if the file was split at the wrong character, pass {option('sep')}."
    )
