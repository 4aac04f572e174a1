import os

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

from recsys_emb import FileError, ModelFileError
from recsys_emb.files import model_file
from recsys_emb.files.model_file import read_model, write_model

STATE = {"a": {"numbers": np.arange(6.0).reshape(2, 3), "none": None}, "text": pd.Index(["", "抹茶", "a\0b"]), "n": 3}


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


def test_a_failed_save_leaves_the_earlier_file_and_no_other(path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(FileError, match="No space left"):
        write_model(path, "Thing", {"n": 4})
    assert read_model(path, "Thing")["n"] == 3 and list(path.parent.iterdir()) == [path]
