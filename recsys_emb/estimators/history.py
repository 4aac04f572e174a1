"""An estimator's training curve."""

from collections.abc import Sequence

from recsys_emb.core.trainer import Trainer

History = list[dict[str, float]]


def history_of(trainer: Trainer, rows_per_batch: float, held_out: Sequence[float] = ()) -> History:
    """Each epoch's `loss` for one row, from a Trainer whose loss is a sum; and any `held_out_loss`, to compare."""
    history = [{"loss": record["loss"] / rows_per_batch} for record in trainer.history]
    for record, loss in zip(history, held_out, strict=False):
        record["held_out_loss"] = loss
    return history
