"""What only a real GPU can show. `make test-gpu` runs these, and every other test that has `cuda` in its name."""

import numpy as np
import pandas as pd
import pytest
import torch
from device_jobs import JOBS, TABLE, TEXTS, shorten
from named_methods import METHODS

from recsys_emb import CategoryEmbedder, RatingModel, Recommender, TableClassifier, TextClassifier, Trainer, evaluate

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
both_ways = pytest.mark.parametrize(("first", "second"), [("cuda", "cpu"), ("cpu", "cuda")])


@pytest.fixture(autouse=True)
def short(monkeypatch):
    shorten(monkeypatch)


@pytest.mark.filterwarnings("ignore:Synchronization debug mode is a prototype")
@pytest.mark.parametrize("name", JOBS)
def test_everything_runs_and_no_step_waits_for_the_gpu(name, monkeypatch, tmp_path):
    step = Trainer.step

    def watched(trainer, batch):
        assert trainer.device.type == "cuda"
        torch.cuda.set_sync_debug_mode("error")
        try:
            return step(trainer, batch)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(Trainer, "step", watched)
    assert all(np.isfinite(np.asarray(found, float)).all() for found in JOBS[name]("cuda", tmp_path))


@both_ways
@pytest.mark.parametrize("method", METHODS)
def test_a_recommender_moves_between_devices_through_its_file(method, first, second, sample, tmp_path):
    model = Recommender(method, effort="quick", device=first).fit(sample / "ratings.csv", items=sample / "items.csv")
    model.save(tmp_path / "model")
    lists, moved = model.recommend(), Recommender.load(tmp_path / "model", device=second)
    np.testing.assert_allclose(moved.score(lists), lists.score, rtol=1e-3, atol=1e-4)
    np.testing.assert_allclose(moved.recommend().score, lists.score, rtol=1e-3, atol=1e-4)


@both_ways
@pytest.mark.parametrize(
    ("kind", "data", "answer"),
    [
        (TextClassifier, TEXTS, "predict_proba"),
        (TableClassifier, TABLE, "predict_proba"),
        (CategoryEmbedder, TABLE, "transform"),
    ],
)
def test_an_estimator_moves_likewise(kind, data, answer, first, second, tmp_path):
    model = kind(device=first).fit(data, [1, 0] * 25)
    model.save(tmp_path / "model")
    moved = kind.load(tmp_path / "model", device=second)
    np.testing.assert_allclose(getattr(moved, answer)(data), getattr(model, answer)(data), atol=1e-4)


@both_ways
def test_a_rating_model_moves_likewise(first, second, sample, tmp_path):
    model, rows = RatingModel(device=first).fit(sample / "ratings.csv"), pd.read_csv(sample / "ratings.csv")
    model.save(tmp_path / "model")
    np.testing.assert_allclose(
        RatingModel.load(tmp_path / "model", device=second).predict(rows), model.predict(rows), atol=1e-4
    )


@pytest.mark.parametrize("method", METHODS)
def test_lists_are_as_good_as_the_cpus(method, sample):
    gpu, cpu = (
        evaluate(sample / "ratings.csv", model=Recommender(method, effort="quick", device=device)).table.ndcg["model"]
        for device in ("cuda", "cpu")
    )
    assert gpu > 0.9 * cpu
