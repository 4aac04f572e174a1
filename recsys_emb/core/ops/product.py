"""Many vectors against one table: `left @ table.T`.

The CPU kernel stands in for BLAS for two reasons. It adds each dot product up in one fixed order, so a
score is the same to the last bit whether its user is asked for alone or in a batch. And it runs on the
threads of the other kernels, with the widest vectors that the processor has, whoever made it.
"""

import numpy as np
import torch
from torch import Tensor

from recsys_emb.core.ops import jit
from recsys_emb.core.ops.tiles import LANES, ROWS, tile

ROWS_PER_THREAD = 32 * ROWS
VALUES_PER_THREAD = 2**19  # of the table; on less, waking a thread takes longer than it saves


class DotTable:
    """A table laid out once, to be multiplied many times."""

    def __init__(self, table: Tensor) -> None:
        self.table = table.contiguous()
        self.panels = _as_panels(self.table) if jit.fused(self.table) else None

    def dot(self, left: Tensor, out: Tensor | None = None) -> Tensor:
        """Each row of `left` against each row of the table. `out` may not be `left`."""
        if self.panels is None:
            return torch.mm(left, self.table.T, out=out)
        if out is None:
            out = jit.empty(len(left), len(self.table))
        # The kernel checks no bounds.
        assert left.shape[1] == self.table.shape[1] and out.shape == (len(left), len(self.table))
        assert out.is_contiguous() and left.dtype == out.dtype == torch.float32
        # The table is cut too, so that even a single row is work for every thread.
        stretches = self.panels.numel() // VALUES_PER_THREAD + 1
        jit.run(
            _multiply, -(-len(left) // ROWS_PER_THREAD) * stretches, 1, stretches, left.contiguous(), self.panels, out
        )
        return out


def _as_panels(table: Tensor) -> Tensor:
    """(panel, dimension, lane): LANES rows of the table side by side, padded with zeros."""
    padded = torch.nn.functional.pad(table, (0, 0, 0, -len(table) % LANES))
    panels = padded.view(-1, LANES, table.shape[1]).transpose(1, 2)
    return jit.empty(*panels.shape).copy_(panels)


@jit.kernel
def _multiply(task: int, _: int, stretches: int, left: np.ndarray, panels: np.ndarray, out: np.ndarray) -> None:
    start, stretch = task // stretches * ROWS_PER_THREAD, task % stretches
    stop = min(start + ROWS_PER_THREAD, len(left))
    whole = stop - (stop - start) % ROWS
    last_rows = np.zeros((ROWS, left.shape[1]), np.float32)
    last_rows[: stop - whole] = left[whole:stop]
    edge = np.empty((ROWS, LANES), np.float32)
    for panel in range(len(panels) * stretch // stretches, len(panels) * (stretch + 1) // stretches):
        column = panel * LANES
        width = min(LANES, out.shape[1] - column)
        for row in range(start, stop, ROWS):
            if row < whole and width == LANES:
                tile(left, row, panels, panel, out, row, column)
                continue
            if row < whole:
                tile(left, row, panels, panel, edge, 0, 0)
            else:
                tile(last_rows, 0, panels, panel, edge, 0, 0)
            for down in range(min(ROWS, stop - row)):
                for across in range(width):
                    out[row + down, column + across] = edge[down, across]
