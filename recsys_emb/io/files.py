"""From what a user names to streams of bytes: folders, patterns and lists of files, compression, and archives."""

import glob
import os
import re
import tarfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from io import BufferedReader, RawIOBase
from itertools import chain
from pathlib import Path, PurePath
from typing import IO, Any

from recsys_emb.errors import DataError, FileError, MissingFileError
from recsys_emb.io.limits import check_compression_ratio
from recsys_emb.io.paths import PathLike, as_path, readable

Files = PathLike | Sequence[PathLike]  # each a file, a folder or a pattern
_COMPRESSIONS = ("gzip", "bz2", "xz")  # as fsspec names them
_GZIP_MAGIC = b"\x1f\x8b"
_MAGIC_BYTES = 16
# Such as .DS_Store, Spark's _SUCCESS, the lock of an open workbook, the notes that come with a download, and a model.
_NOT_DATA = re.compile(r"(?i)[._]|~\$|(readme|licen[cs]e|notice|thumbs\.db|desktop\.ini)\b|.*\.model$")


def is_files(value: object) -> bool:
    paths = value if isinstance(value, list | tuple) and value else [value]
    return all(isinstance(path, str | os.PathLike) for path in paths)


def list_files(names: Sequence[PathLike]) -> list[Path]:
    """Each file that is named, once. Those of a folder or a pattern come in the order of their names."""
    files = chain.from_iterable(map(_expand, names))
    return list({file.resolve(): file for file in files}.values())


def _expand(name: PathLike) -> list[Path]:
    path = as_path(name)
    if os.path.isdir(path):  # noqa: PTH112  # `Path.is_dir` raises for a name that is too long
        files = [file for file in path.rglob("*") if file.is_file() and _is_data(file.relative_to(path))]
    elif re.search(r"[*?\[]", str(path)) and ":/" not in str(path)[2:] and not os.path.lexists(path):
        matches = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
        files = [file for match in matches if _is_data(PurePath(match.name)) for file in _expand(match)]
    else:
        return [readable(name)]
    if not files:
        raise MissingFileError(f"Cannot read {path}: there is no such file, or none that holds data. Check the path.")
    return sorted(map(readable, files), key=_natural_order)


def _is_data(name: PurePath) -> bool:
    return not any(map(_NOT_DATA.match, name.parts))


def _natural_order(file: Path) -> str:
    """A key by which `day2` comes before `day10`. Where there are no times, the order of the rows stands in."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file))


@contextmanager
def open_unpacked(path: Path, other_formats: Mapping[bytes, str]) -> Iterator[tuple[str, BufferedReader]]:
    """Yield the extension and the bytes of a file, or of the one file that it packs.

    `other_formats` are refused: each is a pattern for a file's first bytes, with words on what that file is.
    """
    import fsspec.compression  # here, so that a command which reads no table starts sooner
    import fsspec.utils

    try:
        with ExitStack() as stack:
            file = stream = stack.enter_context(path.open("rb"))
            name = PurePath(re.sub(r"\.tgz$", ".tar.gz", path.name.lower()))
            compression = fsspec.utils.infer_compression(name.name)
            if compression in _COMPRESSIONS:
                name = name.with_suffix("")
            else:  # word vectors often have no extension
                compression = "gzip" if file.peek(2).startswith(_GZIP_MAGIC) else None
            if compression:
                stream = _guarded(path, file, fsspec.compression.compr[compression](file, mode="rb"))
            if name.suffix in (".zip", ".tar"):
                open_member = _open_in_zip if name.suffix == ".zip" else _open_in_tar
                name, member = stack.enter_context(open_member(path, stream))
                stream = _guarded(path, file, member)
            for magic, description in other_formats.items():
                if re.match(magic, stream.peek(_MAGIC_BYTES), re.DOTALL):
                    raise DataError(f"{path} is {description}.")
            yield name.suffix.lower(), stream
    except FileError:
        raise
    except (OSError, tarfile.TarError, zipfile.BadZipFile) as error:
        raise DataError(f"Cannot read {path}: {error}.") from None


@contextmanager
def _open_in_zip(path: Path, stream: BufferedReader) -> Iterator[tuple[PurePath, IO[bytes]]]:
    with zipfile.ZipFile(stream) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and _is_data(PurePath(name))]
        if len(names) != 1:
            raise _not_one_file_error(path, names)
        try:
            member = archive.open(names[0])
        except RuntimeError as error:  # it has a password, or a method of compression that Python lacks
            raise DataError(f"Cannot read {path}: {error}. Unzip it first.") from None
        with member:
            yield PurePath(names[0]), member


@contextmanager
def _open_in_tar(path: Path, stream: BufferedReader) -> Iterator[tuple[PurePath, IO[bytes]]]:
    """It is read in one pass, as it may hold gigabytes. So a second file shows only once the first has been read."""
    with tarfile.open(fileobj=stream, mode="r|") as archive:
        entries = (entry for entry in archive if entry.isfile() and _is_data(PurePath(entry.name)))
        if (first := next(entries, None)) is None:
            raise _not_one_file_error(path, [])
        member: Any = archive.extractfile(first)
        yield PurePath(first.name), member
        if member.tell() == first.size and (second := next(entries, None)):
            raise _not_one_file_error(path, [first.name, second.name])


def _not_one_file_error(path: Path, names: list[str]) -> DataError:
    if not names:
        return DataError(f"{path} holds no file of data.")
    listed = ", ".join(repr(name[:80]) for name in names[:5])
    return DataError(f"{path} holds several files ({listed}). To read one or all, unzip it first.")


def _guarded(path: Path, file: BufferedReader, unpacked: IO[bytes]) -> BufferedReader:
    return BufferedReader(_Unpacked(path, file, unpacked))


class _Unpacked(RawIOBase):
    """Unpacked bytes, with a limit on the compression ratio, which the libraries lack. Damage raises `OSError`.

    The ratio is that of the bytes read so far, so a file that would unpack to terabytes is refused at its start.
    """

    def __init__(self, path: Path, file: BufferedReader, stream: Any) -> None:
        self._path, self._file, self._stream = path, file, stream

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            count = self._stream.readinto(buffer)
        except DataError:
            raise
        except Exception as error:  # each codec has error types of its own
            raise OSError(error) from error
        if self._file.seekable():
            check_compression_ratio(self._path, self._stream.tell(), self._file.tell())
        return count
