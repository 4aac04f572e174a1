"""A map of vectors."""

from typing import TYPE_CHECKING, Any

import numpy as np

from recsys_emb import checks
from recsys_emb.apps.plots.axes import axes_for
from recsys_emb.apps.plots.lettering import Lettering, lettering
from recsys_emb.apps.plots.points import points_of, title_for
from recsys_emb.apps.projection import MOST_POINTS, on_a_plane

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_KEYS = 20_000
# Where a label may stand: its offset in points, and which of its sides is there.
PLACES = (
    ((0, 4), "center", "bottom"),
    ((0, -5), "center", "top"),
    ((6, 0), "left", "center"),
    ((-6, 0), "right", "center"),
)


def plot_map(
    vectors: Any, keys: Any = None, *, labels: int = 50, method: str = "auto", ax: "Axes | None" = None
) -> "Axes":
    """A Recommender's items, `WordVectors`, or a DataFrame's rows, on a plane on which like ones lie close.

    `keys` are the IDs, words or values to show; by default the first 1,000, which of items is the most popular.
    The first `labels` of them are named, where there is room. `method` is `pca` or `tsne`; `auto` is `pca` up to 50.
    """
    points, named = points_of(vectors, keys, MOST_POINTS, MOST_KEYS), checks.whole_number("labels", labels, least=0)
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
    """Each label takes the first place round its point that is free, or else is left out. It gives those that stay."""
    ax.autoscale_view()
    ax.apply_aspect()
    taken: dict[int, Any] = {}
    style = {"textcoords": "offset points", "fontsize": "small", "in_layout": False, **names.style}
    for row, label in enumerate(names.labels):
        for offset, across, up in PLACES:
            text = ax.annotate(label, plane[row], offset, ha=across, va=up, **style)
            box = text.get_window_extent()
            if not box.count_overlaps(taken.values()) and ax.bbox.containsx(box.x0) and ax.bbox.containsx(box.x1):
                taken[row] = box
                break
            text.remove()
    return list(taken)
