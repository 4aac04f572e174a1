"""A heat map of cosines."""

from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.metrics.pairwise import cosine_similarity

from recsys_emb.apps.plots.axes import axes_for
from recsys_emb.apps.plots.lettering import lettering
from recsys_emb.apps.plots.points import points_of, title_for

if TYPE_CHECKING:
    from matplotlib.axes import Axes

USUAL_KEYS, MOST_KEYS = 20, 200
MOST_WITH_FIGURES = 12


def plot_cosines(vectors: Any, keys: Any = None, *, ax: "Axes | None" = None) -> "Axes":
    """The cosine of every two of a Recommender's items, of `WordVectors`, or of a DataFrame's rows.

    `keys` are the IDs, words or values to show, in order; by default the first 20, which of items is the most popular.
    """
    points = points_of(vectors, keys, USUAL_KEYS, MOST_KEYS)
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
