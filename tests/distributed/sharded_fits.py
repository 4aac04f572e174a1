"""Checks of a Recommender whose users are divided, which each of three processes under torchrun makes."""

import runpy
import sys
import warnings
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
import torch.distributed as dist

from recsys_emb import DataError, Recommender, Trainer, ranking_metrics
from recsys_emb.core.distributed import join_process_group
from recsys_emb.recommend import fit, workers
from recsys_emb.recommend.scorers import context, ease
from recsys_emb.recommend.shard import Shard

ROOT, FOLDER, GROUP = Path(__file__).resolve().parents[2], Path(sys.argv[1]), join_process_group(True)
sys.path.append(str(ROOT / "tests"))
from custom_code import AttentionTower, ItemKNN  # noqa: E402
from device_jobs import shorten_searches  # noqa: E402

ROWS = runpy.run_path(str(ROOT / "benchmarks/generated.py"))["ratings"](45_000, 1500, 1000)
TRAIN, TEST = ROWS[:30_000], ROWS[30_000:][["user_id", "item_id"]]
TRAINING = {"dim": 16, "epochs": 3, "learning_rate": 0.05, "loss": "softmax"}


def as_folder(rows, name, files=4):
    """Divided by time, as exports are, so that each file has rows of every user."""
    folder = FOLDER / name
    if GROUP.is_main:
        folder.mkdir()
        for number, part in enumerate(np.array_split(np.arange(len(rows)), files)):
            rows.iloc[part].to_parquet(folder / f"part-{number}.parquet", index=False)
    GROUP.all_gather_objects(None)
    return folder


def shop_log():
    """With repeats, returns, orders, types, names, blanks, a bot, and a few rare things that only one shard has."""
    random = np.random.default_rng(0)
    rows = pd.concat([TRAIN, TRAIN[:2000].assign(timestamp=1_731_000_000), TRAIN[:3000].assign(user_id=7)])
    rows = rows.reset_index(drop=True).astype({"user_id": "string", "item_id": "string"})
    rows["quantity"] = random.choice([1, 1, 1, 2, 5, -1], len(rows))
    rows["event"] = random.choice(["view", "view", "cart", "purchase"], len(rows))
    rows["order_id"] = rows.user_id + "-" + (rows.timestamp // 10**7).astype(str)
    rows["item_name"] = "Product " + rows.item_id
    rows.loc[100, ["item_id", "item_name", "quantity"]] = "gift card", "Gift card", 1
    rows.loc[200, ["user_id", "event", "quantity"]] = "staff 1", "favorite", 1
    rows.loc[300:305, "item_id"] = None
    return rows


def assert_same(found, expected):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        for key in expected:
            assert_same(found[key], expected[key])
    elif hasattr(expected, "offsets"):
        assert_same(vars(found), vars(expected))
    elif hasattr(expected, "shape"):
        assert found.dtype == expected.dtype
        np.testing.assert_array_equal(found.tolist(), expected.tolist())
    else:
        assert found == expected


def ndcg(model):
    return ranking_metrics(model.recommend(k=20), TEST, k=20)["ndcg"]


def check_that_shards_make_the_log_that_one_process_reads():
    for name, rows in (("shop", shop_log()), ("one repeat", pd.concat([TRAIN, TRAIN[-1:]]))):
        folder, settings = as_folder(rows, name), {"penalty": 50, "liked": 4}
        with (
            mock.patch.object(fit, "as_interactions", side_effect=AssertionError("the whole log is read")),
            mock.patch.object(Shard, "gather_histories", autospec=True, side_effect=Shard.gather_histories) as gather,
        ):
            shared = Recommender("neighbours", **settings).fit(folder)._model
        alone = Recommender("neighbours", distributed=False, **settings).fit(folder)._model
        assert_same(shared.dataset.state(), alone.dataset.state())
        assert_same(shared.histories, alone.histories)
        sizes = GROUP.all_gather_objects(len(gather.call_args.args[0].events))
        assert sum(sizes) == len(alone.dataset.events) and max(sizes) < 0.45 * sum(sizes)


def check_that_counts_and_least_squares_come_out_as_in_one_process():
    folder = as_folder(TRAIN, "ratings")
    methods = [
        ("als", {"dim": 16, "epochs": 4, "weight": 1}),
        ("follows", {"weight": 1}),
        ("neighbours", {"weight": 1}),
    ]
    with mock.patch.multiple(ease, HEAD_CELLS=0, MIN_HEAD=200, CHUNK_CELLS=50_000):  # a tail, and several blocks
        alone = Recommender(methods, dim=8, distributed=False).fit(TRAIN)
        for data in (folder, TRAIN if GROUP.is_main else "nowhere.csv"):  # read as shards, and dealt out
            shared = Recommender(methods, dim=8).fit(data)
            for found, expected in zip(shared._model.blend.components, alone._model.blend.components, strict=True):
                assert found.scorer.settings == expected.scorer.settings
                items, histories = torch.arange(2, 900).expand(50, -1), alone._model.histories.positives().span(2, 52)
                scores, wanted = (each.scorer.score(histories, items.to(alone._device)) for each in (found, expected))
                assert (scores - wanted).norm() < 0.03 * wanted.norm(), found.scorer.name
                assert found.scorer.losses == pytest.approx(expected.scorer.losses, rel=1e-3)


def check_that_all_train_and_the_lists_are_as_good():
    for method, settings in (("two-tower", {}), ("sequence", {}), ("two-tower", {"tower": AttentionTower})):
        with mock.patch.object(Trainer, "step", autospec=True, side_effect=Trainer.step) as step:
            shared = Recommender(method, **TRAINING, **settings).fit(FOLDER / "ratings")
        steps, found = GROUP.all_gather_objects(step.call_count), GROUP.all_gather_objects(ndcg(shared))
        assert min(steps) > 0.25 * sum(steps) and found == pytest.approx(found[:1] * GROUP.size)
        alone = ndcg(Recommender(method, distributed=False, **TRAINING, **settings).fit(TRAIN))
        assert found[0] > (0.85 if method == "sequence" else 0.95) * alone  # that one varies by 5% with the seed


def check_that_a_search_runs_on_a_sample_with_features_and_own_scorers():
    items = pd.DataFrame({"item_id": range(1010), "shelf": [f"shelf {item // 250}" for item in range(1010)]})
    users = pd.DataFrame({"user_id": range(1510), "region": ["north", "south"] * 755})
    with mock.patch.dict(context.EFFORTS, quick=replace(context.EFFORTS["quick"], rows=15_000, users=150, refits=1)):
        for method, tables in (("auto", {"items": items, "users": users}), (["sequence", ItemKNN], {})):
            shared = Recommender(method, dim=8, effort="quick").fit(FOLDER / "ratings", **tables)
            assert 12_000 < shared._model.validation.sampled_rows < 18_000
            assert len(shared._model.dataset.events) == len(TRAIN)
            assert ndcg(shared) > 1.2 * ndcg(Recommender("popular", distributed=False).fit(TRAIN))


def check_that_a_log_with_anonymous_rows_is_read_whole():
    rows = TRAIN.astype({"user_id": "Int64"}).assign(session_id=TRAIN.user_id).drop(columns="timestamp")
    rows.loc[5, "user_id"] = None
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always")
        model = Recommender("popular").fit(as_folder(rows, "anonymous"))
    assert ["some rows have a session but no user" in str(note.message) for note in notes] == [True] * GROUP.is_main
    assert model._model.users.categories[model._model.dataset.events.users[5] - 2] == TRAIN.user_id[5]


def check_that_a_bad_cell_in_one_shard_is_named_in_every_process():
    rows = TRAIN.astype({"rating": float})
    rows.loc[7502, "rating"] = 1e30
    with pytest.raises(DataError, match=r"part-1.parquet, row 3, column 'rating'"):
        Recommender("popular").fit(as_folder(rows, "bad"))


if __name__ == "__main__":
    warnings.simplefilter("error")
    workers.MIN_ROWS, workers.MIN_USERS = 1000, 10
    shorten_searches(pytest.MonkeyPatch())
    for name, check in list(globals().items()):
        if name.startswith("check_"):
            check()
    dist.barrier()
    (FOLDER / f"{GROUP.rank}.passed").touch()
