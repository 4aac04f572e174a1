"""Rounded and pruned tables: smaller files, and the same answers before and after saving."""

import copy

import pytest
import torch
from pandas.testing import assert_frame_equal

from recsys_emb import Recommender
from recsys_emb.core.ops.bags import Bags
from recsys_emb.io import tensor_file
from recsys_emb.recommend.scorers import compression, ease
from recsys_emb.recommend.search import density


@pytest.fixture(autouse=True)
def counted_as_large(monkeypatch):
    monkeypatch.setattr(compression, "MIN_QUANTIZED", 0)
    monkeypatch.setattr(compression, "MIN_ROW", 2)
    monkeypatch.setattr(density, "MIN_WEIGHTS", 1)
    monkeypatch.setattr(tensor_file, "MIN_COMPRESSED_BYTES", 500)


def part(model, name):
    return next(each.scorer for each in model._model.blend.components if each.scorer.name == name)


def test_rounding_moves_a_number_little_and_only_once(device):
    table = torch.randn(100, 9, device=device) * 10 ** torch.arange(-4, 5.0, device=device)
    rounded = compression.quantize(table)
    assert 0.01 < (rounded / table - 1).abs().max() <= 2**-6 and torch.equal(compression.quantize(rounded), rounded)
    assert not (rounded.view(torch.int32) & 0xFFFF).any()


def test_pruning_goes_by_size_and_popularity_and_spares_each_rows_strongest(device):
    weights = torch.tensor([9.0, -8, 7, 6, 5, 4]).repeat(2)
    table = Bags(torch.tensor([0, 6, 12, 12, 12, 12, 12]), torch.arange(6).repeat(2).int(), weights).to(device)
    kept = compression.prune_table(table, torch.tensor([0.0, 99, 0, 0, 0, 0], device=device), 0.3)
    assert (kept.lengths[:2].tolist(), kept.weights.tolist()) == ([2, 4], [9, -8, 9, -8, 7, 6])


def test_a_compressed_model_answers_the_same_after_saving_and_goes_on_the_same(sample, reloaded, saved, monkeypatch):
    parts = ["neighbours", "follows", "als", "similar-users", "features", ("two-tower", {"epochs": 2})]
    method = [(name, {"weight": 1}) if isinstance(name, str) else (name[0], name[1] | {"weight": 1}) for name in parts]

    def fit():
        return Recommender(method, dim=64, device="cpu").fit(sample / "ratings.csv", items=sample / "items.csv")

    model = fit()
    loaded = reloaded(model)
    assert saved(loaded) == saved(model)
    later = model.recommend(k=1)[:20].assign(rating=5, date="2030-01-01")[["user_id", "item_id", "rating", "date"]]
    for ask in (
        Recommender.recommend,
        Recommender.item_vectors,
        lambda each: copy.copy(each).update(later).recommend(),
    ):
        assert_frame_equal(ask(loaded), ask(model), check_exact=True)
    size = len(saved(model))
    monkeypatch.setattr(compression, "MIN_QUANTIZED", 10**9)
    assert size < 0.7 * len(saved(fit()))


def test_the_search_drops_the_weights_that_change_no_list_unless_the_density_is_given(clubs, monkeypatch):
    monkeypatch.setattr(density, "K", 3)
    noisy = clubs.copy()
    noisy.loc[::7, "item_id"] = noisy.user_id[::7] * 7 % 40  # which gives every pair of items a weak weight
    pruned, whole = (
        part(Recommender("neighbours", **given).fit(noisy), "neighbours") for given in ({}, {"density": 1})
    )
    assert pruned.settings["density"] < 1 and len(pruned.table.indices) < 0.6 * len(whole.table.indices)
    monkeypatch.setattr(density, "LEAST_OVERLAP", 1.01)
    assert part(Recommender("neighbours").fit(noisy), "neighbours").settings["density"] == 1


def test_an_update_keeps_a_pruned_table_as_small(sample, monkeypatch):
    monkeypatch.setattr(ease, "MIN_ROWS", 5)
    model = Recommender("neighbours", penalty=100, density=0.25).fit(sample / "ratings.csv")
    before = len(part(model, "neighbours").table.indices)
    model.update(
        model.recommend(k=1)[:20].assign(rating=5, date="2030-01-01")[["user_id", "item_id", "rating", "date"]]
    )
    assert len(part(model, "neighbours").table.indices) == pytest.approx(before, rel=0.1) and before < 0.3 * 60**2
