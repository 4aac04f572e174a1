"""Where to draw."""

from typing import TYPE_CHECKING

from recsys_emb.environment import require_extra
from recsys_emb.errors import SettingError

if TYPE_CHECKING:
    from matplotlib.axes import Axes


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
