"""Choosing a device, and minding its memory, with a mock in place of CUDA."""

from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from device_jobs import TABLE, TEXTS

from recsys_emb import (
    RatingModel,
    Recommender,
    SettingError,
    TableClassifier,
    TextClassifier,
    TooLargeError,
    Trainer,
    WordVectors,
)
from recsys_emb.core import Embedding, devices
from recsys_emb.core.devices import require_memory, resolve_device
from recsys_emb.core.ranking import Scores, TopK
from recsys_emb.recommend import recommender

CPU, GPU = torch.device("cpu"), torch.device("cuda")


@pytest.fixture
def card(monkeypatch):
    """Two cards with 2 GB free. `card.run` is called for any work on one."""
    card = SimpleNamespace(run=mock.MagicMock(), set_device=mock.Mock())
    cuda = mock.Mock(is_available=lambda: True, device_count=lambda: 2, set_device=card.set_device)
    cuda.get_device_name.return_value, cuda.mem_get_info.return_value = "Tesla P100", (2e9, 16e9)
    cuda.memory_reserved.return_value = cuda.memory_allocated.return_value = 0
    monkeypatch.setattr(devices, "torch", SimpleNamespace(**vars(torch) | {"cuda": cuda, "ones": card.run}))
    return card


@pytest.fixture
def under_torchrun(monkeypatch):
    def under_torchrun(local_rank, local_processes):
        given = {"TORCHELASTIC_RUN_ID": "run", "LOCAL_RANK": local_rank, "LOCAL_WORLD_SIZE": local_processes}
        for name, value in given.items():
            monkeypatch.setenv(name, str(value))

    return under_torchrun


def test_a_card_that_cannot_run_this_build_is_passed_over_or_refused(card):
    assert resolve_device("auto") == GPU
    card.run.side_effect = RuntimeError("CUDA error: no kernel image is available for execution on the device\nMore.")
    with pytest.warns(UserWarning, match=r"The CPU is used.*no kernel image.*device\)") as notes:
        assert Trainer(Embedding(9, 2)).device == CPU
    assert notes[0].filename == __file__
    with pytest.raises(SettingError, match=r'no kernel image.*device="cpu"'):
        Recommender(device="cuda:1")


@pytest.mark.parametrize(("build", "cause"), [(None, "a CPU build"), ("12.8", "no GPU, or no driver")])
def test_a_missing_card_is_told_from_a_cpu_build(monkeypatch, build, cause):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", build)
    with pytest.raises(SettingError, match=cause):
        resolve_device("cuda")


def test_small_work_never_touches_the_card(card, clubs, tmp_path):
    Recommender("als", dim=2, effort="quick").fit(clubs).save(tmp_path / "lists")
    Recommender.load(tmp_path / "lists").recommend(1)
    RatingModel(dim=2).fit(clubs.assign(rating=clubs.item_id % 5 + 1))
    TableClassifier(epochs=1).fit(TABLE, [1, 0] * 25).save(tmp_path / "table")
    TableClassifier.load(tmp_path / "table")
    TextClassifier(epochs=1).fit(TEXTS, [1, 0] * 25)
    WordVectors.train(TEXTS, dim=2, epochs=1)
    card.run.assert_not_called()


def test_each_fit_and_load_chooses_by_its_size(card, clubs, monkeypatch, tmp_path):
    card.run.side_effect = RuntimeError("busy")  # so that taking the card shows as a warning
    monkeypatch.setattr(recommender, "GPU_ROWS", len(clubs))
    monkeypatch.setattr(devices, "LARGE_FILE_BYTES", 100)
    model = Recommender("popular").fit(clubs[1:])
    with pytest.warns(UserWarning, match="busy"):
        model.fit(clubs).save(tmp_path / "model")
    with pytest.warns(UserWarning, match="busy"):
        Recommender.load(tmp_path / "model")
    Recommender.load(tmp_path / "model", device="cpu").fit(clubs)


def test_the_server_keeps_to_the_cpu_unless_told(command):
    with mock.patch("recsys_emb.apps.server.app.serve") as serve:
        command("serve model"), command("serve model --device cuda")
    assert [call.args[3] for call in serve.call_args_list] == ["cpu", "cuda"]


def test_each_process_takes_its_own_card_and_none_shares_one(card, under_torchrun):
    under_torchrun(1, 2)
    assert resolve_device("auto") == resolve_device("cuda") == torch.device("cuda", 1)
    card.set_device.assert_called_with(torch.device("cuda", 1))
    under_torchrun(0, 4)
    with pytest.raises(SettingError, match=r"4 processes would share 2 GPUs.*--nproc-per-node 2"):
        resolve_device("cuda")
    with pytest.warns(UserWarning, match="The CPU is used. 4 processes"):
        assert resolve_device("auto") == CPU


def test_a_model_on_another_kind_of_device_is_not_moved_in_silence():
    with pytest.raises(SettingError, match=r'is on meta.*device="cpu"'):
        Trainer(torch.nn.Linear(2, 2, device="meta"))


def test_a_check_counts_the_cards_memory_and_its_buffers(card, free_memory):
    free_memory(100e9)
    require_memory(0.4e9, "This", "Do less.", GPU)
    require_memory(50e9, "This", "Do less.", CPU)
    with pytest.raises(TooLargeError, match=r'This on Tesla P100 needs at least 2.1 GB.*2.0 GB is free.*device="cpu"'):
        require_memory(0.6e9, "This", "Do less.", GPU)
    with pytest.raises(TooLargeError, match="Tesla P100"):
        TopK.require_memory(100_000, 100, GPU)


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB."),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    ],
)
def test_a_full_card_is_named_by_whatever_call_fills_it(card, clubs, error, tmp_path):
    model = Recommender("als", dim=2, epochs=1, penalty=1, confidence=1).fit(clubs)
    model.save(tmp_path / "model")
    calls = [
        model.recommend,
        lambda: model.similar_items(1),
        lambda: list(model.iter_recommendations()),
        lambda: Recommender.load(tmp_path / "model"),
        lambda: Recommender(effort="quick").fit(clubs),
        lambda: Trainer(Embedding(9, 2), Scores.top, device="cpu").step(None),
        lambda: TextClassifier(epochs=1).fit(TEXTS, [1, 0] * 25),
        lambda: TableClassifier(epochs=1).fit(TABLE, [1, 0] * 25),
    ]
    with (
        mock.patch.object(Scores, "top", side_effect=error),
        mock.patch.object(Trainer, "_backward", side_effect=error),
    ):
        for call in calls:
            with pytest.raises(TooLargeError, match=r'Tesla P100 ran out of memory.*device="cpu"'):
                call()
