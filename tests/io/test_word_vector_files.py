import bz2
import gzip
import lzma
import pickle
import struct
import tarfile
import zipfile
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest

from recsys_emb import DataError, MissingFileError, SettingError, WordVectors

ROWS = {"the": [0.5, -1.25], "猫": [0.001, 3.0], '"': [-0.75, 0.125], "NA": [2.5, 4.5], "007": [0.25, 0.375]}
TEXT = "".join(f"{word} {a} {b}\n" for word, (a, b) in ROWS.items())


def binary(rows, end=b""):
    records = (word + b" " + struct.pack(f"<{len(values)}f", *values) + end for word, values in rows.items())
    return b"%d %d\n" % (len(rows), len(next(iter(rows.values())))) + b"".join(records)


def as_dict(vectors):
    return {word: pytest.approx(vectors[word].tolist()) for word in vectors}


ENCODED = {word.encode(): values for word, values in ROWS.items()}
FORMS = {
    "glove": TEXT.encode(),
    "word2vec": f"5 2\n{TEXT}".encode(),
    "fasttext": f"5 2\n{TEXT}".replace("\n", " \n").encode(),
    "windows": f"5 2\n{TEXT}".replace("\n", "\r\n").encode("utf-8-sig"),
    "tabs": TEXT.replace(" ", "\t").encode(),
    "loose": f"\n 5  2\n\n{TEXT}".replace(" ", "  ").replace("\n", "\n\n").rstrip().encode(),
    "binary": binary(ENCODED),
    "binary with newlines": binary(ENCODED, b"\n"),
}


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_vectors_whatever_its_name(write, form, pack):
    path = write(pack(FORMS[form]), "vectors")
    assert as_dict(WordVectors.load(path)) == ROWS and list(WordVectors.load(path)) == list(ROWS)
    assert list(WordVectors.load(path, only=["007", "猫", "absent", 7])) == ["猫", "007"]
    assert list(WordVectors.load(path, limit=2)) == ["the", "猫"]


@pytest.mark.parametrize("header", ["", "6 2\n"])
@pytest.mark.parametrize("token", ["new york", ". . .", "a\xa0b", "\xa0", "\u3000", "\x85", " ", "route 66", "web 2.0"])
def test_a_token_with_spaces_loads_whole(write, token, header):
    path = write(f"{header}{token} 0.125 0.875\n{TEXT}")
    assert as_dict(WordVectors.load(path)) == {token: [0.125, 0.875], **ROWS}
    assert list(WordVectors.load(path, only=[token])) == [token]


@pytest.mark.parametrize("values", [b"\n\n\n\n    ", b"1 x y\n45", b"5\nabcdef", b"abcdefgh"])
def test_binary_values_that_look_like_text_are_still_values(write, values):
    vectors = WordVectors.load(write(b"2 2\na " + values + b"b " + bytes(8)))
    assert vectors["a"].tobytes() == values and list(vectors) == ["a", "b"]


@pytest.mark.parametrize(
    ("content", "place"),
    [
        (b"a 1 2\n\xe7\x8c 3 4\nb 5 6\n\xe7 7 8\n", "line 2"),
        (binary({b"a": [1, 2], b"\xff": [3, 4], b"b": [5, 6]}), "vector 2"),
    ],
)
def test_a_broken_token_spoils_no_other_and_one_warning_gives_its_place(write, content, place):
    with pytest.warns(UserWarning, match=f"{place}.*not valid utf-8") as warned:
        vectors = WordVectors.load(write(content))
    assert len(warned) == 1 and warned[0].filename == __file__
    assert vectors[list(vectors)[:3]].tolist() == [[1, 2], [3, 4], [5, 6]] and "b" in vectors


def test_another_encoding_may_be_named(write):
    path = write(TEXT, encoding="cp932")
    assert as_dict(WordVectors.load(path, encoding="cp932")) == ROWS
    assert list(WordVectors.load(path, encoding="cp932", only="猫")) == ["猫"]
    with pytest.raises(SettingError, match="encoding"):
        WordVectors.load(path, encoding="martian")


def test_vectors_load_as_they_are_published(write, tmp_path):
    with tarfile.open(tmp_path / "chive.tar.gz", "w:gz") as archive:
        for name, text in {"LICENSE": "Terms", "README.md": "Notes", "chive.txt": TEXT}.items():
            archive.add(write(text, name), f"chive/{name}")
    with zipfile.ZipFile(tmp_path / "a.vec.zip", "w") as archive:
        archive.writestr("a.vec", TEXT)
    packed = write(bz2.compress(TEXT.encode()), "a.txt.bz2"), write(lzma.compress(TEXT.encode()), "a.xz")
    for path in (tmp_path / "chive.tar.gz", tmp_path / "a.vec.zip", *packed):
        assert as_dict(WordVectors.load(path)) == ROWS
        assert len(WordVectors.load(path, limit=2)) == 2


def test_a_repeated_word_keeps_its_first_vector(write):
    with pytest.warns(UserWarning, match="line 6.*'the' is there twice"):
        assert as_dict(WordVectors.load(write(f"{TEXT}the 9 9\n"))) == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not in a format"),
        (b"user,item\n1,2\n", "not in a format"),
        (b"just some words\nand more\n", "not in a format"),
        (b"PK\x03\x04" + bytes(range(256)), "not in a format"),
        ((793712314).to_bytes(4, "little") + bytes(99), r"a fastText model.*\.vec file"),
        (pickle.dumps(ROWS), "gensim's own.*save_word2vec_format"),
        (b"2 99999999999\n", "not in a format"),
        (TEXT.encode("utf-16"), "UTF-16"),
        (TEXT.replace("\n", "\r").encode(), "not CR"),
        (TEXT.replace("\n", " ", 1).encode(), "line 1.*2 numbers"),
        (f"{TEXT}short 0.5\n".encode(), "line 6.*2 numbers"),
        (f"{TEXT}long 0.5 0.5 0.5\n".encode(), "line 6.*2 numbers"),
        (f"{TEXT}word 0.5 x\n".encode(), "line 6.*2 numbers"),
        (f"{TEXT}word 0.5 nan\n".encode(), "line 6.*NaN"),
        (f"{TEXT}word 0.5 1e99\n".encode(), "line 6.*infinite"),
        (f"5 3\n{TEXT}".encode(), "line 2.*3 numbers"),
        (b"2 2\na 0.5 x\nb 0.5 0.5\n", "line 2.*2 numbers"),
        (b"2 2\na 0,5 0,25\nb 0,5 0,75\n", "line 2.*2 numbers"),
        (f"999999999999 2\n{TEXT}".encode(), "has 5 vectors, but its header"),
        (binary(ENCODED)[:-3], "vector 5.*cut short"),
        (gzip.compress(TEXT.encode(), mtime=0)[:-9], "Cannot read"),
        (b"0 2\n", "no vectors"),
    ],
)
def test_a_wrong_file_gets_an_error_that_says_why(write, content, message):
    with pytest.raises(DataError, match=message):
        WordVectors.load(write(content))


def test_a_missing_file_and_no_wanted_word(write, tmp_path):
    with pytest.raises(MissingFileError):
        WordVectors.load(tmp_path / "absent")
    with pytest.raises(DataError, match="any of the words in only"):
        WordVectors.load(write(TEXT), only=[])


@pytest.mark.parametrize("name", ["v.txt", "v.vec.gz", "v.bin", "v.BIN.gz"])
def test_what_is_saved_comes_back_exactly_here_and_in_gensim(tmp_path, name):
    values = np.random.default_rng(0).normal(size=(5000, 12)) * 10.0 ** np.linspace(-30, 29, 12)
    saved = WordVectors(pd.DataFrame(values, [*ROWS, "a\xa0b", *map(str, range(4994))]))
    saved.save(tmp_path / name)
    assert WordVectors.load(tmp_path / name).to_frame().equals(saved.to_frame())
    theirs = pytest.importorskip("gensim.models").KeyedVectors
    theirs = theirs.load_word2vec_format(str(tmp_path / name), binary="bin" in name.lower())
    assert theirs.index_to_key == list(saved) and np.array_equal(theirs.vectors, saved.to_frame())


def test_tokens_that_the_format_cannot_hold_are_never_changed_in_silence(tmp_path):
    path, spaced = tmp_path / "v.txt", WordVectors({"route 66": [1.5, 2.5], "b": [3.0, 4.0]})
    with pytest.warns(UserWarning, match="gensim cannot read"):
        spaced.save(path)
    for vectors, as_binary in ((spaced, True), (WordVectors({"a\nb": [1.0]}), False), (WordVectors({"": [1]}), False)):
        with pytest.raises(DataError, match="cannot hold"):
            vectors.save(path, binary=as_binary)
    assert WordVectors.load(path).to_frame().equals(spaced.to_frame())


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # gensim leaves a headerless file open
@pytest.mark.parametrize(
    ("name", "shape", "options"),
    [
        ("glove.6B.50d.top10k.txt", (10_000, 50), {"no_header": True}),
        ("word2vec_pre_kv_c", (1750, 10), {}),
        ("lee_fasttext.vec", (1762, 10), {}),
        ("pang_lee_polarity_fasttext.vec", (1694, 100), {"unicode_errors": "backslashreplace"}),
        ("euclidean_vectors.bin", (2747, 10), {"binary": True}),
    ],
)
def test_real_files_need_no_flags_and_agree_with_gensim(real_data, name, shape, options):
    path = real_data / "word-vectors" / name
    with pytest.warns(UserWarning, match="line 150.*4 more") if "pang" in name else nullcontext():
        ours = WordVectors.load(path).to_frame()
    assert ours.shape == shape
    theirs = pytest.importorskip("gensim.models").KeyedVectors.load_word2vec_format(str(path), **options)
    assert theirs.index_to_key == ours.index.tolist() and np.array_equal(theirs.vectors, ours)


@pytest.mark.parametrize("name", ["words.txt", "words.bin", "words.vec.gz"])
def test_saving_replaces_word_vectors_and_never_other_data(write, name):
    path = write("user,item\n1,2\n", name)
    with pytest.raises(SettingError, match="would be lost"):
        WordVectors({"cat": [1, 0]}).save(path)
    assert path.read_text() == "user,item\n1,2\n"
    path.unlink()
    for word in ("cat", "dog"):
        WordVectors({word: [1, 0]}).save(path)
    assert list(WordVectors.load(path)) == ["dog"]
