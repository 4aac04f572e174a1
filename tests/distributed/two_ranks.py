"""Checks of the Trainer, which each of two processes under torchrun makes."""

import atexit
import copy
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch import nn, tensor
from torch.testing import assert_close
from torch.utils.data import DataLoader, DistributedSampler

from recsys_emb import Checkpoint, Recommender, SettingError, Trainer, TrainingError
from recsys_emb.core import Embedding, distributed
from recsys_emb.core.local_sgd import LocalSGDTrainer
from recsys_emb.environment import torchrun_env

RANK, FOLDER = torchrun_env().rank, Path(sys.argv[1])
BATCHES = [tensor([1, 1, 4]), tensor([2, 1]), tensor([9, 4, 9, 3]), tensor([5]), tensor([7, 1])]


class Uneven(nn.Module):
    """Only a batch of more than two uses torch's table and the head."""

    def __init__(self):
        super().__init__()
        self.ours, self.theirs, self.head = Embedding(10_000, 4), nn.Embedding(10, 4, sparse=True), nn.Linear(4, 1)

    def forward(self, rows):
        loss = (self.ours(rows) - 1).square().sum()
        return loss + self.head(self.theirs(rows)).square().sum() if len(rows) > 2 else loss


def of_both(value):
    dist.all_gather_object(both := [None, None], value)
    return both


def weights(model):
    return torch.cat([weight.detach().cpu().flatten() for weight in model.parameters()])


def check_that_a_step_takes_the_mean_of_the_ranks_gradients():
    torch.manual_seed(RANK)
    for optimizer in ("adagrad", "sparse-adam", "sgd"):
        options = {"optimizer": optimizer, "clip_norm": 3.0, "average": True}
        trainer = Trainer(Uneven(), **options)
        twin = copy.deepcopy(trainer.model)
        trainer.fit(BATCHES, epochs=2)
        alone = Trainer(twin, lambda model, some: sum(map(model, some)) / len(some), distributed=False, **options)
        alone.fit([BATCHES[:2], BATCHES[2:4], BATCHES[4:]], epochs=2)
        assert_close(weights(trainer.model), weights(twin))
        assert len(set(map(str, of_both(trainer.history)))) == 1


def check_that_only_touched_rows_travel_and_the_tables_stay_alike():
    trainer = Trainer(Uneven())
    with (
        mock.patch.object(dist, "all_gather", wraps=dist.all_gather) as gather,
        mock.patch.object(dist, "all_reduce", wraps=dist.all_reduce) as reduce,
    ):
        trainer.step(BATCHES[RANK])
    sent = [call.args[1] for call in gather.call_args_list] + [call.args[0] for call in reduce.call_args_list]
    assert 0 < sum(each.numel() for each in sent) < 50 and not any(each.is_sparse for each in sent)
    assert torch.equal(*of_both(weights(trainer.model)))


def check_that_each_row_is_seen_once_an_epoch():
    rows, seen = torch.arange(20), []

    def loss(table, batch):
        seen.append((batch.tolist(), float(torch.rand(()))))
        return table(batch).sum()

    for loader in (DataLoader(rows, 3, shuffle=True), DataLoader(rows, 3, sampler=DistributedSampler(rows, 2, RANK))):
        trainer, epochs = Trainer(Embedding(20, 2), loss), []
        for _ in range(2):
            seen.clear()
            trainer.fit(loader, epochs=1)
            batches, draws = zip(*(step for steps in of_both(seen) for step in steps), strict=True)
            epochs.append([row for batch in batches for row in batch])
            assert sorted(epochs[-1]) == rows.tolist() and len(set(draws)) == len(draws)
        assert epochs[0] != epochs[1]


def check_that_the_first_rank_validates_and_keeps_the_checkpoint_for_all():
    checkpoint, scores = Checkpoint(FOLDER / f"{RANK}.checkpoint"), [] if RANK else [1.0, 1.0, 3.0, 2.0]
    options = {"validate": lambda _: scores.pop(), "patience": 2, "checkpoint": checkpoint}
    Trainer(Uneven()).fit(BATCHES, epochs=2, **options)
    trainer = Trainer(Uneven()).fit(BATCHES, epochs=9, **options)
    assert [record["score"] for record in trainer.history] == [2, 3, 1, 1]
    assert torch.equal(*of_both(weights(trainer.model))) and checkpoint.path.exists() == (RANK == 0)


def check_that_all_stop_when_one_diverges():
    trainer = Trainer(Embedding(9, 2), lambda table, rows: table(rows).sum() * (torch.nan if RANK else 1))
    with pytest.raises(TrainingError, match="diverged"):
        trainer.fit(BATCHES[:2])


def check_that_local_steps_add_up_and_end_alike():
    """Each rank has its own rows and its own number of batches, so the sum of their changes is one process's."""
    torch.manual_seed(0)
    table, own = Embedding(9, 2), [[tensor([1, 2])] * 19, [tensor([5])] * 3]
    twin = copy.deepcopy(table)

    def loss(table, rows):
        return (table(rows) - 1).square().sum()

    shared = LocalSGDTrainer(table, loss).fit(own[RANK], epochs=2)
    alone = Trainer(twin, loss, distributed=False).fit(own[0] + own[1], epochs=2)
    assert_close(shared.state_dict()["tables"], alone.state_dict()["tables"])
    assert_close(weights(table), weights(twin))
    assert torch.equal(*of_both(weights(LocalSGDTrainer(Uneven()).fit(BATCHES[RANK::2], epochs=1).model)))


def check_that_two_ranks_on_one_card_or_on_two_kinds_of_device_are_refused():
    for cards, message in ((["A", "A"], "share one GPU"), (["A", None], "Process 1 is on a CPU")):
        with mock.patch.object(distributed, "_card_id", return_value=cards[RANK]):
            for make in (lambda: Trainer(Uneven()), lambda: Recommender().fit("nowhere.csv")):
                with pytest.raises(SettingError, match=message):
                    make()


def pass_if_gloo_has_stopped():
    """A thread of gloo's that outlives the teardown, say because a Trainer is still alive, can abort the exit."""
    threads = [file.read_text() for file in Path("/proc/self/task").glob("*/comm")]
    assert not any("gloo" in name for name in threads), threads
    (FOLDER / f"{RANK}.passed").touch()


if __name__ == "__main__":
    atexit.register(pass_if_gloo_has_stopped)  # first, so that it runs after the library's teardown
    alive_at_exit = Trainer(Uneven())
    for name, check in list(globals().items()):
        if name.startswith("check_"):
            check()
