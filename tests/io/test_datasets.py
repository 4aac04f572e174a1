import pandas as pd
import pytest
from servers import movielens_mirror

from recsys_emb import DataError, FileError, Recommender, SettingError, load_movielens


@pytest.fixture
def mirror():
    ratings = "userId,movieId,rating,timestamp\r\n1,7,4.5,964982703\r\n2,7,4,964981247\r\n2,8,5,964981248\r\n"
    with movielens_mirror(ratings, 'movieId,title,genres\r\n7,Amélie,Comedy\r\n8,"Ring, The",Horror\r\n') as mirror:
        yield mirror


def test_it_is_downloaded_once_with_a_bar_and_fits_as_it_comes(mirror, tmp_path, capsys):
    ratings, movies = load_movielens(tmp_path / "new/cache", progress=True)
    assert "MovieLens" in capsys.readouterr().err and movies.title.tolist() == ["Amélie", "Ring, The"]
    assert load_movielens(tmp_path / "new/cache").ratings.equals(ratings) and mirror.requests == 1
    assert Recommender("popular").fit(ratings, items=movies).recommend(1)["name"].tolist() == ["Ring, The"]


def test_a_damaged_copy_is_fetched_again_and_nothing_is_printed(mirror, tmp_path, capfd):
    (tmp_path / "ml-latest-small.zip").write_bytes(mirror.content[:-1])
    assert len(load_movielens(tmp_path).ratings) == 3
    assert (tmp_path / "ml-latest-small.zip").read_bytes() == mirror.content
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("change", [lambda whole: whole[:99], lambda whole: whole + b"x", lambda _: b"<h1>Log in</h1>"])
def test_what_has_the_wrong_checksum_is_refused_and_not_kept(mirror, tmp_path, change):
    mirror.content = change(mirror.content)
    with pytest.raises(DataError, match=r"wrong checksum.*ml-latest-small\.zip"):
        load_movielens(tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_failed_download_says_where_to_put_the_file_and_that_works(mirror, tmp_path):
    mirror.status = 404
    with pytest.raises(FileError, match="404") as caught:
        load_movielens(tmp_path)
    assert str(tmp_path / "ml-latest-small.zip") in str(caught.value)
    (tmp_path / "ml-latest-small.zip").write_bytes(mirror.content)
    assert len(load_movielens(tmp_path).movies) == 2


def test_an_address_must_be_http(tmp_path):
    with pytest.raises(SettingError, match=r"http://.*ml-latest-small\.zip"):
        load_movielens(tmp_path, url=(tmp_path / "copy.zip").as_uri())


def test_the_real_files_come_whole(real_data, tmp_path):
    files = [real_data / "movielens-small" / name for name in ("ratings.csv", "movies.csv")]
    with movielens_mirror(*(file.read_bytes() for file in files)):
        assert all(map(pd.DataFrame.equals, load_movielens(tmp_path), map(pd.read_csv, files)))
