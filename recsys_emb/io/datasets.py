"""MovieLens small, downloaded once and kept."""

import zipfile
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pooch

from recsys_emb.display import progress_bar
from recsys_emb.errors import DataError, FileError, SettingError
from recsys_emb.io.paths import PathLike, make_folder

NAME = "ml-latest-small"
URL = f"https://files.grouplens.org/datasets/movielens/{NAME}.zip"
SHA256 = "696d65a3dfceac7c45750ad32df2c259311949efec81f0f144fdfb91ebc9e436"  # of the edition of September 2018


class MovieLens(NamedTuple):
    ratings: pd.DataFrame
    movies: pd.DataFrame


def load_movielens(
    folder: PathLike = "~/.cache/recsys_emb", *, url: str = URL, progress: bool | None = None
) -> MovieLens:
    """Load MovieLens small: 100,836 ratings of 9,742 films. GroupLens allows research, but no commercial use.

    Args:
        folder: Where the archive (1 MB) is kept. It is downloaded only if there is no sound copy there.
        url: The HTTP or HTTPS address of the archive, which may be a mirror's.
        progress: Whether to show a bar. By default, only a terminal or notebook shows it.

    Returns:
        Two DataFrames: `ratings` (userId, movieId, rating, timestamp) and `movies` (movieId, title, genres).

    Raises:
        FileError: The download failed, or the folder cannot be written.
        DataError: What was downloaded has the wrong checksum.
        SettingError: The address is not HTTP or HTTPS.

    >>> from recsys_emb import load_movielens
    >>> ratings, movies = load_movielens()  # doctest: +SKIP
    """
    archive = make_folder(folder) / f"{NAME}.zip"
    with progress_bar("Downloading MovieLens", 1, False if archive.exists() else progress) as advance:
        _retrieve(url, archive)
        advance("")
    with zipfile.ZipFile(archive) as files:
        return MovieLens(*(pd.read_csv(files.open(f"{NAME}/{table}.csv")) for table in MovieLens._fields))


def _retrieve(url: str, archive: Path) -> None:
    remedy = f"Fetch the edition of September 2018 some other way and save it as {archive}, or give a mirror as url=."
    if not url.lower().startswith(("http://", "https://")):
        raise SettingError(f"url must start with http:// or https://, and is {url!r}. Save a local copy as {archive}.")
    logger = pooch.get_logger()
    was_disabled, logger.disabled = logger.disabled, True  # it would print a line, even with progress=False
    try:
        pooch.retrieve(url, SHA256, archive.name, archive.parent, downloader=pooch.HTTPDownloader(timeout=30))
    except OSError as error:
        if getattr(error, "response", None) is not None:
            error.response.close()  # type: ignore[attr-defined]  # pooch leaves the connection open
        raise FileError(f"Cannot download {url}: {error}. {remedy}") from None
    except ValueError:
        problem = "has the wrong checksum: it is cut short, or is another file"
        raise DataError(f"What came from {url} {problem}. {remedy}") from None
    finally:
        logger.disabled = was_disabled
