"""MovieLens small, downloaded once and kept."""

import hashlib
import http.client
import urllib.error
import urllib.request
import zipfile
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from recsys_emb.display import progress_bar
from recsys_emb.errors import DataError, FileError
from recsys_emb.io.paths import PathLike, atomic_write, make_folder, readable

NAME = "ml-latest-small"
URL = f"https://files.grouplens.org/datasets/movielens/{NAME}.zip"
SHA256, KILOBYTES = "696d65a3dfceac7c45750ad32df2c259311949efec81f0f144fdfb91ebc9e436", 979  # of September 2018
PATIENCE = 30  # seconds


class MovieLens(NamedTuple):
    ratings: pd.DataFrame  # userId, movieId, rating, timestamp
    movies: pd.DataFrame  # movieId, title, genres


def load_movielens(
    folder: PathLike = "~/.cache/recsys_emb", *, url: str = URL, progress: bool | None = None
) -> MovieLens:
    """100,836 ratings of 9,742 films, from GroupLens, whose terms allow research but no commercial use.

    The archive is fetched from `url`, which may be a mirror, unless `folder` has a sound copy.
    """
    archive = make_folder(folder) / f"{NAME}.zip"
    if not (archive.exists() and _is_sound(readable(archive).read_bytes())):
        content = _download(url, archive, progress)
        with atomic_write(archive) as temporary:
            temporary.write_bytes(content)
    with zipfile.ZipFile(archive) as files:
        return MovieLens(*(pd.read_csv(files.open(f"{NAME}/{table}.csv")) for table in MovieLens._fields))


def _download(url: str, archive: Path, progress: bool | None) -> bytes:
    remedy = f"Fetch the edition of September 2018 some other way and save it as {archive}, or give a mirror as url=."
    content = bytearray()
    try:
        with (
            urllib.request.urlopen(url, timeout=PATIENCE) as response,
            progress_bar("MovieLens, in kB", KILOBYTES, progress) as advance,
        ):
            for _ in range(KILOBYTES):  # and no more, whatever is sent
                content += response.read(1000)
                advance("")
    except (OSError, ValueError, http.client.HTTPException) as error:
        if isinstance(error, urllib.error.HTTPError):
            error.close()  # it holds the connection
        raise FileError(f"Cannot download {url}: {error}. {remedy}") from None
    if not _is_sound(content):
        raise DataError(f"What came from {url} has the wrong checksum: it is cut short, or is another file. {remedy}")
    return bytes(content)


def _is_sound(content: bytes | bytearray) -> bool:
    return hashlib.sha256(content).hexdigest() == SHA256
