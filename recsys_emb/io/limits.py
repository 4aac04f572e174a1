"""How large an input may be. Each limit is far above real use, and is checked before the memory is taken."""

import bz2
import gzip
import io
import lzma
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from recsys_emb import memory
from recsys_emb.errors import DataError

LONGEST_LINE = 2**20  # bytes
LONGEST_ID = 4096  # characters
LARGEST_NUMBER = 1e20  # of a rating or an amount
MOST_COLUMNS = 16_384  # as in a spreadsheet
LARGEST_FILE = 8 * 10**9  # bytes, unpacked
MOST_PACKING = 200  # times; real tables pack by 3 to 30
FREELY_PACKED = 2**26  # bytes, up to which any packing will do
Opener = Callable[[IO[bytes]], Any]
PACKINGS: dict[str, Opener] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def check_width(origin: object, width: int) -> None:
    if width > MOST_COLUMNS:
        raise DataError(
            f"{origin} has {width:,} columns, and the limit is {MOST_COLUMNS:,}. Leave out those that are not needed."
        )


def check_size(origin: object, size: int) -> None:
    """`size` is in bytes, unpacked."""
    if size > LARGEST_FILE:
        raise DataError(f"{origin} holds more than the limit of {LARGEST_FILE / 1e9:g} GB. Use fewer rows or columns.")


def check_packing(origin: object, size: int, packed: int) -> None:
    if size > max(FREELY_PACKED, MOST_PACKING * packed):
        raise DataError(
            f"{origin} unpacks to more than the limit of {MOST_PACKING} times its size. If it is sound, unpack it "
            "first, or save it as CSV."
        )


def check_room(origin: object, size: int) -> None:
    """`size` is the least memory that reading takes."""
    memory.require(size, f"Reading {origin}", "Use fewer rows or columns.")


class Unpacking(io.RawIOBase):
    """It goes by the bytes read so far, so a file that would unpack to terabytes is refused as soon as any other."""

    def __init__(self, path: Path, packed: IO[bytes], opener: Opener) -> None:
        self._path, self._packed, self._stream, self._size = path, packed, opener(packed), 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._stream.readinto(buffer)
        self._size += count
        if self._packed.seekable():
            check_packing(self._path, self._size, self._packed.tell())
        return count
