"""Heat maps, maps and training curves. matplotlib is an extra, so it is imported only once something is drawn."""

import warnings
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from rich.cells import cell_len, set_cell_size
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.preprocessing import normalize

from recsys_emb import checks
from recsys_emb.apps.projection import MOST_POINTS, item_directions, labelled_items, on_a_plane
from recsys_emb.core.encoder import RESERVED, UNKNOWN
from recsys_emb.core.pretrained import keys_and_matrix
from recsys_emb.core.trainer import Trainer
from recsys_emb.display import escape_controls
from recsys_emb.environment import require_extra
from recsys_emb.errors import SettingError, UnknownIdError
from recsys_emb.recommend.query import IdLookup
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
WIDEST_LABEL = 32  # a Japanese letter counts as two
USUAL_KEYS, MOST_HEAT_MAP_KEYS = 20, 200
MOST_WITH_FIGURES = 12
MOST_MAP_KEYS = 20_000
CROWD = 200  # dots, among more of which a label may hide some
# Where a label may stand, in order of choice: its direction from its dot, and which of its own sides faces that.
SIDES = ((0, 1, "center", "bottom"), (0, -1, "center", "top"), (1, 0, "left", "center"), (-1, 0, "right", "center"))
NEAR, FAR = 5, 20  # points
PLACES = [((reach * x, reach * y), reach, across, up) for reach in (NEAR, FAR) for x, y, across, up in SIDES]
_LEGEND = {"loss": "training", "held_out_loss": "held out"}


def axes_for(ax: "Axes | None", size: tuple[float, float]) -> "Axes":
    """Those that were given, or else a new figure's, of this `size` in inches."""
    require_extra("plot", "Drawing")
    from matplotlib.axes import Axes

    if ax is None:
        from matplotlib import pyplot

        return pyplot.subplots(figsize=size, layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise SettingError(f"ax must be one of matplotlib's axes, not a {type(ax).__name__}.")
    return ax


class Lettering(NamedTuple):
    labels: list[str]
    style: dict[str, Any]  # for matplotlib's `Text`


def lettering(texts: Iterable[Any]) -> Lettering:
    """A letter that no font has becomes a box, with one warning in place of matplotlib's one for each."""
    from matplotlib import rcParams

    labels = [_shortened(escape_controls(" ".join(str(text).split()))) for text in texts]
    families = list(rcParams["font.family"])
    if missing := _missing("".join(labels), families):
        families += _japanese_font()
        missing = _missing(missing, families)
    if missing:
        warnings.warn(
            f"No font has letters such as {missing[:3]!r}, so they are drawn as boxes. For Japanese, install Noto Sans "
            "CJK JP (on Debian, Ubuntu or Colab: apt install fonts-noto-cjk) and start Python again. For another "
            "script, add its font to matplotlib's rcParams['font.family'].",
            stacklevel=3,
        )
    boxes = dict.fromkeys(map(ord, missing), "□")
    return Lettering([label.translate(boxes) for label in labels], {"fontfamily": families, "parse_math": False})


def _shortened(label: str) -> str:
    return label if cell_len(label) <= WIDEST_LABEL else set_cell_size(label, WIDEST_LABEL - 1).rstrip() + "…"


def _missing(letters: str, families: list[str]) -> str:
    from matplotlib.font_manager import FontProperties, findfont, get_font

    fonts = [get_font(findfont(FontProperties(family=[family]))) for family in families]
    return "".join(each for each in dict.fromkeys(letters) if not any(font.get_char_index(ord(each)) for font in fonts))


@cache
def _japanese_font() -> list[str]:
    """One name, or none."""
    from matplotlib.font_manager import findSystemFonts, fontManager

    # matplotlib lists the fonts once for good, so it does not know of one that was installed after that.
    for path in set(findSystemFonts()).difference(font.fname for font in fontManager.ttflist):
        with suppress(OSError, RuntimeError, ValueError):
            fontManager.addfont(path)
    return [name for name in JAPANESE_FONTS if name in fontManager.get_font_names()][:1]


class Points(NamedTuple):
    vectors: np.ndarray
    labels: list[Any]
    total: int  # of which they are the first, unless they were named


def points_of(source: Any, keys: Any, usual: int, most: int) -> Points:
    """Those with these `keys`, or else the first `usual` ones. Of items and words, only the direction counts."""
    names = None
    if isinstance(source, Recommender):
        names = labelled_items(source)["label"]
        source = item_directions(source).loc[names.index]
    elif not isinstance(source, WordVectors | pd.DataFrame | dict):
        raise SettingError(
            "Expected a Recommender, WordVectors, or a DataFrame or dict of vectors, such as "
            f"embedder.column_vectors(column), not a {type(source).__name__}."
        )
    encoder, matrix = keys_and_matrix(source)
    rows = np.arange(min(usual, len(matrix)))
    if keys is not None:
        asked = IdLookup.about(keys, encoder)
        if unknown := asked.labels[asked.rows == UNKNOWN].tolist():
            remedy = "Check the spelling." if names is None else "Give items by ID, not by name."
            raise UnknownIdError(f"There is no vector for {unknown[0]!r}. {remedy}")
        if not 0 < len(rows := asked.rows - RESERVED) <= most:
            raise SettingError(f"This plot takes from 1 to {most:,} keys, not {len(rows):,}.")
    vectors, labels = matrix.numpy()[rows], (encoder.categories if names is None else names).take(rows).tolist()
    total = len(matrix if keys is None else rows)
    return Points(normalize(vectors) if isinstance(source, WordVectors) else vectors, labels, total)


def title_for(subject: str, points: Points) -> str:
    count = len(points.labels)
    return subject if count == points.total else f"{subject} of the first {count:,} of {points.total:,}"


def plot_cosines(vectors: Any, keys: Any = None, *, ax: "Axes | None" = None) -> "Axes":
    """The cosine of every two of a Recommender's items, of `WordVectors`, or of a DataFrame's rows.

    `keys` are the IDs, words or values to show, in order; by default the first 20, which of items is the most popular.
    """
    points = points_of(vectors, keys, USUAL_KEYS, MOST_HEAT_MAP_KEYS)
    cosines = cosine_similarity(points.vectors.astype(np.float64))
    side = min(5 + 0.2 * len(cosines), 30)
    ax = axes_for(ax, (side + 1, side))
    labels, style = lettering(points.labels)
    ax.figure.colorbar(ax.imshow(cosines, cmap="RdBu_r", vmin=-1, vmax=1), ax=ax, shrink=0.7)
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(range(len(labels)), labels, **(slant if max(map(len, labels)) > 2 else {}), **style)
    ax.set_yticks(range(len(labels)), labels, **style)
    ax.set_title(title_for("Cosines", points))
    ax.grid(False)
    for (row, column), cosine in np.ndenumerate(cosines) if len(labels) <= MOST_WITH_FIGURES else ():
        ink = "white" if abs(cosine) > 0.6 else "black"
        ax.text(column, row, f"{cosine:z.2f}", ha="center", va="center", color=ink, fontsize="small")
    return ax


def plot_map(
    vectors: Any, keys: Any = None, *, labels: int = 50, method: str = "auto", ax: "Axes | None" = None
) -> "Axes":
    """A Recommender's items, `WordVectors`, or a DataFrame's rows, on a plane on which like ones lie close.

    `keys` are the IDs, words or values to show; by default the first 1,000, which of items is the most popular.
    The first `labels` of them are named, where there is room. `method` is `pca` or `tsne`; `auto` is `pca` up to 50.
    """
    points, named = points_of(vectors, keys, MOST_POINTS, MOST_MAP_KEYS), checks.whole_number("labels", labels, least=0)
    plane = on_a_plane(points.vectors, method)
    ax = axes_for(ax, (8, 6))
    size = np.clip(4000 / len(plane), 12, 36)
    ax.scatter(plane[:, 0], plane[:, 1], size, "C0", alpha=0.35, linewidths=0)
    ax.margins(0.12)
    ax.set_aspect("equal", "datalim")
    ax.set(xticks=[], yticks=[], title=title_for("Map", points))
    chosen = plane[_name(ax, plane, lettering(points.labels[:named]))]
    ax.scatter(chosen[:, 0], chosen[:, 1], size, "C0", linewidths=0)
    return ax


def _name(ax: "Axes", plane: np.ndarray, names: Lettering) -> list[int]:
    """Each label takes the free place that hides fewest dots, or else is left out. It gives those that stay."""
    ax.autoscale_view()
    ax.apply_aspect()
    dots = ax.transData.transform(plane)
    taken: dict[int, Any] = {}
    style = {"textcoords": "offset points", "fontsize": "small", "in_layout": False, **names.style}
    for row, label in enumerate(names.labels):
        free = []
        for offset, reach, across, up in PLACES:
            trial = ax.annotate(label, plane[row], offset, ha=across, va=up, **style)
            box = trial.get_window_extent()
            trial.remove()
            hidden, is_inside = box.padded(2).count_contains(dots), all(map(ax.bbox.contains, *box.get_points().T))
            if is_inside and not box.count_overlaps(taken.values()) and (not hidden or len(dots) > CROWD):
                free.append((hidden + (reach == FAR) / 2, offset, reach, across, up, box))
        if free:
            _, offset, reach, across, up, taken[row] = min(free, key=lambda each: each[0])
            line = {"arrowstyle": "-", "color": "grey", "linewidth": 0.5, "shrinkA": 0} if reach == FAR else None
            ax.annotate(label, plane[row], offset, ha=across, va=up, arrowprops=line, **style)
    return list(taken)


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
