import json
import os
import pickle
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

from recsys_emb import ModelFileError, SettingError, TooLargeError
from recsys_emb.core.pretrained import Coverage
from recsys_emb.io import model_file, tensor_file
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


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int16, np.int32, np.int64, np.uint64, np.float32, np.float64])
def test_large_arrays_come_back_to_the_bit(path, dtype, monkeypatch):
    monkeypatch.setattr(tensor_file, "CHUNK_NUMBERS", 7001)
    numbers = np.random.default_rng(0).integers(-100, 100, (200, 101)).astype(dtype)
    state = {"a": numbers, "by column": numbers.T, "zeros": 0 * numbers.view(np.uint8), "z": numbers[:0]}
    write_model(path, "Thing", state)
    found = read_model(path, "Thing")
    for name, array in state.items():
        assert (found[name].dtype, found[name].shape, found[name].tobytes()) == (
            array.dtype,
            array.shape,
            array.tobytes(),
        )


def test_indices_take_only_the_bytes_that_they_need(path):
    write_model(path, "Thing", {"rows": np.random.default_rng(0).integers(2**16, size=10**5)})
    assert path.stat().st_size < 2.02 * 10**5


def test_saving_and_loading_hold_no_second_copy(path, monkeypatch):
    monkeypatch.setattr(tensor_file, "CHUNK_NUMBERS", 2**14)
    table = np.random.default_rng(0).random(10**6)
    tracemalloc.start()
    try:
        write_model(path, "Thing", {"table": table})
        assert tracemalloc.get_traced_memory()[1] < 0.1 * table.nbytes
        read_model(path, "Thing")
        assert tracemalloc.get_traced_memory()[1] < 1.1 * table.nbytes
    finally:
        tracemalloc.stop()


def test_damage_to_a_compressed_array_is_refused(path):
    write_model(path, "Thing", {"rows": np.arange(10**4) % 777})
    whole = path.read_bytes()
    for position in range(len(whole) - 900, len(whole), 9):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 0x55]) + whole[position + 1 :])
        with pytest.raises(ModelFileError):
            read_model(path, "Thing")


@pytest.mark.parametrize(
    ("forged", "error"),
    [
        (("int64", [10**13], []), TooLargeError),
        (("int64", [10**5], [0, 1]), ModelFileError),
        (("int64", [10**4], [0, 9]), ModelFileError),
        (("object", [10**4], [0, 1]), ModelFileError),
        (("int64", [-1], [0, 1]), ModelFileError),
    ],
)
def test_a_forged_layout_is_refused(path, forged, error, free_memory):
    free_memory(10**9)
    write_model(path, "Thing", {"rows": np.arange(10**4)})
    header = model_file.read_header(path) | {"compressed": {"rows": forged}}
    safetensors.numpy.save_file(safetensors.numpy.load_file(path), path, {"recsys_emb": json.dumps(header)})
    with pytest.raises(error):
        read_model(path, "Thing")
