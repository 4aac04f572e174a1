"""How large a file may be. Each limit is far above real use, and is checked before the memory is taken."""

import tempfile
from collections.abc import Iterable

from recsys_emb import memory
from recsys_emb.errors import DataError

MAX_LINE_BYTES = 2**20
MAX_ID_LENGTH = 4096  # characters
MAX_NUMBER = 1e20  # of a rating or an amount
MAX_FILE_BYTES = 8 * 10**9  # unpacked
MAX_COMPRESSION_RATIO = 200  # real tables pack by 3 to 30
ANY_RATIO_BYTES = 2**26  # up to this unpacked size, any compression ratio is accepted
MAX_COLUMNS = 16_384  # of any table, as of a spreadsheet
_FILE_COPIES = 3  # of a file, that reading holds at once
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


def read_within_limits(origin: object, blocks: Iterable[bytes]) -> bytes:
    """Join a file's blocks. They pass through a temporary file, so that a packed one past a limit takes no memory."""
    with tempfile.SpooledTemporaryFile(ANY_RATIO_BYTES) as copy:
        for block in blocks:
            copy.write(block)
            check_size(origin, copy.tell())
        check_memory(origin, _FILE_COPIES * copy.tell())
        copy.seek(0)
        return copy.read()
