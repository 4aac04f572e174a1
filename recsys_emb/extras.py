"""The optional dependencies, and what to say when one is missing."""

from importlib.util import find_spec

from recsys_emb.errors import MissingExtraError

_PACKAGES = {"ja": ("fugashi", "unidic-lite"), "plot": ("matplotlib",), "serve": ("fastapi", "uvicorn")}


def is_installed(extra: str) -> bool:
    return all(find_spec(package.replace("-", "_")) for package in _PACKAGES[extra])


def how_to_install(extra: str) -> str:
    return f'pip install {" ".join(_PACKAGES[extra])} (or, in a clone of recsys_emb, pip install ".[{extra}]")'


def require(extra: str, purpose: str) -> None:
    if not is_installed(extra):
        raise MissingExtraError(f"{purpose} needs the {extra} extra. Run: {how_to_install(extra)}.")
