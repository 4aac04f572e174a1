"""Text files of separated cells. Every cell is read as text, and a malformed row is an error."""

import csv
import glob
import lzma
import re
import tempfile
import zlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

import charset_normalizer
import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recsys_emb.errors import DataError, FileError, SettingError, option
from recsys_emb.io.header import Layout, data_width, find_layout, sample_of, usual_width
from recsys_emb.io.limits import FREELY_PACKED, LONGEST_LINE, PACKINGS, Unpacking, check_room, check_size, check_width
from recsys_emb.io.paths import scratch_file

_GUESSES = {"cp1252": "Windows-1252", "cp932": "Shift-JIS", "euc_jp": "EUC-JP"}
_ENCODINGS = ["ascii", "utf_8", "utf_16", *_GUESSES]
_COPIES = 3  # of the text, that reading holds at once
_UNIT = "\x1f"  # stands in for a separator that is not one byte
_QUOTED = r'(?:"[^"]*")+'
SEPARATORS = ("::", "\t", ";", ",", "|", " ")  # of two that fit equally, the earlier is the less likely in a cell
_SEPARATOR = re.compile(r"::|[\t;|]|,(?! )")  # a comma with a space after it is prose
_DECIMAL = re.compile(r"[+-]?\d+,\d+")
_HEAD = 2**16  # characters


def connect_duckdb() -> duckdb.DuckDBPyConnection:
    """It fetches no extensions, and draws no progress bar of its own on standard output."""
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
    return connection.execute("SET enable_progress_bar = false")


def read_text(path: Path, encoding: str | None) -> tuple[str, str | None]:
    """Every line ends in LF, the last one too. With it comes the name of its encoding, if that is only a guess."""
    raw, guess = _read_bytes(path), None
    try:
        if encoding is not None:
            text = raw.decode(encoding)
        # Left to judge the language, it takes a table's English words as a sign against Shift-JIS.
        elif matches := charset_normalizer.from_bytes(
            raw, cp_isolation=_ENCODINGS, threshold=99, language_threshold=1, preemptive_behaviour=False
        ):
            # Bytes are not valid UTF-8 by chance, however odd the accents. The rest come best first.
            match = min(matches, key=lambda match: match.encoding in _GUESSES)
            text, guess = str(match), _GUESSES.get(match.encoding)
        else:
            raise UnicodeError("it is not UTF-8, UTF-16, Windows-1252, Shift-JIS or EUC-JP")
        if "\0" in text:
            raise UnicodeError("it holds zero bytes, as does binary data, or utf-16-le with no byte-order mark")
    except (UnicodeError, LookupError, TypeError) as error:
        raise DataError(
            f"Cannot read {path} as text: {error}. Pass the right {option('encoding')}. If it is not text, unzip "
            "it or give it its proper extension, such as .gz, .xlsx or .parquet."
        ) from None
    text = text.removeprefix("\ufeff").removesuffix("\x1a").replace("\r\n", "\n").replace("\r", "\n")
    return text.replace("\n\ufeff", "\n") + "\n", guess  # files that were joined keep their marks


def _read_bytes(path: Path) -> bytes:
    """By way of a temporary file, so that one which is past a limit takes little memory."""
    unpack = PACKINGS.get(path.suffix.lower())
    check_size(path, path.stat().st_size)
    try:
        with path.open("rb") as file, tempfile.SpooledTemporaryFile(FREELY_PACKED) as copy:
            stream, line, run = Unpacking(path, file, unpack) if unpack else file, 1, 0
            while block := stream.read(LONGEST_LINE):
                ends = [end for end in (*map(block.find, b"\r\n"), *map(block.rfind, b"\r\n")) if end >= 0]
                if run + min(ends, default=len(block)) > LONGEST_LINE:
                    raise DataError(
                        f"{path}, line {line}: it is longer than the limit of {LONGEST_LINE:,} bytes. Put each row "
                        "on a line of its own."
                    )
                line, run = line + block.count(b"\n"), len(block) - max(ends, default=-1 - run) - 1
                copy.write(block)
                check_size(path, copy.tell())
            check_room(path, _COPIES * copy.tell())
            copy.seek(0)
            return copy.read()
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise DataError(f"Cannot {'unpack' if unpack else 'read'} {path}: {error}.") from None


@dataclass(frozen=True)
class Splitting:
    """Its `text` has the file's lines, less the spaces and separators that a strict parser would trip on."""

    text: str
    sep: str
    quote: str

    @classmethod
    def at(cls, text: str, sep: str) -> "Splitting":
        # Files parted by :: have no quoting, and some parted by tabs have none: there a title may start with a quote.
        unquoted = len(sep) > 1 or (sep == "\t" and '\n"' not in text and re.search(r'\t"[^"\t\n]+" *[^"\s]', text))
        if sep == " " and (text.startswith(" ") or "\n " in text or "  " in text or " \n" in text):
            text = re.sub(rf"((?<![^ \n]){_QUOTED})|(?m:^ +| +$)|( ) +", r"\1\2", text)
        elif len(sep.encode()) > 1:
            text, sep = text.replace(sep, _UNIT), _UNIT
        return cls(_tidied(text, sep, not unquoted), sep, "" if unquoted else '"')

    def records(self, first_line: int = 1, strict: bool = False) -> Iterator[tuple[int, list[str] | None]]:
        """Each row that is not an empty line, with its line number. They end with None at one that is misquoted."""
        csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
        lines = islice((match.group() for match in re.finditer(r".*\n", self.text)), first_line - 1, None)
        quoting: Any = csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE
        reader, line = csv.reader(lines, delimiter=self.sep, quoting=quoting, strict=strict), first_line
        try:
            for cells in reader:
                if cells:
                    yield line, [cell.strip() for cell in cells]
                line = first_line + reader.line_num
        except csv.Error:
            yield line, None

    def sample(self) -> list[list[str]]:
        return sample_of(cells for _, cells in self.records() if cells)

    def line_of(self, row: int) -> int | None:
        return next((line for line, _ in islice(self.records(), row, None)), None)


def _tidied(text: str, sep: str, has_quoting: bool) -> str:
    """Without spaces round a quoted cell or at the end of a line. A row of nothing but separators is an empty line."""
    mark, spaces = rf"\x{ord(sep):02x}", " \t".replace(sep, "")
    signs = [sign for space in spaces for sign in (f"{space}\n", f'{space}"', f'"{space}')]
    if not (any(sign in text for sign in signs) or text.startswith(sep) or re.search(rf"\n[ \t{mark}]+\n", text)):
        return text
    pattern, kept = rf"(?m)^[ \t{mark}]+$|[{spaces}]+$", ""
    if has_quoting:
        pattern, kept = rf"(?m)(^|{mark})[{spaces}]*({_QUOTED})[{spaces}]*|{pattern}", r"\1\2"
    return pc.replace_substring_regex(pa.array([text], pa.large_string()), pattern, kept)[0].as_py()  # re is slower


def checked_separator(sep: str) -> str:
    if not isinstance(sep, str) or not sep or set(sep) & set('"\r\n\0'):
        raise SettingError(f"sep must be the text between two cells, such as ',' or '::', not {sep!r}.")
    return "\t" if sep == r"\t" else sep


def find_separator(text: str, given_names: Collection[str], spaces: bool) -> str:
    """The one that gives a header of known names or, failing that, rows of a steady width and clean cells."""
    start = re.match(r"\s*", text).end()  # type: ignore[union-attr]
    head = text[start : text.find("\n", start + _HEAD) + 1 or None]
    fits = {sep: _fit(head, sep, given_names) for sep in SEPARATORS if sep in head and (spaces or sep != " ")}
    return max((sep for sep, fit in fits.items() if any(fit[:2])), key=fits.__getitem__, default=",")


def _fit(head: str, sep: str, given_names: Collection[str]) -> tuple[float, ...]:
    sample = Splitting.at(head, sep).sample()
    layout = find_layout(sample, given_names)
    rows = sample[layout.start :] or sample or [[""]]
    width, share = usual_width(rows)
    named = layout.recognised if layout.recognised > 1 and sep != " " else 0
    steady = width > 1 and share >= (0.9 if len(sample) > 20 else 0.5)
    clean_start = fmean(not _SEPARATOR.search(row[0]) for row in rows)
    clean = fmean(map(_is_clean, rows))
    # In `1 2 3,5` the comma is a decimal mark, and in `Ann Lee,tea` the space is part of a name.
    return named, steady, clean_start, clean, clean > 0.5 and width > 2


def _is_clean(row: list[str]) -> bool:
    """Whether no other separator is left in its cells. Only after the two IDs can a comma be a decimal mark."""
    return not any(map(_SEPARATOR.search, [*row[:2], *(cell for cell in row[2:] if not _DECIMAL.fullmatch(cell))]))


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
    with scratch_file(tempfile.gettempdir(), ".csv", 0o600) as copy, connect_duckdb() as connection:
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
