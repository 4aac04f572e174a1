import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from saved_models import FOLDER, LATER, answers, kind_of, load

from recsys_emb import ModelFileError, RecsysError, SettingError
from recsys_emb.io.model_file import FORMAT_VERSION, open_model, write_model
from recsys_emb.recommend.scorers import SCORERS

FILES = sorted(FOLDER.glob("version_*/*.model"))
LATEST = FOLDER / f"version_{FORMAT_VERSION}"
KINDS = {"Recommender", "RatingModel", "CategoryEmbedder", "TableClassifier", "TableRegressor", "TextClassifier"}


def nearly(value):
    return pytest.approx(value, rel=1e-3, abs=1e-5) if isinstance(value, float) else value


def forged(name, place, change, folder):
    """A file whose checksum is right, with one value of its state changed."""
    path = LATEST / f"{name}.model"
    with open_model(path, kind_of(path)) as state:
        pass
    *steps, last = place.split("/")
    node = state
    for step in steps:
        node = node[step]
    node[last] = change(node[last]) if callable(change) else change
    write_model(folder / path.name, kind_of(path), state)
    return folder / path.name


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_every_version_has_a_file_of_every_kind(version):
    assert set(map(kind_of, FOLDER.glob(f"version_{version}/*.model"))) == KINDS


def test_the_latest_version_has_every_part():
    assert set(load(LATEST / "Recommender-every-part.model").summary().to_dict()["parts"]) == set(SCORERS)


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_saved_file_gives_its_recorded_answers_and_saving_it_again_changes_nothing(path, tmp_path):
    recorded, model = json.loads((path.parent / "answers.json").read_text("utf-8"))[path.stem], load(path)
    found = answers(model)
    assert found == {name: list(map(nearly, column)) for name, column in recorded.items()}
    model.save(tmp_path / path.name)
    assert answers(load(tmp_path / path.name)) == found


@pytest.mark.parametrize("path", [path for path in FILES if kind_of(path) == "Recommender"], ids=lambda path: path.stem)
def test_a_saved_recommender_can_still_be_updated(path):
    assert load(path).update(LATER.assign(event="purchase")).recommend(
        99, only=["new"], rules=False
    ).item_id.tolist() == ["new"]


@given(st.sampled_from(FILES), st.floats(0, 1), st.integers(0, 9), st.binary(max_size=9), st.booleans())
def test_a_mutated_file_is_refused_or_is_the_same_model(tmp_path, path, share, cut, added, in_header):
    whole = path.read_bytes()
    start = int(share * (int.from_bytes(whole[:8], "little") if in_header else len(whole)))
    (tmp_path / path.name).write_bytes(whole[:start] + added + whole[start + cut :])
    try:
        model = load(tmp_path / path.name)
    except RecsysError as error:
        assert isinstance(error, ModelFileError)
    else:
        assert answers(model) == answers(load(path))


@pytest.mark.parametrize(
    ("name", "place", "change"),
    [
        ("Recommender-every-part", "dataset/events/items", lambda rows: rows + 10**9),
        ("Recommender-every-part", "dataset/events/user_count", 10**10),
        ("Recommender-every-part", "dataset/events/times", lambda times: times[:3]),
        ("Recommender-every-part", "strengths", np.ones(3, np.float32)),
        ("Recommender-every-part", "dataset/events/batch_starts", np.array([0, 10**10])),
        ("Recommender-every-part", "dataset/items/names", lambda names: names[:3]),
        ("Recommender-every-part", "options/method", "magic"),
        ("Recommender-every-part", "user_features/indices", lambda rows: -rows - 1),
        ("Recommender-every-part", "parts/neighbours/tensors/indices", lambda rows: rows + 10**9),
        ("Recommender-every-part", "parts/follows/tensors/offsets", lambda offsets: offsets[::-1]),
        ("Recommender-every-part", "parts/features/tensors/indices", lambda rows: rows + 10**9),
        ("Recommender-every-part", "parts/als/tensors/table", lambda table: table[:3]),
        ("Recommender-every-part", "parts/als/tensors/table", lambda table: table * np.nan),
        ("Recommender-every-part", "parts/als/emphasis/targets", lambda factors: factors[:3]),
        ("Recommender-events-and-sessions", "ranker/items", lambda table: table[:3]),
        ("Recommender-events-and-sessions", "ranker/tensors/bounds", lambda bounds: bounds[:, :3]),
        ("Recommender-events-and-sessions", "baskets/rankers/known/tensors/slope", lambda slope: slope * np.nan),
        ("Recommender-every-part", "parts/als/weight", float("nan")),
        ("Recommender-every-part", "parts/als/settings/confidence", "high"),
        ("Recommender-every-part", "parts/similar-users/settings/nearest", 10**10),
        ("Recommender-every-part", "parts/sequence/settings/layers", 10**9),
        ("Recommender-every-part", "space/items", lambda table: table[:3]),
        ("Recommender-events-and-sessions", "space/users", lambda table: table * np.nan),
        ("Recommender-every-part", "space/rotation", np.eye(3, dtype=np.float32)),
        ("RatingModel", "tables/item", lambda table: table * np.nan),
        ("CategoryEmbedder", "schema/columns/0/width", 10**9),
        ("TableRegressor", "schema/columns/0/category/counts", lambda counts: counts[:1]),
        ("TableClassifier", "target/classes/dtype", "<U500000000"),
        ("TextClassifier-transformer", "fields/tokens/max_length", 10**9),
        ("TextClassifier-lstm", "dim", 10**9),
        ("TextClassifier-bag", "fields/words/sizes", [1, 10**9]),
        ("TextClassifier-bag", "weights/head.bias", lambda bias: bias * np.inf),
        ("TextClassifier-bag", "tokenizer", "os.system"),
    ],
)
def test_a_forged_file_is_refused_before_it_takes_memory(tmp_path, name, place, change):
    path = forged(name, place, change, tmp_path)
    tracemalloc.start()
    try:
        with pytest.raises(ModelFileError, match="do not fit together") as caught:
            load(path)
        assert tracemalloc.get_traced_memory()[1] < 10**8 and "alloc" not in str(caught.value)
    finally:
        tracemalloc.stop()


def test_one_tensor_cannot_stand_for_many(tmp_path):
    write_model(tmp_path / "a.model", "Thing", {"a": np.zeros(9), "b": {"$tensor": "a"}})
    with pytest.raises(ModelFileError), open_model(tmp_path / "a.model", "Thing"):
        pass


@pytest.mark.parametrize("path", [path for path in FILES if kind_of(path) == "Recommender"], ids=lambda path: path.stem)
def test_a_saved_recommender_can_still_forget(path, tmp_path):
    load(path).forget(1).save(tmp_path / path.name)
    assert load(tmp_path / path.name).recommend([0, 1], k=1).source.tolist() == ["personal", "popular"]


def test_a_rating_model_of_version_1_can_forget_but_has_no_ratings_to_update_from(tmp_path):
    model, path = load(FOLDER / "version_1/RatingModel.model"), tmp_path / "RatingModel.model"
    pairs = pd.DataFrame({"user_id": [0, 2, 8, 77, 1], "item_id": "001", "date": 1.7e9})
    before = model.predict(pairs)
    model.forget(1).save(path)
    assert load(path).predict(pairs).tolist() == [*before[:4], before[3]] != before.tolist()
    with pytest.raises(SettingError, match=r"holds no ratings. Fit it again"):
        load(path).update(LATER)


@pytest.mark.parametrize("error", [RuntimeError("CUDA error: unknown error"), OSError(28, "No space left on device")])
def test_a_sound_file_is_not_blamed_for_the_machine(monkeypatch, error):
    def fail(*arguments, **keywords):
        raise error

    monkeypatch.setattr(torch.Tensor, "to", fail)
    for name in ("Recommender-every-part", "RatingModel", "TableRegressor", "TextClassifier-bag"):
        with pytest.raises(type(error)) as caught:
            load(LATEST / f"{name}.model")
        assert caught.value is error


def test_a_blend_of_version_1_keeps_its_item_vectors_and_gains_user_vectors_for_them(tmp_path):
    model = load(FOLDER / "version_1/Recommender-every-part.model")
    before, space = model.item_vectors(), model.export(tmp_path)["space_id"]
    part = model._model.vector_component
    np.testing.assert_array_equal(before, (part.item_table() * part.reweighting.targets[:, None])[2:])
    assert model.user_vectors().shape == (12, 2) and model.update(LATER).export(tmp_path)["space_id"] == space
