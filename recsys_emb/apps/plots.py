"""Heat maps, maps and training curves. matplotlib is an extra, so it is imported only once something is drawn."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.preprocessing import normalize

from recsys_emb import checks, ids
from recsys_emb.apps.projection import MAP_POINTS, item_labels, project_2d, unit_item_vectors
from recsys_emb.core.encoder import RESERVED, UNKNOWN
from recsys_emb.core.pretrained import KeyedVectors, keys_and_matrix
from recsys_emb.core.trainer import Trainer
from recsys_emb.display import escape_controls, shorten
from recsys_emb.environment import require_extra
from recsys_emb.errors import SettingError, UnknownIdError
from recsys_emb.ids import Ids
from recsys_emb.recommend.lookup import IdLookup
from recsys_emb.recommend.recommender import Recommender
from recsys_emb.tabular.base import TableEstimator
from recsys_emb.text.classifier import TextClassifier
from recsys_emb.text.word_vectors import WordVectors

if TYPE_CHECKING:
    from matplotlib.axes import Axes

JAPANESE_FONTS = (
    *("Hiragino Sans", "Hiragino Kaku Gothic ProN", "Yu Gothic", "Meiryo", "BIZ UDGothic", "MS Gothic"),
    *("Noto Sans CJK JP", "Noto Sans JP", "Source Han Sans JP", "IPAexGothic", "IPAPGothic", "IPAGothic"),
    *("TakaoPGothic", "VL PGothic"),
)
MAX_LABEL_WIDTH = 32  # a Japanese character counts as two
HEAT_MAP_KEYS = 20  # drawn when no keys are given
MAX_HEAT_MAP_KEYS = 200
MAX_ANNOTATED_KEYS = 12  # a heat map of so few has each cosine written in its cell
MAX_MAP_KEYS = 20_000
MAX_MAP_LABELS = 100  # adjustText's time and memory grow with up to the fourth power of their number
LABEL_LAYOUT = {  # for adjustText: forces that part a crowd of labels in few steps
    "force_text": (0.4, 0.8),
    "force_static": (0.3, 0.6),
    "expand": (1.15, 1.4),
    "prevent_crossings": False,  # it swaps labels, which pushes long ones out of the axes
    "arrowprops": {"arrowstyle": "-", "color": "grey", "linewidth": 0.5},
}
GROUP_COLORS, OTHER_COLOR = ("C0", "C1", "C2", "C3", "C4", "C5", "C6", "C8", "C9", "k"), "silver"  # C7 is grey too
LEGEND = {"loss": "training", "held_out_loss": "held out"}

Groups: TypeAlias = Mapping[Any, Any] | pd.Series | Sequence[Any] | np.ndarray | str

logging.getLogger("adjustText").setLevel(logging.ERROR)  # it warns at every step of a label wider than the axes


def plot_cosines(vectors: Recommender | KeyedVectors, keys: Ids | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw a heat map of the cosine of every two vectors.

    Args:
        vectors: A `Recommender` (its items), `WordVectors`, or a DataFrame or dict of vectors.
        keys: Up to 200 IDs, words or values, in order. By default the first 20; of items, the most popular.
        ax: The matplotlib axes to draw on; by default, those of a new figure.

    Returns:
        The axes.

    Raises:
        UnknownIdError: A key has no vector.
        NotFittedError: The model is not fitted.
        SettingError: An argument cannot be used.
        MissingExtraError: The `plot` extra is not installed.

    >>> from matplotlib.figure import Figure
    >>> ax = plot_cosines({"tea": [1, 0], "coffee": [1, 1], "tent": [0, 1]}, ax=Figure().subplots())
    """
    points = _select_points(vectors, keys, HEAT_MAP_KEYS, MAX_HEAT_MAP_KEYS)
    cosines = cosine_similarity(points.vectors.astype(np.float64))
    inches = min(5 + 0.2 * len(cosines), 30)
    ax = _get_axes(ax, (inches + 1, inches))
    ax.figure.colorbar(ax.imshow(cosines, cmap="RdBu_r", vmin=-1, vmax=1), ax=ax, shrink=0.7)
    labels, style = points.labels, _label_style()
    ax.set_yticks(range(len(labels)), labels, **style)
    if max(map(len, labels)) > 2:
        style |= {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(range(len(labels)), labels, **style)
    ax.set_title(points.title("Cosines"))
    ax.grid(False)
    if len(labels) <= MAX_ANNOTATED_KEYS:
        for (row, column), cosine in np.ndenumerate(cosines):
            color = "white" if abs(cosine) > 0.6 else "black"
            ax.text(column, row, f"{cosine:z.2f}", ha="center", va="center", color=color, fontsize="small")
    return ax


def plot_map(
    vectors: Recommender | KeyedVectors,
    keys: Ids | None = None,
    *,
    groups: Groups | None = None,
    labels: int = 50,
    method: str = "auto",
    ax: Axes | None = None,
) -> Axes:
    """Draw vectors as dots on a plane, with similar ones close together.

    Args:
        vectors: A `Recommender` (its items), `WordVectors`, or a DataFrame or dict of vectors.
        keys: Up to 20,000 IDs, words or values. By default the first 1,000; of items, the most popular.
        groups: What to colour by: a dict or Series from key to group, a list with one group for each dot, or the
            name of a column of a `Recommender`'s items. The ten largest groups get colours, and the rest are grey.
        labels: How many dots to name, from the first of `keys` on; at most 100.
        method: `pca`, `tsne`, or `auto`, which is `pca` for up to 50 dots.
        ax: The matplotlib axes to draw on; by default, those of a new figure.

    Returns:
        The axes.

    Raises:
        UnknownIdError: A key has no vector.
        NotFittedError: The model is not fitted.
        SettingError: An argument cannot be used.
        MissingExtraError: The `plot` extra is not installed.

    >>> from matplotlib.figure import Figure
    >>> ax = plot_map({"tea": [1, 0], "coffee": [1, 1], "tent": [0, 1]}, ax=Figure().subplots())
    """
    require_extra("plot", "Drawing")  # before the projection, which may take minutes
    from adjustText import adjust_text

    points = _select_points(vectors, keys, MAP_POINTS, MAX_MAP_KEYS)
    count = min(checks.whole_number("labels", labels, least=0), MAX_MAP_LABELS)
    names = None if groups is None else _group_names(groups, points.keys, vectors)
    plane = project_2d(points.vectors, method)
    ax = _get_axes(ax, (12, 9))
    size = np.clip(4000 / len(plane), 12, 36)
    colors = np.full(len(plane), "C0") if names is None else _color_groups(names, ax)
    ax.scatter(plane[:, 0], plane[:, 1], size, colors, alpha=0.35 if names is None else 0.6, linewidths=0)
    ax.scatter(plane[:count, 0], plane[:count, 1], size, colors[:count], linewidths=0)
    ax.margins(0.12)
    ax.set_aspect("equal", "datalim")
    ax.set(xticks=[], yticks=[], title=points.title("Map"))
    style = {"fontsize": "small", "ha": "center", "va": "bottom", "in_layout": False, **_label_style()}
    texts = [ax.text(x, y, label, **style) for (x, y), label in zip(plane[:count], points.labels[:count], strict=True)]
    # Under adjustText's default, a time limit, the layout would differ from run to run.
    steps = 100 if len(texts) <= 50 else 20
    adjust_text(texts, ax=ax, iter_lim=steps, **LABEL_LAYOUT)
    return ax


def plot_training(
    model: Recommender | TableEstimator | TextClassifier | WordVectors | Trainer, *, ax: Axes | None = None
) -> Axes:
    """Draw the loss of each epoch. A Trainer's validation score has a scale of its own, on the right.

    Args:
        model: A fitted `Recommender`, estimator of tables or text, or `Trainer`; or `WordVectors` from `train`.
        ax: The matplotlib axes to draw on; by default, those of a new figure.

    Returns:
        The axes.

    Raises:
        NotFittedError: The model is not fitted.
        SettingError: Nothing in the model was fitted by epochs.
        MissingExtraError: The `plot` extra is not installed.

    >>> from matplotlib.figure import Figure
    >>> from recsys_emb import WordVectors
    >>> ax = plot_training(WordVectors.train(["green tea", "black tea"], dim=2, epochs=3), ax=Figure().subplots())
    """
    curves = _training_curves(model).rename(lambda epoch: epoch + 1)
    if curves.empty:
        raise SettingError(
            f"This {type(model).__name__} has no training curve, since nothing in it was fitted by epochs. Of a "
            "Recommender's methods, auto, als, two-tower and sequence have one; of WordVectors, those from train."
        )
    ax = _get_axes(ax, (6.4, 4))
    loss_label = "Loss"
    if isinstance(model, Recommender) and curves.shape[1] > 1:  # each scorer has a loss of its own kind
        curves = curves / curves.iloc[0]
        loss_label = "Loss, as a share of the first epoch's"
    lines = []
    for index, (name, curve) in enumerate(curves.items()):
        curve_ax = ax.twinx() if name == "score" else ax
        lines += curve_ax.plot(curve.dropna(), marker=".", color=f"C{index}", label=LEGEND.get(name, name))
        curve_ax.set_ylabel("Validation score" if name == "score" else loss_label)
    ax.set(xlabel="Epoch", title="Training")
    ax.locator_params("x", integer=True, min_n_ticks=1)
    curve_ax.legend(handles=lines)
    return ax


def _training_curves(model: object) -> pd.DataFrame:
    """A column for each curve, and a row for each epoch."""
    if isinstance(model, Recommender):
        parts = model.summary().to_dict()["parts"]
        return pd.DataFrame({name: pd.Series(part["losses"]) for name, part in parts.items() if part["losses"]})
    if isinstance(model, TableEstimator | TextClassifier):
        return pd.DataFrame(checks.fitted(model, vars(model).get("history_")))
    if isinstance(model, Trainer | WordVectors):
        return pd.DataFrame(model.history)
    kinds = "a Recommender, an estimator of tables or text, WordVectors or a Trainer"
    raise SettingError(f"Expected {kinds}, not a {type(model).__name__}.")


class Points(NamedTuple):
    vectors: np.ndarray
    keys: pd.Index
    labels: list[str]
    total: int  # more than their number, if only the first of the source's vectors are drawn

    def title(self, subject: str) -> str:
        count = len(self.labels)
        return subject if count == self.total else f"{subject} of the first {count:,} of {self.total:,}"


def _select_points(source: Recommender | KeyedVectors, keys: Ids | None, default_count: int, max_count: int) -> Points:
    """The vectors with these keys, or else the first ones. Those of items and words have unit length."""
    names = None
    if isinstance(source, Recommender):
        names = item_labels(source)
        source = unit_item_vectors(source).loc[names.index]
    elif not isinstance(source, WordVectors | pd.DataFrame | dict):
        raise SettingError(
            "Expected a Recommender, WordVectors, or a DataFrame or dict of vectors, such as "
            f"embedder.column_vectors(column), not a {type(source).__name__}."
        )
    encoder, matrix = keys_and_matrix(source)
    rows = np.arange(min(default_count, len(matrix)))
    if keys is not None:
        lookup = IdLookup.find(keys, encoder, "keys")
        if unknown := lookup.labels[lookup.rows == UNKNOWN].tolist():
            remedy = "Check the spelling." if names is None else "Give items by ID, not by name."
            raise UnknownIdError(f"There is no vector for {unknown[0]!r}. {remedy}")
        rows = lookup.rows - RESERVED
        if not 0 < len(rows) <= max_count:
            raise SettingError(f"This plot takes from 1 to {max_count:,} keys, not {len(rows):,}.")
    vectors = matrix.numpy()[rows]
    if isinstance(source, WordVectors):
        vectors = normalize(vectors)
    labels = (encoder.categories if names is None else names).take(rows)
    return Points(
        vectors,
        encoder.categories.take(rows),
        [_format_label(label) for label in labels],
        len(matrix if keys is None else rows),
    )


def _group_names(groups: Groups, keys: pd.Index, source: object) -> pd.Series:
    """The group of each dot, which is missing where it has none."""
    if isinstance(groups, str):
        if not isinstance(source, Recommender):
            raise SettingError("groups can name a column only of a Recommender's items. Give a dict or a Series.")
        columns = source._model.dataset.item_columns
        groups = columns.cells(columns.find(groups, "groups"))[RESERVED:].set_axis(source._model.items.categories)
    if not isinstance(groups, Mapping | pd.Series):
        if np.ndim(groups) != 1 or len(groups) != len(keys):
            raise SettingError(f"groups must have one group for each of the {len(keys):,} dots, or be a dict by key.")
        return pd.Series(list(groups), dtype=object)
    by_key = pd.Series(groups, dtype=object)
    by_key = by_key.set_axis(ids.match_zeros(ids.normalize(by_key.index), keys).astype(str))
    if by_key.index.has_duplicates:
        raise SettingError(f"groups has the key {by_key.index[by_key.index.duplicated()][0]!r} twice.")
    names = by_key.reindex(keys.astype(str))
    if names.isna().all():
        raise SettingError(f"groups has none of the keys, such as {keys[:3].tolist()}. Index it by them.")
    return names


def _color_groups(names: pd.Series, ax: Axes) -> np.ndarray:
    """Draw the legend, and give the colour of each dot."""
    from matplotlib.lines import Line2D

    names = names.map(_format_label, "ignore").replace("", None)
    palette = dict(zip(names.value_counts().index, GROUP_COLORS, strict=False))
    colors = names.map(palette).astype(object).fillna(OTHER_COLOR).to_numpy(str)
    entries = [*palette.items(), *([("other", OTHER_COLOR)] if OTHER_COLOR in colors else [])]
    # matplotlib would drop a label that starts with an underscore, so the texts are set afterwards.
    legend = ax.legend(
        [Line2D([], [], color=color, marker="o", linestyle="") for _, color in entries], [""] * len(entries)
    )
    for text, (name, _) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=name, **_label_style())
    return colors


def _get_axes(ax: Axes | None, inches: tuple[float, float]) -> Axes:
    """The axes that were given, or else those of a new figure of this size."""
    require_extra("plot", "Drawing")
    from matplotlib import pyplot
    from matplotlib.axes import Axes

    if ax is None:
        return pyplot.subplots(figsize=inches, layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise SettingError(f"ax must be one of matplotlib's axes, not a {type(ax).__name__}.")
    return ax


def _format_label(key: object) -> str:
    return shorten(escape_controls(" ".join(str(key).split())), MAX_LABEL_WIDTH)


def _label_style() -> dict[str, Any]:
    """Properties for users' text: it is never mathtext, and each character takes the first font that has it."""
    from matplotlib import font_manager, rcParams

    installed = font_manager.get_font_names()  # for any other name, matplotlib would log a line at every label
    fallbacks = [name for name in JAPANESE_FONTS if name in installed]
    return {"fontfamily": [*rcParams["font.family"], *fallbacks], "parse_math": False}
