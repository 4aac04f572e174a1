import copy

import pytest
import torch
from torch import nn, tensor
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data import DataLoader

from recsys_emb import Checkpoint, SettingError, Trainer, TrainingError
from recsys_emb.core import Embedding, EmbeddingBag

OPTIMIZERS = ["adagrad", "sparse-adam", "sgd"]
LAYERS = [Embedding, EmbeddingBag, nn.Embedding, nn.EmbeddingBag]
BATCH = tensor([[1, 1, 4], [2, 0, 1]])


class Mixed(nn.Module):
    def __init__(self, lookup=Embedding, bag=EmbeddingBag, sparse=True, dropout=0.0):
        super().__init__()
        self.lookup = lookup(6, 4, padding_idx=0, sparse=sparse)
        self.bag = bag(6, 4, padding_idx=0, sparse=sparse)
        self.head = nn.Sequential(nn.Dropout(dropout), nn.Linear(4, 1))

    def forward(self, batch):
        vectors = self.lookup(batch)
        vectors += self.bag(batch)[:, None]  # in place, as people do
        return (self.head(vectors) - 5).square().sum()


def distance_from_one(layer, batch):
    return (layer(batch) - 1).square().sum()


@pytest.mark.parametrize("layers", [LAYERS[:2], LAYERS[2:]])
@pytest.mark.parametrize("clip_norm", [None, 0.5])
def test_a_mixed_model_steps_as_its_all_dense_twin(device, layers, clip_norm):
    model, twin = Mixed(*layers), Mixed(nn.Embedding, nn.EmbeddingBag, sparse=False)
    twin.load_state_dict(model.state_dict())
    trainer = Trainer(model, optimizer="sgd", learning_rate=0.01, clip_norm=clip_norm, device=device)
    optimisers = torch.optim.SGD([twin.lookup.weight, twin.bag.weight], 0.01), torch.optim.AdamW(twin.head.parameters())
    for _ in range(3):
        trainer.step(BATCH)
        twin.zero_grad()
        twin(BATCH).backward()
        nn.utils.clip_grad_norm_(twin.parameters(), clip_norm or torch.inf)
        for optimiser in optimisers:
            optimiser.step()
    assert_close(model.cpu().state_dict(), twin.state_dict())


def test_sparse_adam_is_torchs(device):
    layer = Embedding(6, 4)
    twin = nn.Embedding.from_pretrained(layer.weight.detach().clone(), freeze=False, sparse=True)
    trainer = Trainer(layer, distance_from_one, optimizer="sparse-adam", learning_rate=0.1, device=device)
    optimiser = torch.optim.SparseAdam(twin.parameters(), 0.1)
    for batch in (BATCH, BATCH + 1, BATCH):
        trainer.step(batch)
        twin.zero_grad()
        distance_from_one(twin, batch).backward()
        optimiser.step()
    assert_close(layer.weight.cpu(), twin.weight, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("kind", LAYERS)
def test_only_touched_rows_move_and_padding_never_does(device, optimizer, kind):
    layer = kind(6, 4, padding_idx=0, sparse=True)
    before = layer.weight.detach().clone()
    trainer = Trainer(layer, distance_from_one, optimizer=optimizer, clip_norm=1, device=device)
    trainer.step(torch.zeros(2, 3, dtype=torch.long))
    assert torch.equal(layer.weight.cpu(), before)
    trainer.step(BATCH)
    assert (layer.weight.cpu() != before).any(1).tolist() == [False, True, True, False, True, False]
    assert not layer.weight[0].any()


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("kind", [Embedding, EmbeddingBag])
def test_a_step_makes_nothing_the_size_of_the_table(device, optimizer, kind):
    trainer = Trainer(kind(100_000, 4), distance_from_one, optimizer=optimizer, clip_norm=1, device=device)
    sizes = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
            result = function(*arguments, **(keywords or {}))
            if isinstance(result, torch.Tensor) and function._schema.returns[0].alias_info is None:
                sizes.append(result.numel())
            return result

    with Watch():
        trainer.step(BATCH)
    assert 0 < max(sizes) < 100


def test_tied_tables_whole_table_terms_and_bare_sparse_lookups_all_count():
    model = nn.ModuleDict({"ours": Embedding(3, 1), "torchs": nn.EmbeddingBag(3, 1, sparse=True)})
    model["torchs"].weight = model["ours"].weight
    model.bare = nn.Parameter(torch.zeros(3, 1))
    nn.init.zeros_(model["ours"].weight)

    def loss(model, rows):
        bare = nn.functional.embedding(rows, model.bare, sparse=True)
        return (model["ours"](rows) + 10 * model["torchs"](rows) + 2 * bare).sum() + 100 * model["ours"].weight.sum()

    Trainer(model, loss, optimizer="sgd", learning_rate=1).step(tensor([[1]]))
    assert model["ours"].weight[:, 0].tolist() == [-100, -111, -100]
    assert model.bare[:, 0].sign().tolist() == [0, -1, 0]


def test_frozen_and_unused_tables_stay_as_they_are():
    model = Mixed()
    model.lookup.requires_grad_(False)
    model.unused = Embedding(2, 2)
    before = copy.deepcopy(model)
    Trainer(model, device="cpu").step(BATCH)
    same = [
        torch.equal(getattr(model, name).weight, getattr(before, name).weight) for name in ("lookup", "unused", "bag")
    ]
    assert same == [True, True, False]


def test_early_stopping_restores_the_best_weights():
    scores, seen = iter([1, 3, 2, 3, 9]), []

    def validate(model):
        assert not model.training and not torch.is_grad_enabled()
        seen.append(copy.deepcopy(model.state_dict()))
        return next(scores)

    trainer = Trainer(Mixed()).fit([BATCH], epochs=50, validate=validate, patience=2)
    assert [epoch["score"] for epoch in trainer.history] == [1, 3, 2, 3]
    assert_close(trainer.model.state_dict(), seen[1], atol=0, rtol=0)


def test_the_seed_decides_shuffling_and_dropout_and_global_generators_are_left_alone():
    start, batches = Mixed(dropout=0.5), DataLoader(torch.randint(6, (20, 3)), 4, shuffle=True)

    def weights(seed):
        torch.rand(1)
        before = torch.get_rng_state()
        trainer = Trainer(copy.deepcopy(start), seed=seed, device="cpu").fit(batches, epochs=2)
        assert torch.equal(torch.get_rng_state(), before)
        return trainer.model.lookup.weight

    assert torch.equal(weights(1), weights(1))
    assert not torch.equal(weights(1), weights(2))


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_training_resumes_exactly_from_its_state(optimizer):
    options = {"optimizer": optimizer, "learning_rate": 0.01, "device": "cpu"}
    first = Trainer(Mixed(dropout=0.5), **options).fit([BATCH], epochs=2)
    second = Trainer(Mixed(dropout=0.5), **options)
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    assert first.fit([BATCH], epochs=2).history == second.fit([BATCH], epochs=2).history
    assert_close(first.model.state_dict(), second.model.state_dict(), atol=0, rtol=0)


def test_averaging_ends_an_epoch_at_a_mean_of_its_later_steps():
    def ends(average):
        layer = nn.Linear(1, 1, bias=False)
        nn.init.zeros_(layer.weight)
        trainer = Trainer(
            layer, lambda model, _: model.weight.sum(), dense_learning_rate=1, weight_decay=0, average=average
        )
        return trainer.fit(range(3), epochs=1).model.weight.item()

    assert ends(False) == pytest.approx(-3) and ends(True) == pytest.approx(-(1 * 1 + 2 * 3 + 3 * 6) / 10)


def test_batches_may_be_nested_and_come_from_a_function():
    trainer = Trainer(Embedding(6, 4), lambda layer, batch: distance_from_one(layer, batch["rows"][0]))
    trainer.fit(lambda: ({"rows": (BATCH, "a label")} for _ in range(2)), epochs=3)
    assert trainer.history[2]["loss"] < trainer.history[0]["loss"]


def test_a_spent_generator_is_an_error():
    with pytest.raises(SettingError, match="Epoch 2 has no batches"):
        Trainer(Mixed()).fit(iter([BATCH]), epochs=2)


def test_divergence_raises():
    with pytest.raises(TrainingError, match="learning_rate"):
        Trainer(Mixed(), optimizer="sgd", learning_rate=1e30).fit([BATCH], epochs=5)


@pytest.mark.parametrize("progress", [True, False, None])
def test_the_progress_bar_is_on_standard_error_when_asked_for(capsys, progress):
    Trainer(Mixed(), progress=progress).fit([BATCH], epochs=2)
    out, err = capsys.readouterr()
    assert out == "" and ("2/2" in err) == bool(progress)


@pytest.mark.parametrize(
    "options", [{"optimizer": "adam"}, {"learning_rate": 0}, {"clip_norm": -1}, {"seed": 0.5}, {"device": "cuda:99"}]
)
def test_bad_options_are_named(options):
    with pytest.raises(SettingError, match=next(iter(options))):
        Trainer(Mixed(), **options)


def test_damping_is_where_adagrads_sums_start(device):
    layer = Embedding(3, 1, init="zeros")
    Trainer(layer, distance_from_one, learning_rate=0.5, damping=12, device=device).step(tensor([2]))
    assert layer.weight[2].item() == pytest.approx(0.5 * 2 / (12 + 2**2) ** 0.5)
    with pytest.raises(SettingError, match="damping"):
        Trainer(layer, optimizer="sgd", damping=1)


def after_a_step(layer, **options):
    """How far one step moves row 1, whose values are 1, for a gradient of 1."""
    nn.init.ones_(layer.weight)
    Trainer(layer, lambda model, rows: model(rows).sum(), **options).step(tensor([1]))
    return 1 - layer.weight[1, 0].item()


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_the_learning_rate_reaches_a_plain_embedding(optimizer):
    moved = after_a_step(nn.Embedding(3, 2), optimizer=optimizer, learning_rate=0.25, weight_decay=0)
    assert moved == pytest.approx(0.25)


def test_weight_decay_and_l2_shrink_the_touched_rows_once_and_no_others(device):
    for options, expected in (({"weight_decay": 0.5}, 1 - 0.2 - 0.05), ({"l2": 3}, 1 - 0.2 - 0.3)):
        layer = Embedding(3, 1, init=nn.init.ones_)
        trainer = Trainer(layer, lambda model, rows: model(rows).sum(), optimizer="sgd", device=device, **options)
        trainer.step(tensor([1, 1]))
        assert layer.weight[:, 0].tolist() == pytest.approx([1, expected, 1])


@pytest.mark.parametrize("build", [lambda: Embedding(6, 4), lambda: nn.Embedding(6, 4)])
def test_a_rate_of_zero_that_is_set_later_stops_the_learning(build):
    trainer = Trainer(build(), distance_from_one, learning_rate=0.3)
    assert trainer.learning_rate == 0.3
    trainer.learning_rate, before = 0, trainer.model.weight.detach().clone()
    trainer.fit([BATCH], epochs=2)
    assert trainer.learning_rate == 0 and torch.equal(trainer.model.weight, before)


@pytest.mark.parametrize(
    ("layer", "options"),
    [
        (nn.Embedding, {"learning_rate": 0.1, "dense_learning_rate": 0.1}),
        (nn.Embedding, {"damping": 1}),
        (nn.Embedding, {"l2": 1}),
        (nn.Embedding, {"optimizer": "sgd", "dense_optimizer": torch.optim.Adam}),
        (Embedding, {"dense_learning_rate": 0.1}),
        (Embedding, {"dense_optimizer": torch.optim.Adam}),
    ],
)
def test_a_setting_with_nothing_to_act_on_is_refused(layer, options):
    with pytest.raises(SettingError, match=next(iter(options))):
        Trainer(layer(3, 2), **options)


@pytest.mark.parametrize(("name", "value"), [("optimizer", "sgd"), ("damping", 1), ("learning_rate", -1)])
def test_a_later_change_that_cannot_work_is_refused(name, value):
    with pytest.raises(SettingError, match=name):
        setattr(Trainer(Mixed()), name, value)


@pytest.mark.parametrize("kind", [Embedding, EmbeddingBag])
def test_frozen_epochs_are_refused_outside_fit_until_they_are_over(kind):
    layer = kind.from_pretrained(torch.rand(6, 4), freeze=2)
    trainer = Trainer(layer, distance_from_one, device="cpu")
    for _ in range(2):
        with pytest.raises(SettingError, match="freeze=n"):
            trainer.step(BATCH)
        with pytest.raises(SettingError, match="freeze=n"):
            distance_from_one(layer, BATCH).backward()
        trainer.fit([BATCH], epochs=1)
    assert trainer.step(BATCH) > distance_from_one(layer, BATCH)
    distance_from_one(layer, BATCH).backward()


@pytest.mark.parametrize("layer", [Embedding, nn.Embedding])
@pytest.mark.parametrize(
    ("schedule", "batches", "total"),
    [("linear", [None] * 2, 2), ("cosine", [None] * 2, 2), (lambda done: done**2, lambda: (None for _ in "ab"), 1.25)],
)
def test_a_schedule_scales_every_rate_and_leaves_the_setting(layer, schedule, batches, total):
    trainer = Trainer(layer(1, 1), lambda model, _: model.weight.sum(), optimizer="sgd", learning_rate=1)
    before = trainer.model.weight.item()
    trainer.fit(batches, epochs=2, schedule=schedule)
    assert before - trainer.model.weight.item() == pytest.approx(total) and trainer.learning_rate == 1


def test_a_callback_may_change_a_rate_and_end_the_fit_and_a_checkpoint_keeps_both(tmp_path):
    def halve(trainer):
        trainer.learning_rate /= 2
        return "only True ends it"

    def run():
        callbacks = [halve, lambda trainer: tensor(len(trainer.history)) == 3]
        return Trainer(Mixed(), learning_rate=0.8).fit([BATCH], callbacks=callbacks, checkpoint=Checkpoint(path))

    path = tmp_path / "run.checkpoint"
    assert [(len(trainer.history), trainer.learning_rate) for trainer in (run(), run())] == [(3, 0.1)] * 2


def test_the_users_own_optimiser_trains_the_dense_parameters():
    model = Mixed()
    own = torch.optim.SGD(model.parameters(), lr=0.125)
    trainer, before = (
        Trainer(model, lambda model, _: model.head[1].bias.sum(), dense_optimizer=own),
        model.head[1].bias.item(),
    )
    scheduler = torch.optim.lr_scheduler.ExponentialLR(own, 0.5)
    trainer.fit([None], epochs=2, callbacks=[lambda _: scheduler.step()])
    assert before - model.head[1].bias.item() == pytest.approx(0.1875)
    assert after_a_step(nn.Embedding(3, 2), dense_optimizer=lambda weights: torch.optim.SGD(weights, 0.5)) == 0.5
    with pytest.raises(SettingError, match=r"lacks 'head\.1\.bias'"):
        Trainer(model, dense_optimizer=torch.optim.SGD([model.head[1].weight]))


def test_mixed_precision_computes_in_bfloat16_and_keeps_the_weights_in_float32(device):
    model, types = Mixed(), set()
    model.head.register_forward_hook(lambda _, __, output: types.add(output.dtype))
    history = Trainer(model, mixed_precision=True, device=device).fit([BATCH] * 20, epochs=3).history
    assert types == {torch.bfloat16} and {weight.dtype for weight in model.parameters()} == {torch.float32}
    assert history[2]["loss"] < 0.8 * history[0]["loss"]


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("kind", [Embedding, EmbeddingBag])
def test_a_table_of_any_floating_type_learns(kind, dtype, optimizer):
    trainer = Trainer(kind(6, 4, padding_idx=0, dtype=dtype), distance_from_one, optimizer=optimizer, learning_rate=0.1)
    history = trainer.fit([BATCH] * 3, epochs=3).history
    assert trainer.model.weight.dtype == dtype and history[2]["loss"] < 0.7 * history[0]["loss"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": nn.MSELoss()}, "takes the model and a batch"),
        ({"loss": lambda model, batch: model(batch).sum().item()}, "not a float"),
        ({"loss": lambda model, batch: model(batch)}, "not the shape"),
        ({"dense_optimizer": torch.optim.LBFGS}, "LBFGS"),
    ],
)
def test_a_loss_or_optimiser_of_the_wrong_kind_is_named(options, message):
    with pytest.raises(SettingError, match=message):
        Trainer(nn.Linear(2, 2), **options).step(torch.ones(3, 2))
