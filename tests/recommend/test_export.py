import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from recsys_emb import FileError, Recommender, SettingError
from recsys_emb.io import write

# In a process of its own: it needs nothing but the files, and on macOS faiss and torch cannot share one.
SEARCH = """
import faiss, numpy as np, pandas as pd
items, users = (np.stack(pd.read_parquet(f"{role}_vectors.parquet").vector) for role in ("item", "user"))
index = faiss.IndexFlatIP(items.shape[1])
index.add(items)
lists = index.search(users, 10)
faiss.normalize_L2(items)
index.reset()
index.add(items)
np.savez("found", *lists, *index.search(items, 11))
"""


@pytest.mark.parametrize("method", ["als", "two-tower", "sequence", "auto"])
def test_faiss_gives_the_similar_items_and_the_lists(method, sample, tmp_path):
    ratings = pd.read_csv(sample / "ratings.csv")
    model = (
        Recommender(method, dim=None if method == "auto" else 12, effort="quick", repeats=True)
        .fit(ratings[:-200])
        .update(ratings[-200:])
    )
    model.export(tmp_path)
    subprocess.run([sys.executable, "-c", SEARCH], cwd=tmp_path, check=True)
    scores, places, cosines, neighbours = np.load(tmp_path / "found.npz").values()
    items, users = (pd.read_parquet(tmp_path / f"{role}_vectors.parquet").iloc[:, 0] for role in ("item", "user"))
    similar, lists = model.similar_items(items), model.recommend(users, repeats=True)
    assert similar.similar_id.tolist() == items[neighbours[:, 1:].ravel()].tolist()
    np.testing.assert_allclose(similar.score, cosines[:, 1:].ravel(), atol=1e-5)
    personal = (lists.source == "personal").to_numpy()
    assert (lists.item_id[personal].to_numpy() == items[places.ravel()[personal]]).mean() > (
        0.95 if method == "auto" else 0.9999
    )
    assert method == "auto" or np.allclose(lists.score[personal], scores.ravel()[personal], atol=1e-5)


@pytest.fixture
def model():
    data = pd.DataFrame({"user": [10**18, 10**18, 2, 2], "item": ["007", "a\tb", "007", "=c"]})
    names = pd.DataFrame({"item": ["007", "=c"], "name": ['抹茶\r\n"上"', "@x"]})
    return Recommender("als", dim=3).fit(data, items=names)


def test_ids_and_vectors_are_exact(model, tmp_path):
    model.export(folder := tmp_path / "new" / "vectors")
    assert sorted(path.name for path in folder.iterdir()) == sorted(write.EXPORT_FILES)
    for role, vectors in (("item", model.item_vectors()), ("user", model.user_vectors())):
        table = pd.read_parquet(folder / f"{role}_vectors.parquet")
        assert table[f"{role}_id"].tolist() == vectors.index.tolist()
        np.testing.assert_array_equal(np.stack(table.vector), vectors, strict=True)
        np.testing.assert_array_equal(np.loadtxt(folder / f"{role}_vectors.tsv", np.float32, delimiter="\t"), vectors)
    assert pd.read_parquet(folder / "item_vectors.parquet")["name"].tolist() == ['抹茶\r\n"上"', "@x", ""]


@pytest.mark.parametrize(("raw", "mark"), [(False, "'"), (True, "")])
def test_the_projector_gets_one_line_a_row_and_a_header_only_over_two_columns(model, tmp_path, raw, mark):
    model.export(tmp_path, raw=raw)
    expected = f'item_id\tname\n007\t抹茶  "上"\n{mark}=c\t{mark}@x\na b\t\n'
    assert (tmp_path / "item_metadata.tsv").read_bytes() == expected.encode()
    assert (tmp_path / "user_metadata.tsv").read_bytes() == b"2\n1000000000000000000\n"


def test_a_failed_export_leaves_the_earlier_files(model, fitted, tmp_path, monkeypatch):
    def full_disk(role):
        raise OSError(28, "No space left on device")

    model.export(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr(write, "_config", full_disk)
    with pytest.raises(FileError, match="No space"):
        fitted("als").export(tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_what_cannot_be_exported_is_refused(model, fitted, tmp_path, write):
    with pytest.raises(SettingError, match="'neighbours' has no vectors"):
        fitted("neighbours").export(tmp_path / "vectors")
    assert not (tmp_path / "vectors").exists()
    with pytest.raises(FileError, match="it is a file"):
        model.export(write("x"))
