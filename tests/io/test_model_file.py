import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

from recsys_emb import ModelFileError, SettingError
from recsys_emb.core.pretrained import Coverage
from recsys_emb.io import model_file
from recsys_emb.io.model_file import open_model, write_model

STATE = {"a": {"numbers": np.arange(6.0).reshape(2, 3), "none": None}, "text": pd.Index(["", "抹茶", "a\0b"]), "n": 3}


def read_model(path, kind):
    with open_model(path, kind) as state:
        return state


@pytest.fixture
def path(tmp_path):
    write_model(tmp_path / "a.model", "Thing", STATE)
    return tmp_path / "a.model"


def test_state_comes_back_whole(path):
    state = read_model(path, "Thing")
    assert state["a"]["numbers"].tolist() == [[0, 1, 2], [3, 4, 5]] and state["a"]["none"] is None
    assert state["text"].tolist() == ["", "抹茶", "a\0b"] and state["n"] == 3


def test_any_changed_byte_and_any_cut_is_refused(path):
    whole = path.read_bytes()
    for position in range(len(whole)):
        flipped = whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :]
        for damaged in (flipped, whole[:position]):
            path.write_bytes(damaged)
            with pytest.raises(ModelFileError):
                read_model(path, "Thing")


def test_foreign_newer_and_other_kinds_of_file_are_told_apart(path, monkeypatch):
    with pytest.raises(ModelFileError, match="holds a Thing, not a Recommender"):
        read_model(path, "Recommender")
    with monkeypatch.context() as later:
        later.setattr(model_file, "FORMAT_VERSION", 99)
        write_model(path, "Thing", STATE)
    with pytest.raises(ModelFileError, match=r"version 99.*Upgrade"):
        read_model(path, "Thing")
    safetensors.numpy.save_file({"weight": np.zeros(1)}, path)
    with pytest.raises(ModelFileError, match="not a recsys_emb model"):
        read_model(path, "Thing")


def test_a_pickle_is_not_run(path, tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "sprung",)

    path.write_bytes(pickle.dumps(Trap()))
    with pytest.raises(ModelFileError, match="not a recsys_emb model"):
        read_model(path, "Thing")
    assert not (tmp_path / "sprung").exists()


def test_a_header_cannot_claim_more_than_the_file_holds(path):
    header = b'{"a":{"dtype":"F32","shape":[100000000000],"data_offsets":[0,400000000000]}}'
    for content in (len(header).to_bytes(8, "little") + header, (2**40).to_bytes(8, "little") + header):
        path.write_bytes(content)
        with pytest.raises(ModelFileError):
            read_model(path, "Thing")


def test_a_full_disk_leaves_the_earlier_file_and_no_other(path, full_disk):
    with full_disk():
        write_model(path, "Thing", {"n": np.random.default_rng(0).random(10**5)})
    assert read_model(path, "Thing")["n"] == 3 and list(path.parent.iterdir()) == [path]


def test_a_process_killed_halfway_through_a_save_leaves_the_earlier_file_and_a_copy_that_the_next_removes(path):
    script = """
import resource, signal, sys, numpy
from recsys_emb.io.model_file import write_model
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (10**5, 10**5))
write_model(sys.argv[1], "Thing", {"n": numpy.random.default_rng(0).random(10**5)})
"""
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -signal.SIGXFSZ
    assert read_model(path, "Thing")["n"] == 3
    assert 10**5 in [other.stat().st_size for other in path.parent.iterdir()]
    write_model(path, "Thing", {"n": 4})
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("name", ["ratings.csv", "ratings.csv.gz", "ratings.dat", "ratings", "shop.model"])
def test_a_model_never_replaces_a_file_of_data(write, name):
    with pytest.raises(SettingError, match="would be lost"):
        write_model(data := write("user,item\n1,2\n", name), "Thing", STATE)
    assert data.read_text() == "user,item\n1,2\n"


@pytest.mark.parametrize("length", [0, 100, None])
def test_a_model_replaces_an_empty_file_or_a_model_even_if_it_is_cut_short(path, length):
    path.write_bytes(path.read_bytes()[:length])
    write_model(path, "Thing", {"n": 4})
    assert read_model(path, "Thing")["n"] == 4


def test_a_save_removes_the_abandoned_copies_of_its_own_file_alone(path):
    ours = [path.with_name(f"{prefix}0123456789abcdef{path.suffix}") for prefix in (".", f".{path.name}.")]
    others = [path.with_name(name) for name in (f".other.0123456789abcdef{path.suffix}", ".backup")]
    for copy in (*ours, *others):
        copy.write_bytes(path.read_bytes()[:200])
    write_model(path, "Thing", STATE)
    assert set(path.parent.iterdir()) == {path, *others}


def test_a_replaced_file_keeps_its_owner_and_mode(path):
    if os.geteuid() == 0:  # only root can give a file away
        os.chown(path, 1234, 5678)
    path.chmod(0o640)
    before = path.stat()
    write_model(path, "Thing", STATE)
    after = path.stat()
    assert (after.st_uid, after.st_gid, after.st_mode) == (before.st_uid, before.st_gid, before.st_mode)


@pytest.mark.parametrize("missing", [(), (7, 8), tuple(f"value {number}" for number in range(20_000))], ids=len)
def test_values_without_a_vector_take_no_room_in_the_header(path, missing):
    write_model(path, "Thing", Coverage(30_000, missing).state())
    assert int.from_bytes(path.read_bytes()[:8], "little") < 1000
    assert Coverage.from_state(read_model(path, "Thing")).missing == missing
