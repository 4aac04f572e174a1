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
CROWD = 200  # dots, among more of which a label may hide some
# Where a label may stand, in order of choice: its direction from its dot, and which of its own sides faces that.
SIDES = ((0, 1, "center", "bottom"), (0, -1, "center", "top"), (1, 0, "left", "center"), (-1, 0, "right", "center"))
NEAR, FAR = 5, 20  # points
PLACES = [((reach * x, reach * y), reach, across, up) for reach in (NEAR, FAR) for x, y, across, up in SIDES]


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
