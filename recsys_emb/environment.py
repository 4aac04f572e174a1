"""Where the program runs: which optional dependencies it has, and what torchrun tells it."""

import os
import sys
from functools import cache
from importlib.util import find_spec
from typing import NamedTuple

from recsys_emb.errors import MissingExtraError

_EXTRAS = {
    "text": ("sentence-transformers",),
    "ja": ("fugashi", "unidic-lite"),
    "plot": ("matplotlib", "adjustText"),
    "serve": ("fastapi", "uvicorn", "prometheus-client"),
}


def has_extra(extra: str) -> bool:
    return all(find_spec(package.replace("-", "_")) for package in _EXTRAS[extra])


@cache
def has_index() -> bool:
    """Whether faiss can be used. On macOS it and torch each bring an OpenMP, and the two together end the process."""
    return sys.platform != "darwin" and find_spec("faiss") is not None


def install_command(extra: str) -> str:
    return f'pip install {" ".join(_EXTRAS[extra])} (or, in a clone of recsys_emb, pip install ".[{extra}]")'


def require_extra(extra: str, purpose: str) -> None:
    if not has_extra(extra):
        raise MissingExtraError(f"{purpose} needs the {extra} extra. Run: {install_command(extra)}.")


class TorchrunEnv(NamedTuple):
    rank: int
    processes: int
    local_rank: int  # among those on this machine
    local_processes: int


def torchrun_env() -> TorchrunEnv:
    """This process's place in a torchrun job. Outside torchrun, it is rank 0 of one process."""
    defaults = {"RANK": 0, "WORLD_SIZE": 1, "LOCAL_RANK": 0, "LOCAL_WORLD_SIZE": 1}
    given = os.environ if "TORCHELASTIC_RUN_ID" in os.environ else {}
    return TorchrunEnv(*(int(given.get(name, default)) for name, default in defaults.items()))
