"""The least memory that a fit takes. The factors are a little under the measured peaks."""

import torch

from recsys_emb import memory
from recsys_emb.core.devices import free_memory
from recsys_emb.errors import option
from recsys_emb.recommend.options import Options

BYTES_PER_EVENT = 64
USUAL_DIM = 128
_COPIES = {"als": (2, 3), "two-tower": (3, 6), "sequence": (0, 6)}  # of a vector, for each user and for each item


def check_room(options: Options, dim: int | None, users: int, items: int, events: int, device: torch.device) -> None:
    work, free = f"A fit of {events:,} rows, {users:,} users and {items:,} items", free_memory(device)
    memory.require(BYTES_PER_EVENT * events, work, "Fit on fewer rows, such as the latest.", free)
    costliest = "als" if options.effort == "quick" else "two-tower"
    per_user, per_item = _COPIES.get(costliest if options.method == "auto" else options.method, (0, 0))
    dim = dim or int(USUAL_DIM * min(1, options.budget.size))
    size = BYTES_PER_EVENT * events + 4 * dim * (per_user * users + per_item * items)
    memory.require(size, f"{work} at {dim} dimensions", f"Lower {option('dim')}.", free)
