"""Compressed files, unpacked within the limit."""

import bz2
import gzip
import io
import lzma
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from recsys_emb.files.limits import check_packing

Opener = Callable[[IO[bytes]], Any]
PACKINGS: dict[str, Opener] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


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
