"""Pickles of release 0.1.0 go on opening, and new ones depend neither on the layout nor on a GPU."""

import copy
import gzip
import io
import json
import pickle
import subprocess
import sys
from importlib import import_module

import joblib
import numpy as np
import pytest
import torch
from released_pickles import FOLDER, LABELS, NEW_TEXTS, TEXTS, answers
from sklearn.base import clone

from recsys_emb import ModelFileError, TextClassifier, WordVectors, pickling
from recsys_emb.io import model_file

RECORDED = json.loads((FOLDER / "answers.json").read_text("utf-8"))
OTHER_SKLEARN = "ignore:Trying to unpickle estimator"  # a pipeline holds some of scikit-learn's own
pytestmark = pytest.mark.filterwarnings(OTHER_SKLEARN)


def load(name):
    return joblib.load(FOLDER / f"{name}.joblib")


def recorded(name):
    """The recorded answers, with room for another machine's rounding."""
    return {key: AtLeast(value) if key == "parameters" else nearly(value) for key, value in RECORDED[name].items()}


class AtLeast(list):
    def __eq__(self, other):
        return set(self) <= set(other)


def nearly(value):
    is_floats = isinstance(value, list) and isinstance(value[0], float)
    return pytest.approx(value, rel=1e-3, abs=1e-5) if is_floats else value


def our_names(data):
    """The classes and functions of this package that a pickle names."""
    names = set()

    class Unpickler(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(f"{module}.{name}")
            return super().find_class(module, name)

    Unpickler(io.BytesIO(data)).load()
    return {name for name in names if name.startswith("recsys_emb")}


@pytest.fixture(scope="module")
def model():
    vectors = WordVectors({"good": [1, 0], "bad": [0, 1]})
    return TextClassifier(vectors=vectors, epochs=1, random_state=np.random.RandomState(0)).fit(TEXTS, LABELS)


@pytest.mark.parametrize("name", RECORDED)
def test_a_released_pickle_gives_its_recorded_answers_and_is_pickled_again_without_private_names(name):
    old = load(name)
    found, data = answers(old), pickle.dumps(old)
    assert found == recorded(name)
    assert answers(pickle.loads(data)) == found
    # The encoder is pickled as it is, at a place that OLD_CLASSES keeps open.
    expected = "recsys_emb.core.encoder.CategoryEncoder" if name == "encoder" else "recsys_emb.pickling.unpickle"
    assert our_names(data) == {expected}


@pytest.mark.parametrize("name", ["embedder-pandas", "text-pretrained"])
def test_a_released_plain_pickle_opens_too_and_can_be_saved(name, tmp_path):
    old = pickle.loads(gzip.decompress((FOLDER / f"{name}.pickle.gz").read_bytes()))
    assert answers(old) == recorded(name)
    old.save(tmp_path / "model")
    assert type(old).load(tmp_path / "model").coverage_ == old.coverage_


def test_released_pickles_open_in_a_process_that_has_not_imported_the_package():
    script = "import joblib, sys; print(*(type(joblib.load(path)).__name__ for path in sys.argv[1:]))"
    paths = [FOLDER / f"{name}.joblib" for name in ("pipeline", "classifier", "text-pretrained")]
    done = subprocess.run(
        [sys.executable, "-W", "error", "-W", OTHER_SKLEARN, "-c", script, *paths], capture_output=True, text=True
    )
    assert done.stdout.split() == ["Pipeline", "TableClassifier", "TextClassifier"], done.stderr


def test_importing_the_package_stays_light():
    script = "import recsys_emb, sys; assert not {'numpy', 'pandas', 'sklearn', 'torch'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_an_old_module_has_its_old_classes_and_no_others():
    for module, names in pickling.OLD_CLASSES.items():
        assert all(isinstance(getattr(import_module(module), name), type) for name in names)
        assert not hasattr(import_module(module), "Other")


@pytest.mark.parametrize("name", ["recommend.options\nOptions", "recommend.ratings.rating_model\nRatingModel"])
def test_a_released_pickle_that_does_not_open_gives_its_upgrade_step(name):
    with pytest.raises(ModelFileError, match="call save"):
        pickle.loads(f"crecsys_emb.{name}\n.".encode())


def test_a_model_from_an_absent_gpu_opens_on_the_cpu(model):
    on_gpu = copy.copy(model).set_params(device="cuda:99")
    on_gpu._device = torch.device("cuda:99")
    data = pickle.dumps(on_gpu)
    assert b"torch" not in data
    opened = pickle.loads(data)
    assert opened.device == "cuda:99" and answers(opened) == answers(model)


def test_a_copy_is_shallow_and_a_deep_copy_shares_nothing(model):
    assert copy.copy(model)._fitted is model._fitted
    before, deep = answers(model), copy.deepcopy(model)
    assert answers(deep) == before and not np.shares_memory(deep.vectors._matrix, model.vectors._matrix)
    for weight in deep._fitted.network.parameters():
        weight.detach().zero_()
    assert answers(model) == before


def test_parameters_come_back_as_they_were_last_set(model):
    changed = copy.copy(model).set_params(tower="lstm", tokenizer=str.split, epochs=2)
    opened = pickle.loads(pickle.dumps(changed))
    assert answers(opened) == answers(model) and opened.tokenizer is str.split
    assert opened.random_state.rand() == copy.deepcopy(model.random_state).rand()
    assert clone(opened).fit(TEXTS, LABELS).coverage_.found == 2


class NotedClassifier(TextClassifier):
    def __getstate__(self):
        return {name: value for name, value in vars(self).items() if name != "unpicklable"}


def test_a_subclass_keeps_its_class_its_attributes_and_its_own_say_in_them():
    model = NotedClassifier(epochs=1).fit(TEXTS, LABELS)
    model.note = {1: np.arange(2)}
    model.unpicklable = lambda: None
    opened = pickle.loads(pickle.dumps(model))
    assert type(opened) is NotedClassifier and opened.note[1].tolist() == [0, 1]
    assert (opened.predict_proba(NEW_TEXTS) == model.predict_proba(NEW_TEXTS)).all()


def test_joblib_may_map_the_arrays_into_memory(model, tmp_path):
    joblib.dump(model, tmp_path / "pickle")
    opened = joblib.load(tmp_path / "pickle", mmap_mode="r")
    assert (opened.transform(NEW_TEXTS) == model.transform(NEW_TEXTS)).all()
    assert answers(opened.vectors) == answers(model.vectors)


def test_a_pickle_from_a_newer_release_is_refused(model, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(model_file, "FORMAT_VERSION", model_file.FORMAT_VERSION + 1)
        data = pickle.dumps(model)
    with pytest.raises(ModelFileError, match="Upgrade recsys_emb"):
        pickle.loads(data)
