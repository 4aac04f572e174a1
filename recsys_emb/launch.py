"""What torchrun tells each process that it starts."""

import os
from typing import NamedTuple


class Launch(NamedTuple):
    rank: int
    processes: int
    local_rank: int  # among those on this machine
    local_processes: int
    restarts: int


def launch() -> Launch:
    """A process that was started any other way is the first of one."""
    defaults = {"RANK": 0, "WORLD_SIZE": 1, "LOCAL_RANK": 0, "LOCAL_WORLD_SIZE": 1, "TORCHELASTIC_RESTART_COUNT": 0}
    given = os.environ if "TORCHELASTIC_RUN_ID" in os.environ else {}
    return Launch(*(int(given.get(name, default)) for name, default in defaults.items()))
