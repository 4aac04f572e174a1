"""The one training loop."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any, Protocol, Self, runtime_checkable

import torch
from torch import Tensor, nn

from recsys_emb import checks
from recsys_emb.core.devices import move, reseed, resolve_device, seeded
from recsys_emb.core.distributed import average_gradients, join_process_group, shard_batches
from recsys_emb.core.ops.row_updates import RowGradient
from recsys_emb.core.optim import OPTIMIZERS, FreezeSchedule, clip_, sparse_tables
from recsys_emb.display import progress_bar
from recsys_emb.errors import SettingError, TrainingError


@runtime_checkable
class CheckpointStore(Protocol):
    """As `recsys_emb.Checkpoint` is."""

    def save(self, state: dict[str, Any]) -> None: ...

    def load(self) -> dict[str, Any] | None: ...


@dataclass
class EarlyStopping:
    first_epoch: int
    best_score: float = -math.inf
    best_weights: dict[str, Tensor] | None = None
    waited: int = 0  # epochs with no gain

    @classmethod
    def saved_in(cls, saved: Mapping[str, Any], own: Mapping[str, Any], origin: str) -> Self:
        """From a `saved` state, which must have the shapes of the Trainer's `own`."""
        with suppress(AttributeError, LookupError, TypeError):
            if _shapes(saved) == _shapes(own):
                return cls(**saved["course"])
        raise SettingError(f"{origin} is of another model or optimizer. Give another name, or delete it to start over.")

    def note(self, score: float, model: nn.Module, counts: bool) -> None:
        if score > self.best_score:
            self.best_score, self.waited = score, 0
            self.best_weights = {name: value.clone() for name, value in model.state_dict().items()}
        else:
            self.waited += counts


def _shapes(state: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [{name: each.shape for name, each in part.items()} for part in (state["model"], *state["tables"].values())]


class Trainer:
    """Fits any `nn.Module`, updating only the table rows that each batch touched.

    Layers built with `sparse=True`, ours or torch's, get `optimizer` (`adagrad`, `sparse-adam` or `sgd`) at
    `learning_rate`. Adagrad's sums start at `damping`, so that a rare row, which is easily overfitted, takes small
    steps. All other parameters get AdamW at `dense_learning_rate`, with `weight_decay`.
    `loss(model, batch)` gives the number to lower; left out, it is `model(batch)`. The rows given to
    `from_pretrained(..., freeze=n)` stand still for n epochs, and then move at `fine_tune_factor` times the rate.
    Under `average`, each epoch ends with the dense parameters at a mean of its later steps, which is steadier.
    Under torchrun the processes train one model, the first's, and take turns at the batches, unless not `distributed`.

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
        dense_learning_rate: float = 1e-3,
        weight_decay: float = 0.01,
        fine_tune_factor: float = 0.1,
        clip_norm: float | None = None,
        average: bool = False,
        seed: int = 0,
        device: str | torch.device = "auto",
        progress: bool | None = None,
        distributed: bool = True,
    ) -> None:
        row_optimizer = OPTIMIZERS[checks.one_of("optimizer", optimizer, OPTIMIZERS)]
        rate = None if learning_rate is None else checks.positive_number("learning_rate", learning_rate)
        if damping and checks.positive_number("damping", damping) and optimizer != "adagrad":
            raise SettingError(f"damping is a setting of the optimizer 'adagrad', not of {optimizer!r}.")
        dense_rate = checks.positive_number("dense_learning_rate", dense_learning_rate)
        decay = weight_decay and checks.positive_number("weight_decay", weight_decay)
        self.clip_norm = None if clip_norm is None else checks.positive_number("clip_norm", clip_norm)
        self.average = checks.flag("average", average)
        self.seed = checks.seed_number(seed)
        self.device = resolve_device(device)
        self.progress = progress
        self.model = model.to(self.device)
        self.history: list[dict[str, float]] = []
        self._ranks = join_process_group(checks.flag("distributed", distributed))
        self._take_first_ranks_weights()
        self._loss = loss
        self._schedule = FreezeSchedule(model, checks.positive_number("fine_tune_factor", fine_tune_factor))
        self._tables = sparse_tables(model)
        self._optimizers = {name: row_optimizer(table.weight, rate) for name, table in self._tables.items()}
        for table in self._optimizers.values() if damping else ():
            table.state["sums"].fill_(damping)
        self._dense = [weight for name, weight in model.named_parameters() if name not in self._tables]
        fused = self.device.type == "cuda" and all(weight.is_floating_point() for weight in self._dense)
        self._adamw = (
            torch.optim.AdamW(self._dense, dense_rate, weight_decay=decay, fused=fused) if self._dense else None
        )

    def fit(
        self,
        batches: Iterable[Any] | Callable[[], Iterable[Any]],
        *,
        epochs: int = 10,
        validate: Callable[[Any], float | Tensor] | None = None,
        patience: int = 3,
        checkpoint: CheckpointStore | None = None,
    ) -> Self:
        """Train on `batches`: a list, a DataLoader, or a function that gives one epoch's batches.

        `validate(model)` gives a score, higher being better. With it, training stops after `patience` epochs
        with no gain, though not while rows wait to be fine-tuned, and the best epoch's weights are put back.
        The model is left in evaluation mode. A `Checkpoint` is written after each epoch; if it has been already, the
        fit goes on from there to the same end. Under torchrun, only the first process validates and has that file.
        """
        epochs, patience = checks.whole_number("epochs", epochs), checks.whole_number("patience", patience)
        course = self._resumed(checkpoint)
        end = course.first_epoch + epochs
        last_thaw, shown = self._schedule.last_thaw(before=end), self.progress if self._ranks.is_main else False
        with progress_bar("Training", end - len(self.history), shown) as advance:
            while len(self.history) < end and course.waited < patience:
                self.history.append(record := self._epoch(batches, validate))
                if "score" in record:
                    course.note(record["score"], self.model, counts=len(self.history) > last_thaw)
                if checkpoint is not None and self._ranks.is_main:
                    checkpoint.save({**self.state_dict(), "course": vars(course)})
                advance("  ".join(f"{name} {value:.4g}" for name, value in record.items()))
        if course.best_weights is not None:
            self.model.load_state_dict(course.best_weights)
        self.model.eval()
        self._take_first_ranks_weights()  # buffers, and rows capped by `max_norm`, go by each rank's own batches
        if not all(weight.detach().sum().isfinite() for weight in self.model.parameters()):
            raise self._diverged("a weight")
        return self

    def step(self, batch: Any) -> Tensor:
        """One update. The loss comes back as a tensor, so that a GPU is not made to wait."""
        loss, by_row = self._gradients(move(batch, self.device))
        self._update(by_row)
        return loss

    def state_dict(self) -> dict[str, Any]:
        """All that is needed to go on from the end of an epoch. As in torch, the tensors are not copied."""
        return {
            "model": self.model.state_dict(),
            "tables": {name: optimizer.state for name, optimizer in self._optimizers.items()},
            "dense": self._adamw.state_dict() if self._adamw else None,
            "history": list(self.history),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        for name, optimizer in self._optimizers.items():
            for key, tensor in optimizer.state.items():
                tensor.copy_(state["tables"][name][key])
        if self._adamw is not None:
            settings = self._adamw.state_dict()["param_groups"]  # some of which depend on the device
            self._adamw.load_state_dict({"state": state["dense"]["state"], "param_groups": settings})
        self.history = list(state["history"])

    def _resumed(self, checkpoint: CheckpointStore | None) -> EarlyStopping:
        if checkpoint is not None and not isinstance(checkpoint, CheckpointStore):
            raise SettingError(f"checkpoint must be a recsys_emb.Checkpoint(path), not {type(checkpoint).__name__}.")
        saved = self._ranks.broadcast(checkpoint.load() if checkpoint and self._ranks.is_main else None, self.device)
        if saved is None:
            return EarlyStopping(len(self.history))
        course = EarlyStopping.saved_in(saved, self.state_dict(), str(checkpoint or "The checkpoint"))
        self.load_state_dict(saved)
        return course

    def _take_first_ranks_weights(self) -> None:
        if self._ranks.size > 1:
            self.model.load_state_dict(self._ranks.broadcast(self.model.state_dict(), self.device))

    def _epoch(self, batches: Any, validate: Callable[[Any], float | Tensor] | None) -> dict[str, float]:
        epoch = len(self.history)
        with seeded([self.seed, epoch], self.device):
            self.model.train()
            own = shard_batches(batches() if callable(batches) else batches, self._ranks, epoch)
            if not self._ranks.is_main:
                reseed([self.seed, epoch, self._ranks.rank], self.device)
            losses = self._steps(own)
            self.model.eval()
            totals = torch.tensor([float(torch.stack(losses).sum()) if losses else 0.0, len(losses)], device="cpu")
            total, count = self._ranks.all_gather(totals).sum(0).tolist()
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
            raise self._diverged("the loss")
        if math.isnan(record.get("score", 0)):
            raise self._diverged("the validation score")
        return record

    def _steps(self, batches: Iterable[Any]) -> list[Tensor]:
        weights = [weight.detach() for weight in self._dense if self.average]
        means, losses = [weight.clone() for weight in weights], []
        for count, loss in enumerate(chain(map(self.step, batches), self._others_steps()), 1):
            losses += [] if loss is None else [loss]
            for mean, weight in zip(means, weights, strict=True):
                mean.lerp_(weight, 3 / (count + 2))  # step n counts about n² times
        for mean, weight in zip(means, weights, strict=True):
            weight.copy_(mean)
        return losses

    def _others_steps(self) -> Iterator[None]:
        """Out of batches, a rank goes on taking the updates of those that have some left."""
        while self._ranks.size > 1:
            self.model.zero_grad()
            if not self._update(None):
                return
            yield

    def _gradients(self, batch: Any) -> tuple[Tensor, dict[str, RowGradient]]:
        for weight in self._dense:
            weight.grad = None
        # The backward pass stays on this thread, which spares a GPU's step the hand-over to another.
        with ExitStack() as stack, torch.enable_grad(), torch.autograd.set_multithreading_enabled(False):
            for table in self._tables.values():
                stack.enter_context(table.collecting())
            loss = self.model(batch) if self._loss is None else self._loss(self.model, batch)
            loss.backward()
        for weight in self._dense:
            if weight.grad is not None and weight.grad.is_sparse:  # from a sparse lookup outside any layer
                weight.grad = weight.grad.to_dense()
        taken = {name: table.take_gradient() for name, table in self._tables.items()}
        return loss.detach(), {name: gradient for name, gradient in taken.items() if gradient is not None}

    def _update(self, own: dict[str, RowGradient] | None) -> bool:
        """False if no rank had a batch."""
        by_row = average_gradients(self._ranks, self._tables, self._dense, own) if self._ranks.size > 1 else own
        if by_row is None:
            return False
        if self.clip_norm is not None:
            dense = [weight.grad for weight in self._dense if weight.grad is not None]
            clip_([*dense, *(gradient.values for gradient in by_row.values())], self.clip_norm)
        with self._schedule.restraining(len(self.history), by_row):
            for name, gradient in by_row.items():
                self._optimizers[name].step(gradient)
            if self._adamw is not None:
                self._adamw.step()
        return True

    @staticmethod
    def _diverged(what: str) -> TrainingError:
        return TrainingError(f"Training diverged: {what} is no longer a finite number. Lower learning_rate.")
