"""A training curve."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from recsys_emb import checks
from recsys_emb.apps.plots.axes import axes_for
from recsys_emb.core.trainer import Trainer
from recsys_emb.errors import SettingError
from recsys_emb.recommend.recommender import Recommender
from recsys_emb.tabular.base import TableEstimator
from recsys_emb.text.classifier import TextClassifier
from recsys_emb.text.word_vectors import WordVectors

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LEGEND = {"loss": "training", "held_out_loss": "held out"}


def plot_training(model: Any, *, ax: "Axes | None" = None) -> "Axes":
    """The loss by epoch of a Recommender's parts, an estimator of tables or text, `WordVectors`, or a `Trainer`.

    A Trainer's validation score has a scale of its own, on the right.
    """
    curves = _curves(model).rename(lambda epoch: epoch + 1)
    if curves.empty:
        raise SettingError(
            f"This {type(model).__name__} has no training curve, since nothing in it was fitted by epochs. Of a "
            "Recommender's methods, auto, als, two-tower and sequence have one; of WordVectors, those from train."
        )
    ax, scale = axes_for(ax, (6.4, 4)), "Loss"
    if isinstance(model, Recommender) and curves.shape[1] > 1:  # each part has a loss of its own kind
        curves, scale = curves / curves.iloc[0], "Loss, as a share of the first epoch's"
    lines = []
    for place, (name, curve) in enumerate(curves.items()):
        side = ax.twinx() if name == "score" else ax
        lines += side.plot(curve.dropna(), marker=".", color=f"C{place}", label=_LEGEND.get(name, name))
        side.set_ylabel("Validation score" if name == "score" else scale)
    ax.set(xlabel="Epoch", title="Training")
    ax.locator_params("x", integer=True, min_n_ticks=1)
    side.legend(handles=lines)
    return ax


def _curves(model: Any) -> pd.DataFrame:
    if isinstance(model, Recommender):
        parts = model.summary().to_dict()["parts"]
        return pd.DataFrame({name: pd.Series(part["losses"]) for name, part in parts.items() if part["losses"]})
    if isinstance(model, TableEstimator | TextClassifier):
        return pd.DataFrame(checks.fitted(model, vars(model).get("history_")))
    if isinstance(model, Trainer | WordVectors):
        return pd.DataFrame(model.history)
    kinds = "a Recommender, an estimator of tables or text, WordVectors or a Trainer"
    raise SettingError(f"Expected {kinds}, not a {type(model).__name__}.")
