"""Opening inputs with clear errors, and writing outputs whole or not at all, one writer at a time."""

import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import filelock

from recsys_emb.errors import FileError, MissingFileError, SettingError

PathLike = str | os.PathLike[str]
_unfinished: set[Path] = set()  # the scratch files and locks that this process has at this moment
_MAX_PREFIX = 48  # characters of a file's name in that of its hidden copy, which must stay under 255 bytes


def readable(path: PathLike) -> Path:
    file = as_path(path)
    if re.match(r"[a-z][a-z\d+]+:/", os.fspath(path)) and not os.path.lexists(file):  # a `Path` keeps one slash of two
        raise FileError(
            f"Cannot read {os.fspath(path)}: it is a URL, and only local files are opened. Download it, or read it "
            "with pandas, as with pd.read_parquet(url), and pass the DataFrame."
        )
    with _as_file_errors("read", file):
        if not file.is_fifo():  # opening a pipe would use it up
            file.open("rb").close()
    return file


def writable(path: PathLike) -> Path:
    file = as_path(path)
    with _as_file_errors("write", file):
        if not file.parent.is_dir():
            raise MissingFileError(f"Cannot write {file}: there is no folder {file.parent}. Create it first.")
        if file.exists() and not file.is_file():
            raise FileError(f"Cannot write {file}: it is a folder or a device. Give the name of a file.")
    return file


def replaceable(path: PathLike, kind: str, is_of_kind: Callable[[Path], bool]) -> Path:
    """Refuse to save over a file of another kind. A slip such as `save("ratings.csv")` must not cost the data."""
    file = writable(path)
    if file.exists() and file.stat().st_size and not is_of_kind(readable(file)):
        raise SettingError(f"{file} does not hold {kind}, and would be lost. Give another name, or delete it first.")
    return file


def page_path(path: PathLike) -> Path:
    file = writable(path)
    if file.suffix.lower() not in (".html", ".htm"):
        raise SettingError(f"A report is a web page, so it cannot be called {file}. End its name with .html.")
    return file


def make_folder(path: PathLike) -> Path:
    folder = as_path(path)
    with _as_file_errors("write", folder):
        if folder.is_file():
            raise FileError(f"Cannot write into {folder}: it is a file. Give the name of a folder.")
        folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def atomic_write(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path, which takes the place of `path` only once all has been written."""
    file = writable(path).resolve()
    mode = 0o600 if file.exists() else 0o666  # private, until it has the permissions of the file that it replaces
    with _as_file_errors("write", file), scratch_file(file.parent, file.suffix, mode, _prefix(file)) as temporary:
        if file.exists():
            _copy_permissions(file, temporary)
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        temporary.replace(file)


def _copy_permissions(source: Path, target: Path) -> None:
    if hasattr(os, "chown"):
        stat = source.stat()
        # One at a time: any member may set the group, but only root can give a file away.
        for owner, group in ((-1, stat.st_gid), (stat.st_uid, -1)):
            with suppress(OSError):
                os.chown(target, owner, group)
    shutil.copymode(source, target)


@contextmanager
def locked(path: PathLike) -> Iterator[None]:
    """Wait until no other process or thread is in such a block for this file. A thread may nest them."""
    file = writable(path).resolve()
    marker = file.with_name(f"{_prefix(file)}lock")
    lock = filelock.FileLock(marker, mode=0o666, is_singleton=True)
    with ExitStack() as stack:
        with _as_file_errors("write", file):
            stack.enter_context(lock)
        if lock.lock_counter == 1 and os.name != "nt":  # on Windows, filelock removes it
            # It goes while it is still held. filelock then has any waiter start again, on a new one.
            _unfinished.add(marker)
            stack.callback(marker.unlink, missing_ok=True)
            stack.callback(_unfinished.discard, marker)
        yield


def abandoned_copies(path: PathLike) -> list[Path]:
    """The hidden copies that killed processes left as they wrote this file. The caller must have it `locked`."""
    file = as_path(path).resolve()
    # Release 0.1.0 did not put the file's name in that of its copy.
    pattern = re.compile(rf"({re.escape(_prefix(file))}|\.)[0-9a-f]{{16}}{re.escape(file.suffix)}")
    return [other for other in file.parent.glob(".*") if pattern.fullmatch(other.name) and other != file]


def _prefix(file: Path) -> str:
    return f".{file.name[:_MAX_PREFIX]}."


@contextmanager
def scratch_file(folder: PathLike, suffix: str, mode: int = 0o666, prefix: str = ".") -> Iterator[Path]:
    """Yield a new hidden file, and remove it afterwards."""
    file = Path(folder, f"{prefix}{secrets.token_hex(8)}{suffix}")
    _unfinished.add(file)
    try:
        file.touch(mode, exist_ok=False)
        yield file
    finally:
        file.unlink(missing_ok=True)
        _unfinished.discard(file)


def remove_unfinished() -> None:
    """Remove the scratch files of a process that is about to end in the middle of its work."""
    for file in list(_unfinished):
        file.unlink(missing_ok=True)


def as_path(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise SettingError(f"Expected the path of a file, not {type(path).__name__}.")
    return Path(path).expanduser()


@contextmanager
def _as_file_errors(verb: str, file: Path) -> Iterator[None]:
    try:
        yield
    except FileError:
        raise
    except FileNotFoundError:
        raise MissingFileError(f"Cannot {verb} {file}: there is no such file. Check the path.") from None
    except OSError as error:
        raise FileError(f"Cannot {verb} {file}: {error.strerror or error}.") from None
