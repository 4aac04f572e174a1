"""What only a real GPU can show. `make test-gpu` runs these, and every other test that has `cuda` in its name."""

import re

import numpy as np
import pandas as pd
import pytest
import torch
from device_jobs import JOBS, TABLE, TEXTS, shorten
from named_methods import METHODS

from recsys_emb import (
    CategoryEmbedder,
    RatingModel,
    Recommender,
    TableClassifier,
    TextClassifier,
    TooLargeError,
    Trainer,
    evaluate,
)
from recsys_emb.core import Embedding
from recsys_emb.core.devices import GPU_BUFFER_BYTES
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ops.solvers import solve_bags
from recsys_emb.core.ranking import DenseTerm, Scores
from recsys_emb.recommend import recommender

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


def test_auto_takes_the_card_only_for_large_work(monkeypatch, clubs):
    monkeypatch.setattr(recommender, "GPU_ROWS", len(clubs))
    model = Recommender("popular")
    assert [model.fit(rows)._model.device.type for rows in (clubs, clubs[1:])] == ["cuda", "cpu"]


def test_a_card_that_really_fills_is_named_and_left_free():
    def greedy(table, rows):
        held = torch.empty(2**28, device="cuda")
        return torch.empty(2**50, device="cuda") + held

    trainer = Trainer(Embedding(9, 2), greedy)
    before = torch.cuda.memory_allocated()
    with pytest.raises(TooLargeError, match=re.escape(torch.cuda.get_device_name())) as caught:
        trainer.step(None)
    assert caught.value is not None and torch.cuda.memory_allocated() <= before


def test_work_in_chunks_keeps_to_the_buffers_that_the_checks_count():
    table, queries = torch.randn(50_000, 256, device="cuda") / 200, torch.randn(3000, 256, device="cuda")
    bags = Bags.from_matrix(torch.randint(len(table), (200_000, 20), device="cuda"))
    allowed, banned = torch.ones(len(table), dtype=torch.bool, device="cuda"), bags.span(0, len(queries))
    for work in (
        lambda: Scores(len(table), DenseTerm(queries, table)).top(10, allowed, banned),
        lambda: solve_bags(Bags(bags.offsets, bags.indices, 20 * bags.weights), table, 1e-3, 5),
    ):
        torch.cuda.reset_peak_memory_stats()
        result = work()
        assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() < GPU_BUFFER_BYTES and len(result)
