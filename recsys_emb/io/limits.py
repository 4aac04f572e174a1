"""How large a file may be. Each limit is far above real use, and is checked before the memory is taken."""

from io import BufferedReader, RawIOBase
from pathlib import Path
from typing import Any

import fsspec.compression
import fsspec.utils

from recsys_emb import memory
from recsys_emb.errors import DataError

MAX_LINE_BYTES = 2**20
MAX_ID_LENGTH = 4096  # characters
MAX_NUMBER = 1e20  # of a rating or an amount
MAX_FILE_BYTES = 8 * 10**9  # unpacked
MAX_COMPRESSION_RATIO = 200  # real tables pack by 3 to 30
ANY_RATIO_BYTES = 2**26  # up to this unpacked size, any compression ratio is accepted
MAX_COLUMNS = 16_384  # of any table, as of a spreadsheet
SHEET_CELLS = 50_000_000  # of a sheet that is read, from A1 to the farthest that is filled
SHEET_ROWS = 1_048_575  # of a sheet that is written, below its header
MAX_SHEET_CELL = 32_767  # characters


def check_width(origin: object, width: int) -> None:
    if width > MAX_COLUMNS:
        raise DataError(
            f"{origin} has {width:,} columns, and the limit is {MAX_COLUMNS:,}. Leave out those that are not needed."
        )


def check_size(origin: object, unpacked_bytes: int) -> None:
    if unpacked_bytes > MAX_FILE_BYTES:
        raise DataError(
            f"{origin} holds more than the limit of {MAX_FILE_BYTES / 1e9:g} GB. Use fewer rows or columns."
        )


def check_compression_ratio(origin: object, unpacked_bytes: int, packed_bytes: int) -> None:
    if unpacked_bytes > max(ANY_RATIO_BYTES, MAX_COMPRESSION_RATIO * packed_bytes):
        raise DataError(
            f"{origin} unpacks to more than the limit of {MAX_COMPRESSION_RATIO} times its size. If it is sound, "
            "unpack it first, or save it as CSV."
        )


def check_memory(origin: object, least_bytes: int) -> None:
    memory.require(least_bytes, f"Reading {origin}", "Use fewer rows or columns.")


def compression_of(path: Path) -> str | None:
    """fsspec's name for the compression that the extension shows, if it is one of those that we read."""
    name = fsspec.utils.infer_compression(path.name)
    return name if name in ("gzip", "bz2", "xz") else None  # of a .zip, fsspec would read the first file and no other


def decompress(path: Path, file: BufferedReader, compression: str | None) -> BufferedReader:
    """The unpacked bytes of an open file. Reading them raises `OSError` if the file is damaged."""
    return BufferedReader(_Decompressor(path, file, compression)) if compression else file


class _Decompressor(RawIOBase):
    """One of fsspec's codecs, with a limit on the compression ratio, which `fsspec.open` lacks.

    The ratio is that of the bytes read so far, so a file that would unpack to terabytes is refused at its start.
    """

    def __init__(self, path: Path, file: BufferedReader, compression: str) -> None:
        self._path, self._file = path, file
        self._stream = fsspec.compression.compr[compression](file, mode="rb")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            count = self._stream.readinto(buffer)
        except Exception as error:  # each codec has error types of its own
            raise OSError(error) from error
        if self._file.seekable():
            check_compression_ratio(self._path, self._stream.tell(), self._file.tell())
        return count
