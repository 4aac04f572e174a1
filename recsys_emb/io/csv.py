"""Text files: their bytes as text, their separator, and their cells. A malformed row is an error."""

import csv
import glob
import math
import re
import secrets
import tempfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from io import BufferedReader
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

import charset_normalizer
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recsys_emb.errors import DataError, FileError, SettingError, option
from recsys_emb.io import limits
from recsys_emb.io.header import HeaderGuess, data_width, find_header, take_sample, usual_width
from recsys_emb.io.limits import MAX_LINE_BYTES
from recsys_emb.io.paths import scratch_file

if TYPE_CHECKING:
    import duckdb

SEPARATORS = ("::", "\t", ";", ",", "|", " ")  # of two that fit equally, the earlier is the less likely in a cell
_LEGACY_ENCODINGS = {"cp1252": "Windows-1252", "cp932": "Shift-JIS", "euc_jp": "EUC-JP"}  # these can only be guessed
_UNICODE_ENCODINGS = ("ascii", "utf_8", "utf_16")
_LOOK_ALIKES = ("gb2312", "euc_kr")  # Chinese and Korean, which would pass for EUC-JP if they were not tried too
# The most nonsense that a reading may hold, by charset-normalizer's measure. Half-width katakana alone can reach 0.6.
_MAX_CHAOS = {"cp1252": 0.3, "cp932": 0.7, "euc_jp": 0.7}
_HEAD_LENGTH = 2**16  # characters, from which the separator is found
_UNIT_SEPARATOR = "\x1f"  # stands in for a separator that is not one byte
_QUOTED = r'(?:"[^"]*")+'
_QUOTE_IN_TITLE = r'\t"[^"\\\t\n]+" *[^"\s]'
_ANY_SEPARATOR = re.compile(r"::|[\t;|]|,(?! )")  # a comma with a space after it is prose
_DECIMAL = re.compile(r"[+-]?\d+,\d+")


class RaggedRowsError(DataError):
    """Raised when many rows differ in their number of cells, so that a caller may add what else the file could be."""


def read_text(path: Path, stream: BufferedReader, encoding: str | None) -> tuple[str, str | None]:
    """The file's text, with every line ending in LF, and the name of its encoding if that is only a guess."""
    raw = limits.read_within_limits(path, _blocks_of_short_lines(path, stream))
    chosen = _find_encoding(raw) if encoding is None else encoding
    try:
        text = raw.decode(chosen)
        if "\0" in text:
            raise UnicodeError("it holds zero bytes, as does binary data, or utf-16-le with no byte-order mark")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise DataError(
            f"{path}, line {line}: it is not valid {chosen}. Mend that line if a character is cut off there. If the "
            f"file has another encoding, such as utf-8, cp932, gb18030, cp949 or cp1251, name it with "
            f"{option('encoding')}."
        ) from None
    except (UnicodeError, LookupError, TypeError) as error:
        raise DataError(
            f"Cannot read {path} as text: {error}. Pass the right {option('encoding')}. If it is not text, give it "
            "its proper extension, such as .xlsx."
        ) from None
    text = text.removeprefix("\ufeff").removesuffix("\x1a").replace("\r\n", "\n").replace("\r", "\n")
    guess = _LEGACY_ENCODINGS.get(chosen) if encoding is None else None
    return text.replace("\n\ufeff", "\n") + "\n", guess  # files that were joined keep their byte-order marks


def _find_encoding(raw: bytes) -> str:
    """The encoding that reads the bytes without nonsense. If none does, UTF-8, whose error shows the place."""
    # Left to judge the language, the library takes a table's English words as a sign against Shift-JIS. Left to apply
    # the threshold, it may pass over valid UTF-8, and read IDs such as "Gânö" as Shift-JIS.
    matches = charset_normalizer.from_bytes(
        raw,
        steps=20,
        threshold=99,
        cp_isolation=[*_UNICODE_ENCODINGS, *_LEGACY_ENCODINGS, *_LOOK_ALIKES],
        preemptive_behaviour=False,
        language_threshold=1,
    )
    best = min(matches, key=lambda match: match.encoding not in _UNICODE_ENCODINGS, default=None)
    if best is None or best.encoding in _UNICODE_ENCODINGS:
        return "utf-8" if best is None else best.encoding
    # Letters with accents in UTF-8 make sound half-width katakana, so no measure of nonsense sees a file that is cut.
    valid_bytes, ascii_bytes = (len(raw.decode(name, "ignore").encode()) for name in ("utf-8", "ascii"))
    if valid_bytes - ascii_bytes > 0.9 * (len(raw) - ascii_bytes):
        return "utf-8"
    return next((name for name in best.could_be_from_charset if best.chaos < _MAX_CHAOS.get(name, 0)), "utf-8")


def _blocks_of_short_lines(path: Path, stream: BufferedReader) -> Iterator[bytes]:
    line = 1
    line_length = 0  # of the line that the last block left unfinished
    while block := stream.read(MAX_LINE_BYTES):
        ends = [end for end in (*map(block.find, b"\r\n"), *map(block.rfind, b"\r\n")) if end >= 0]
        if line_length + min(ends, default=len(block)) > MAX_LINE_BYTES:
            raise DataError(
                f"{path}, line {line}: it is longer than the limit of {MAX_LINE_BYTES:,} bytes. Put each row on a "
                "line of its own."
            )
        line += block.count(b"\n")
        line_length = len(block) - max(ends) - 1 if ends else line_length + len(block)
        yield block


@dataclass(frozen=True)
class DelimitedText:
    """A file's lines with their dialect, less the spaces and separators that a strict parser would reject."""

    text: str
    sep: str
    quote: str  # empty if the file has no quoting

    @classmethod
    def split_at(cls, text: str, sep: str) -> "DelimitedText":
        # Files parted by :: have no quoting, and some parted by tabs have none: there a title may start with a quote.
        unquoted = len(sep) > 1 or (sep == "\t" and '\n"' not in text and re.search(_QUOTE_IN_TITLE, text))
        if sep == " " and (text.startswith(" ") or "\n " in text or "  " in text or " \n" in text):
            text = re.sub(rf"((?<![^ \n]){_QUOTED})|(?m:^ +| +$)|( ) +", r"\1\2", text)
        elif len(sep.encode()) > 1:
            text = text.replace(sep, _UNIT_SEPARATOR)
            sep = _UNIT_SEPARATOR
        content = cls(_strip_padding(text, sep, not unquoted), sep, "" if unquoted else '"')
        if unquoted or '\\"' not in text or (bad_line := content.misquoted_line()) is None:
            return content
        # Some writers, such as MySQL and Spark, put a backslash before a quote in place of doubling it.
        doubled = re.sub(r'\\(["\\])', lambda found: '""' if found[1] == '"' else "\\", text)
        escaped = cls(_strip_padding(doubled, sep, True), sep, '"')
        return escaped if (escaped.misquoted_line() or math.inf) > bad_line else content

    def misquoted_line(self) -> int | None:
        return next((line for line, cells in self.records(strict=True) if cells is None), None)

    def records(self, first_line: int = 1, strict: bool = False) -> Iterator[tuple[int, list[str] | None]]:
        """Yield the line number and cells of each row. A misquoted row has None for cells, and is the last."""
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
        lines = islice((match.group() for match in re.finditer(r".*\n", self.text)), first_line - 1, None)
        quoting: Any = csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE
        reader = csv.reader(lines, delimiter=self.sep, quoting=quoting, strict=strict)
        line = first_line
        try:
            for cells in reader:
                if cells:
                    yield line, [cell.strip() for cell in cells]
                line = first_line + reader.line_num
        except csv.Error:
            yield line, None

    def sample(self) -> list[list[str]]:
        return take_sample(cells for _, cells in self.records() if cells)

    def line_of(self, row: int) -> int | None:
        return next((line for line, _ in islice(self.records(), row, None)), None)


def _strip_padding(text: str, sep: str, has_quoting: bool) -> str:
    """Remove spaces round a quoted cell or at the end of a line, and empty the rows of nothing but separators."""
    mark = rf"\x{ord(sep):02x}"
    spaces = " \t".replace(sep, "")
    signs = [sign for space in spaces for sign in (f"{space}\n", f'{space}"', f'"{space}')]
    if not (any(sign in text for sign in signs) or text.startswith(sep) or re.search(rf"\n[ \t{mark}]+\n", text)):
        return text
    pattern = rf"(?m)^[ \t{mark}]+$|[{spaces}]+$"
    if has_quoting:
        pattern = rf"(?m)(^|{mark})[{spaces}]*({_QUOTED})[{spaces}]*|{pattern}"
    kept = r"\1\2" if has_quoting else ""
    return pc.replace_substring_regex(pa.array([text], pa.large_string()), pattern, kept)[0].as_py()  # re is slower


def check_separator(sep: str) -> str:
    if not isinstance(sep, str) or not sep or set(sep) & set('"\r\n\0'):
        raise SettingError(f"sep must be the text between two cells, such as ',' or '::', not {sep!r}.")
    return "\t" if sep == r"\t" else sep


def find_separator(text: str, given_names: Collection[str], allow_space: bool) -> str:
    """The separator that gives a header of known names or, failing that, rows of a steady width and clean cells."""
    start = re.match(r"\s*", text).end()  # type: ignore[union-attr]
    head = text[start : text.find("\n", start + _HEAD_LENGTH) + 1 or None]
    candidates = [sep for sep in SEPARATORS if sep in head and (allow_space or sep != " ")]
    scores = {sep: _score_separator(head, sep, given_names) for sep in candidates}
    plausible = [sep for sep, (known_names, is_steady, *_) in scores.items() if known_names or is_steady]
    return max(plausible, key=scores.__getitem__, default=",")


def find_list_separator(text: str) -> str:
    """The separator of rows that differ in length: the one that most lines have, or else a space."""
    lines = text[:_HEAD_LENGTH].split("\n")
    counts = {sep: sum(sep in line for line in lines) for sep in SEPARATORS if sep != " "}
    sep = max(counts, key=counts.__getitem__)
    return sep if 10 * counts[sep] >= len(lines) else " "


def _score_separator(head: str, sep: str, given_names: Collection[str]) -> tuple[float, ...]:
    """The signs that `sep` is the separator, from the strongest to the weakest."""
    sample = DelimitedText.split_at(head, sep).sample()
    header = find_header(sample, given_names)
    rows = sample[header.data_start :] or sample or [[""]]
    width, share = usual_width(rows)
    known_names = header.known_names if header.known_names > 1 and sep != " " else 0
    is_steady = width > 1 and share >= (0.9 if len(sample) > 20 else 0.5)
    clean_start = fmean(not _ANY_SEPARATOR.search(row[0]) for row in rows)
    clean = fmean(map(_is_clean, rows))
    # In `1 2 3,5` the comma is a decimal mark, and in `Ann Lee,tea` the space is part of a name.
    return known_names, is_steady, clean_start, clean, clean > 0.5 and width > 2


def _is_clean(row: list[str]) -> bool:
    """Whether no other separator is left in a row's cells. Only after the two IDs can a comma be a decimal mark."""
    cells = row[:2] + [cell for cell in row[2:] if not _DECIMAL.fullmatch(cell)]
    return not any(map(_ANY_SEPARATOR.search, cells))


def read_delimited(path: Path, content: DelimitedText, sample: list[list[str]], header: HeaderGuess) -> pd.DataFrame:
    """The rows of data below the `header`, which was found in the `sample`. Every cell is text."""
    import duckdb

    width = data_width(sample[header.data_start :], header.names)
    limits.check_width(path, width)
    first_line = content.line_of(header.data_start)
    if first_line is None:
        return pd.DataFrame(columns=range(width), dtype=str)
    try:
        return _parse(content, first_line, max(1, width))
    except duckdb.InvalidInputException:
        raise _malformed_row_error(path, content, first_line, width, usual_width(sample)[1] < 0.8) from None
    except (OSError, duckdb.Error) as error:
        raise FileError(f"Cannot read {path}, for which a temporary copy is made: {error}") from None


def connect_duckdb() -> "duckdb.DuckDBPyConnection":
    """A connection that fetches no extensions, and draws no progress bar of its own on standard output."""
    import duckdb  # here, so that a command which reads no table starts sooner

    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
    return connection.execute("SET enable_progress_bar = false")


def _parse(content: DelimitedText, first_line: int, width: int) -> pd.DataFrame:
    import duckdb

    # The dialect is given in full: left to guess, DuckDB can drop rows without a word. Its threads can start inside a
    # quoted cell, so only one reads a file with quotes. That one ends in silence at a quote that is never closed, which
    # shows in the loss of a last row that is added here.
    last_row = [secrets.token_hex(8), *[""] * (width - 1)]
    with scratch_file(tempfile.gettempdir(), ".csv", 0o600) as copy, connect_duckdb() as connection:
        with copy.open("wb") as file:
            file.write(content.text.split("\n", first_line - 1)[-1].encode())
            file.write(f"{content.sep.join(last_row)}\n".encode())
        cells = connection.read_csv(
            glob.escape(str(copy)),
            auto_detect=False,
            header=False,
            columns={str(position): "VARCHAR" for position in range(width)},
            sep=content.sep,
            quotechar=content.quote,
            escapechar=content.quote,
            comment="",
            hive_partitioning=False,
            parallel='"' not in content.text,
            max_line_size=4 * MAX_LINE_BYTES,  # a line grows as it is turned to UTF-8
        ).to_arrow_table()
    if cells[0][-1:].to_pylist() != last_row[:1]:
        raise duckdb.InvalidInputException("a quote is not closed")
    return cells.slice(0, len(cells) - 1).to_pandas().set_axis(range(width), axis=1)


def _malformed_row_error(path: Path, content: DelimitedText, first_line: int, width: int, is_ragged: bool) -> DataError:
    """Find the row that DuckDB refused. Its own line numbers leave out line breaks inside quotes."""
    for line, cells in strict_records(path, content, first_line):
        if len(cells) < width or any(cells[width:]):
            problem = f"{path}, line {line}: expected {width} cells but found {len(cells)}."
            if is_ragged:
                return RaggedRowsError(f"{problem} Every row needs the same number.")
            return DataError(
                f"{problem} Mend that line or, if the file was split at the wrong character, pass {option('sep')}."
            )
    return DataError(f"{path} has a row that cannot be split into {width} cells. Save it again as CSV.")


def strict_records(path: Path, content: DelimitedText, first_line: int = 1) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and cells of each row, however many it has. A misquoted row is an error."""
    for line, cells in content.records(first_line, strict=True):
        if cells is None:
            raise DataError(
                f"{path}, line {line}: a quote is not closed, or has text after it. Mend that line: a quote inside "
                'a quoted cell is written twice, as "".'
            )
        yield line, cells
