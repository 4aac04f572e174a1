import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

from recsys_emb import Checkpoint, ModelFileError, Recommender, SettingError, Trainer
from recsys_emb.core import Embedding
from recsys_emb.recommend.search import learning_to_rank


class Crash(Exception):
    pass


@pytest.fixture
def steps(monkeypatch):
    """Counts them, and crashes at the one numbered `crash`."""
    step, steps = Trainer.step, {"taken": 0, "crash": None}

    def counted(trainer, batch):
        steps["taken"] += 1
        if steps["taken"] == steps["crash"]:
            raise Crash
        return step(trainer, batch)

    monkeypatch.setattr(Trainer, "step", counted)
    return steps


def fit(checkpoint, optimizer="adagrad", rows=12, device="cpu"):
    """Three steps an epoch. The second epoch is the best, so the fifth is the last."""
    torch.manual_seed(0)
    model = nn.Sequential(Embedding(rows, 4), nn.Dropout(0.3), nn.Linear(4, 1))
    trainer = Trainer(model, lambda model, rows: (model(rows) - 1).square().sum(), optimizer=optimizer, device=device)
    batches = DataLoader(torch.arange(12), 4, shuffle=True)
    return trainer.fit(batches, epochs=9, validate=lambda _: -abs(len(trainer.history) - 1), checkpoint=checkpoint)


@pytest.mark.parametrize("optimizer", ["adagrad", "sparse-adam", "sgd"])
def test_a_crash_costs_the_epoch_that_it_fell_in(optimizer, device, steps, tmp_path):
    checkpoint, steps["crash"] = Checkpoint(tmp_path / "run"), 11
    with pytest.raises(Crash):
        fit(checkpoint, optimizer, device=device)
    resumed, finished = fit(checkpoint, optimizer, device=device), fit(checkpoint, optimizer)
    assert steps["taken"] == 11 + 2 * 3
    whole = fit(None, optimizer, device=device)
    for trainer in (resumed, finished):
        assert trainer.history == whole.history and not trainer.model.training
        assert all(
            torch.equal(a.cpu(), b.cpu())
            for a, b in zip(trainer.model.parameters(), whole.model.parameters(), strict=True)
        )


@pytest.mark.parametrize("other", [{"rows": 13}, {"optimizer": "sgd"}])
def test_another_models_checkpoint_is_refused(other, tmp_path):
    fit(Checkpoint(tmp_path / "run"))
    with pytest.raises(SettingError, match="run is of another model"):
        fit(Checkpoint(tmp_path / "run"), **other)


def test_a_file_that_is_no_checkpoint_is_refused_and_kept(tmp_path):
    weight = fit(Checkpoint(path := tmp_path / "run")).model[0].weight.detach().numpy().tobytes()
    whole = path.read_bytes()
    torch.save(Crash(), path)  # which only running code could load
    for content in (path.read_bytes(), b"user,item\n", whole[:-99], whole.replace(weight, weight[::-1])):
        path.write_bytes(content)
        with pytest.raises(ModelFileError, match="not a checkpoint, or is damaged"):
            fit(Checkpoint(path))
        assert path.read_bytes() == content
    with pytest.raises(SettingError, match=r"Checkpoint\(path\)"):
        fit("run")


def test_a_full_disk_leaves_the_last_checkpoint(full_disk, tmp_path):
    (checkpoint := Checkpoint(tmp_path / "run")).save({"epoch": 1})
    with full_disk():
        checkpoint.save({"weights": torch.zeros(9999)})
    assert checkpoint.load() == {"epoch": 1}


@pytest.mark.parametrize("method", ["two-tower", "sequence"])
def test_a_search_goes_on_from_its_folder_and_no_other_fit_does(method, steps, clubs, tmp_path, monkeypatch):
    monkeypatch.setattr(learning_to_rank, "STEPS", 1)  # those take a moment, and so have no checkpoint

    def lists(rows=clubs, folder=tmp_path / "runs", **settings):
        steps["taken"], model = 0, Recommender(method, dim=4, effort="quick", device="cpu", epochs=2, **settings)
        return model.fit(rows, checkpoint=folder).recommend(), steps["taken"]

    whole, count = lists(folder=None)
    steps["crash"] = count
    with pytest.raises(Crash):
        lists()
    steps["crash"] = None
    resumed, further = lists()
    assert resumed.equals(whole) and 0 < further <= count / 3
    for other in ({"rows": clubs[1:]}, {"seed": 1}, {"learning_rate": 0.07}):
        assert lists(**other)[0].equals(lists(folder=None, **other)[0])
