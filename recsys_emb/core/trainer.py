"""The one training loop, with early stopping and checkpoints."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, nullcontext, suppress
from functools import partial
from itertools import chain
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np
import torch
from torch import Tensor, nn

from recsys_emb import checks
from recsys_emb.core.data_parallel import average_gradients, count_steps, shard_batches
from recsys_emb.core.devices import move, reports_full_gpu, reseed, resolve_device, seeded
from recsys_emb.core.distributed import join_process_group
from recsys_emb.core.layers import FREEZE_NEEDS_FIT
from recsys_emb.core.model_optimizer import ADJUSTABLE, DenseOptimizer, ModelOptimizer
from recsys_emb.core.ops.row_updates import RowGradient
from recsys_emb.core.optim import FreezeSchedule, clip_
from recsys_emb.core.schedules import EarlyStopping, Schedule, rate_factors
from recsys_emb.display import progress_bar
from recsys_emb.environment import torchrun_env
from recsys_emb.errors import SettingError, TrainingError

logger = logging.getLogger(__name__)

Batches = Iterable[object] | Callable[[], Iterable[object]]
_EARLY_STOPPING_KEY = "course"  # in a checkpoint
_FIXED = ("optimizer", "damping", "dense_optimizer", "fine_tune_factor", "distributed", "model", "device", "loss")


@runtime_checkable
class CheckpointStore(Protocol):
    """What the Trainer needs of `recsys_emb.Checkpoint`, which this package cannot import."""

    def save(self, state: dict[str, Any]) -> None: ...

    def load(self) -> dict[str, Any] | None: ...


@reports_full_gpu
class Trainer:
    """Fits any `nn.Module`, updating only the table rows that each batch touched.

    Layers built with `sparse=True`, ours or torch's, get `optimizer`. All other parameters get AdamW.

    Args:
        model: The module to train. It is moved to `device`.
        loss: `loss(model, batch)` gives the number to lower. Left out, it is `model(batch)`.
        optimizer: `adagrad` (row-wise), `sparse-adam` or `sgd`.
        learning_rate: That optimiser's; by default 0.05, 0.01 and 0.1 in turn. With no sparse table, AdamW's.
        damping: Where Adagrad's sums start. Above zero, a rare row, which is easily overfitted, takes small steps.
        l2: Adds `l2 / 2` times the squared length of each row that the batch touched to what is lowered.
        dense_optimizer: In place of AdamW, a torch optimiser, or a function that makes one from the parameters.
        dense_learning_rate: That optimiser's; for AdamW, 0.001 by default.
        weight_decay: Shrinks the dense parameters and the touched rows, as AdamW does. By default, 0.01 and 0.
        fine_tune_factor: The share of the rate at which rows of `from_pretrained(freeze=n)` move after n epochs.
        clip_norm: A cap on the joint norm of all gradients.
        average: Whether each epoch ends with the dense parameters at a mean of its later steps, which is steadier.
        mixed_precision: Whether the forward pass uses bfloat16 where that is safe. The weights keep their type.
        seed: Governs dropout and shuffling during `fit`.
        device: `cpu`, `cuda` or `cuda:N`. `auto` leaves a model on its GPU, and moves any other to one if there is one.
        progress: Whether to show a progress bar; by default, only on a terminal or in a notebook.
        distributed: Whether the processes under torchrun train one model, the first's, and take turns at the batches.

    Raises:
        SettingError: A setting is not valid, or the model has nothing for it to act on.

    Attributes:
        model, device: The model, and where it is.
        history: Each epoch's `loss`, and its `score` if it was validated.
        learning_rate, dense_learning_rate, weight_decay, l2, clip_norm: These may be set at any time.

    >>> import torch
    >>> from recsys_emb.core import Embedding
    >>> layer = Embedding(1000, 2)
    >>> trainer = Trainer(layer, lambda model, rows: (model(rows) - 1).square().sum(), learning_rate=0.5)
    >>> _ = trainer.fit([torch.tensor([3, 7])], epochs=100)
    >>> layer.weight[3].round().tolist()
    [1.0, 1.0]
    """

    def __init__(
        self,
        model: nn.Module,
        loss: Callable[[Any, Any], Tensor] | None = None,
        *,
        optimizer: str = "adagrad",
        learning_rate: float | None = None,
        damping: float = 0.0,
        l2: float = 0.0,
        dense_optimizer: DenseOptimizer | None = None,
        dense_learning_rate: float | None = None,
        weight_decay: float | None = None,
        fine_tune_factor: float = 0.1,
        clip_norm: float | None = None,
        average: bool = False,
        mixed_precision: bool = False,
        seed: int = 0,
        device: str | torch.device = "auto",
        progress: bool | None = None,
        distributed: bool = True,
    ) -> None:
        self.clip_norm = None if clip_norm is None else checks.positive_number("clip_norm", clip_norm)
        self.average = checks.flag("average", average)
        self.mixed_precision = checks.flag("mixed_precision", mixed_precision)
        self.seed = checks.seed_number(seed)
        self.device = resolve_device(_device_of(model) if str(device) == "auto" else device)
        self.progress = progress
        self.model = model.to(self.device)
        self.history: list[dict[str, float]] = []
        self._ranks = join_process_group(checks.flag("distributed", distributed))
        self._ranks.require_own_devices(self.device)
        self._broadcast_weights()  # each rank drew its own
        if isinstance(loss, nn.modules.loss._Loss):
            raise SettingError(
                "loss takes the model and a batch. Wrap torch's, as in "
                "lambda model, batch: criterion(model(batch[0]), batch[1])."
            )
        self._loss = loss
        self._freeze_schedule = FreezeSchedule(model, checks.positive_number("fine_tune_factor", fine_tune_factor))
        settings = dict(zip(ADJUSTABLE, (learning_rate, dense_learning_rate, weight_decay, l2), strict=True))
        self._rate_factors: Iterator[float] | None = None  # of the steps to come, within an epoch of `fit`
        self._changed: dict[str, float] = {}  # the settings that were set later, which a checkpoint must restore
        self._optimizer = ModelOptimizer(model, optimizer, damping, dense_optimizer, settings)

    def __getattr__(self, name: str) -> Any:
        if name not in ADJUSTABLE:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return self._optimizer.get(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if "_optimizer" in vars(self) and name in _FIXED:
            raise SettingError(f"A Trainer's {name} cannot be changed. Make a new Trainer of the same model.")
        if "_optimizer" in vars(self) and name in ADJUSTABLE:
            self._optimizer.set(name, value)
            self._changed[name] = float(value)
        else:
            super().__setattr__(name, value)

    def fit(
        self,
        batches: Batches,
        *,
        epochs: int = 10,
        validate: Callable[[Any], float | Tensor] | None = None,
        patience: int = 3,
        schedule: Schedule | None = None,
        callbacks: Sequence[Callable[[Any], object]] = (),
        checkpoint: CheckpointStore | None = None,
    ) -> Self:
        """Train for some epochs. Under torchrun, only the first process validates and uses the checkpoint.

        Args:
            batches: A list, a DataLoader, or a function that gives one epoch's. A batch may itself be a function.
            epochs: The most epochs to run.
            validate: `validate(model)` gives a score, higher being better. The best epoch's weights are put back.
            patience: Stop after this many epochs with no gain, though not while frozen rows wait to be fine-tuned.
            schedule: A factor on the learning rates: `linear` or `cosine`, which fall to zero, or a function of the
                share of the fit that is done. It changes at each step if `batches` has a length, or else each epoch.
            callbacks: Functions that get this Trainer after each epoch. One that returns True ends the fit.
            checkpoint: A `Checkpoint` to write after each epoch. If it exists, the fit goes on from it to the same end.

        Returns:
            This Trainer, with the model in evaluation mode.

        Raises:
            SettingError: An epoch has no batches, or the checkpoint is of another model.
            TrainingError: Training diverged, or contact with another process was lost.

        >>> import torch
        >>> from recsys_emb.core import Embedding
        >>> trainer = Trainer(Embedding(9, 2), lambda model, rows: model(rows).square().sum())
        >>> len(trainer.fit([torch.tensor([3, 7])], validate=lambda model: 0.5, patience=2).history)
        3
        """
        epochs = checks.whole_number("epochs", epochs)
        patience = checks.whole_number("patience", patience)
        if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
            raise SettingError(f"callbacks must be a list of functions that take the Trainer, not {callbacks!r}.")
        stopping = self._resume(checkpoint)
        end = stopping.first_epoch + epochs
        last_unfreeze = self._freeze_schedule.last_unfreeze(before=end)
        progress = self.progress if self._ranks.is_main else False
        with progress_bar("Training", end - len(self.history), progress) as advance:
            while len(self.history) < end and stopping.waited < patience and not stopping.is_stopped:
                done = len(self.history) - stopping.first_epoch
                record = self._run_epoch(batches, validate, partial(rate_factors, schedule, done, epochs))
                self.history.append(record)
                if "score" in record:
                    stopping.update(record["score"], self.model, in_grace_period=len(self.history) <= last_unfreeze)
                if callbacks:
                    answers = [callback(self) for callback in callbacks]
                    stopping.is_stopped = self._ranks.broadcast(any(map(_is_true, answers)), self.device)
                if checkpoint is not None and self._ranks.is_main:
                    checkpoint.save({**self.state_dict(), _EARLY_STOPPING_KEY: vars(stopping)})
                figures = "  ".join(f"{name} {value:.4g}" for name, value in record.items())
                logger.debug("Epoch %d: %s", len(self.history), figures)
                advance(figures)
        if stopping.best_weights is not None:
            self.model.load_state_dict(stopping.best_weights)
        self.model.eval()
        self._broadcast_weights()  # each rank's own batches changed its buffers, and rows under `max_norm`
        if not all(
            weight.detach().sum(dtype=torch.promote_types(weight.dtype, torch.float32)).isfinite()
            for weight in self.model.parameters()
        ):
            raise _divergence_error("a weight")
        return self

    def step(self, batch: object) -> Tensor:
        """Take one update.

        Args:
            batch: What the loss takes. Its tensors, in nested tuples, lists and dicts, are moved to the device.

        Returns:
            The loss, as a tensor, so that a GPU is not made to wait.

        Raises:
            SettingError: Rows of `from_pretrained(freeze=n)` are still frozen, and only `fit` counts their epochs.

        >>> import torch
        >>> from recsys_emb.core import Embedding
        >>> trainer = Trainer(Embedding(9, 2), lambda model, rows: model(rows).square().sum())
        >>> trainer.step(torch.tensor([3, 7])).shape
        torch.Size([])
        """
        if self._rate_factors is None and self._freeze_schedule.is_waiting(len(self.history)):
            raise SettingError(FREEZE_NEEDS_FIT)
        loss, by_row = self._backward(move(batch, self.device))
        self._apply_gradients(by_row)
        return loss

    def state_dict(self) -> dict[str, Any]:
        """Give all that is needed to go on from the end of an epoch.

        Returns:
            The weights, the optimisers' state, the settings that were changed, and the history. No tensor is copied.

        >>> from recsys_emb.core import Embedding
        >>> list(Trainer(Embedding(9, 2)).state_dict())
        ['model', 'tables', 'dense', 'settings', 'history']
        """
        return {
            "model": self.model.state_dict(),
            **self._optimizer.state_dict(),
            "settings": dict(self._changed),
            "history": list(self.history),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from where another Trainer stood.

        Args:
            state: The `state_dict()` of a Trainer with the same kind of model and optimiser.

        >>> from recsys_emb.core import Embedding
        >>> Trainer(Embedding(9, 2)).load_state_dict(Trainer(Embedding(9, 2)).state_dict())
        """
        self.model.load_state_dict(state["model"])
        self._optimizer.load_state_dict(state)
        for name, value in state.get("settings", {}).items():
            setattr(self, name, value)
        self.history = list(state["history"])

    def _resume(self, checkpoint: CheckpointStore | None) -> EarlyStopping:
        """Load the checkpoint, if it has been written, and return the state of early stopping to go on with."""
        if checkpoint is not None and not isinstance(checkpoint, CheckpointStore):
            raise SettingError(f"checkpoint must be a recsys_emb.Checkpoint(path), not {type(checkpoint).__name__}.")
        saved = self._ranks.broadcast(checkpoint.load() if checkpoint and self._ranks.is_main else None, self.device)
        if saved is None:
            return EarlyStopping(len(self.history))
        stopping = None
        with suppress(AttributeError, LookupError, TypeError):
            if _shapes(saved) == _shapes(self.state_dict()):
                stopping = EarlyStopping(**saved[_EARLY_STOPPING_KEY])
        if stopping is None:
            name = checkpoint or "The checkpoint"
            raise SettingError(
                f"{name} is of another model or optimizer. Give another name, or delete it to start over."
            )
        self.load_state_dict(saved)
        return stopping

    def _broadcast_weights(self) -> None:
        if self._ranks.size > 1:
            self.model.load_state_dict(self._ranks.broadcast(self.model.state_dict(), self.device))

    def _run_epoch(
        self,
        batches: Batches,
        validate: Callable[[Any], float | Tensor] | None,
        factors: Callable[[int], Iterator[float]],
    ) -> dict[str, float]:
        epoch = len(self.history)
        with seeded([self.seed, epoch], self.device):
            self.model.train()
            own, step_count = self._own_batches(batches() if callable(batches) else batches)
            if not self._ranks.is_main:
                reseed([self.seed, epoch, self._ranks.rank], self.device)
            self._rate_factors = factors(step_count)
            try:
                losses = self._run_steps(own)
            finally:
                self._rate_factors = None
            self.model.eval()
            own_total = float(torch.stack(losses).float().sum()) if losses else 0.0
            total, count = self._ranks.all_gather(torch.tensor([own_total, len(losses)], device="cpu")).sum(0).tolist()
            if not count:
                raise SettingError(
                    f"Epoch {epoch + 1} has no batches. A generator runs out after one epoch: "
                    "pass a list, a DataLoader, or the function that makes the generator."
                )
            record = {"loss": total / count}
            if validate is not None and self._ranks.is_main:
                with torch.no_grad():
                    record["score"] = float(validate(self.model))
        record = self._ranks.broadcast(record, self.device)
        if not math.isfinite(record["loss"]):
            raise _divergence_error("the loss")
        if math.isnan(record.get("score", 0)):
            raise _divergence_error("the validation score")
        return record

    def _own_batches(self, batches: Iterable[object]) -> tuple[Iterator[object], int]:
        """This rank's batches of an epoch, and the number of steps."""
        step_count = count_steps(batches, self._ranks)
        return shard_batches(batches, self._ranks, len(self.history)), step_count

    def _run_steps(self, batches: Iterator[object]) -> list[Tensor]:
        """Take an epoch's steps, and return the losses of this rank's batches."""
        weights = [weight.detach() for weight in self._optimizer.dense] if self.average else []
        means = [weight.clone() for weight in weights]
        losses = []
        for count, loss in enumerate(chain(map(self.step, batches), self._join_other_ranks()), 1):
            if loss is not None:
                losses.append(loss)
            for mean, weight in zip(means, weights, strict=True):
                mean.lerp_(weight, 3 / (count + 2))  # step n counts about n² times
        for mean, weight in zip(means, weights, strict=True):
            weight.copy_(mean)
        return losses

    def _join_other_ranks(self) -> Iterator[None]:
        """Once this rank is out of batches, go on applying the updates of the ranks that have some left."""
        while self._ranks.size > 1:
            self.model.zero_grad()
            if not self._apply_gradients(None):
                return
            yield

    def _backward(self, batch: object) -> tuple[Tensor, dict[str, RowGradient]]:
        """Run the forward and backward pass, and return the loss and the gradient of each sparse table."""
        for weight in self._optimizer.dense:
            weight.grad = None
        # The backward pass stays on this thread, which spares a GPU's step the hand-over to another.
        with ExitStack() as stack, torch.enable_grad(), torch.autograd.set_multithreading_enabled(False):
            for table in self._optimizer.tables.values():
                stack.enter_context(table.collecting())
            stack.enter_context(self._freeze_schedule.in_force(len(self.history)))
            with torch.autocast(self.device.type, torch.bfloat16) if self.mixed_precision else nullcontext():
                loss = self.model(batch) if self._loss is None else self._loss(self.model, batch)
            if not isinstance(loss, Tensor) or loss.numel() != 1:
                found = f"the shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else f"a {type(loss).__name__}"
                raise SettingError(f"The loss must be a tensor of one number, such as a mean, not {found}.")
            loss.backward()
        for weight in self._optimizer.dense:
            if weight.grad is not None and weight.grad.is_sparse:  # from a sparse lookup outside any layer
                weight.grad = weight.grad.to_dense()
        taken = {name: table.take_gradient() for name, table in self._optimizer.tables.items()}
        return loss.detach(), {name: gradient for name, gradient in taken.items() if gradient is not None}

    def _apply_gradients(self, own: dict[str, RowGradient] | None) -> bool:
        """Apply the gradients, averaged over the ranks. Return False if no rank had a batch."""
        by_row = (
            average_gradients(self._ranks, self._optimizer.tables, self._optimizer.dense, own)
            if self._ranks.size > 1
            else own
        )
        if by_row is not None:
            self._update(by_row)
        return by_row is not None

    def _update(self, by_row: dict[str, RowGradient]) -> None:
        if self.clip_norm is not None:
            dense = [weight.grad for weight in self._optimizer.dense if weight.grad is not None]
            clip_([*dense, *(gradient.values for gradient in by_row.values())], self.clip_norm)
        with self._freeze_schedule.scaling_step(len(self.history), by_row):
            self._optimizer.step(by_row, 1.0 if self._rate_factors is None else next(self._rate_factors))


def _device_of(model: nn.Module) -> str:
    """The GPU that a model is on already, or else `auto`."""
    for weight in model.parameters():
        if weight.is_cuda:  # under torchrun, each process takes its own
            return str(weight.device) if torchrun_env().local_processes == 1 else "cuda"
        if not weight.is_cpu:
            raise SettingError(
                f"The model is on {weight.device}, and the Trainer runs only on a CPU or on CUDA. "
                'To have it moved, pass device="cpu".'
            )
    return "auto"


def _is_true(answer: object) -> bool:
    """Whether it is Python's, NumPy's or torch's True. What a callback that only logs happens to return is not."""
    return (answer.item() if isinstance(answer, Tensor | np.generic) and not answer.ndim else answer) is True


def _shapes(state: Mapping[str, Any]) -> list[dict[str, torch.Size]]:
    """The shapes of the model's and the row optimisers' tensors in a Trainer's state."""
    parts = [state["model"], *state["tables"].values()]
    return [{name: tensor.shape for name, tensor in part.items()} for part in parts]


def _divergence_error(what: str) -> TrainingError:
    return TrainingError(
        f"Training diverged: {what} is no longer a finite number. Lower learning_rate, and check any loss of your own."
    )
