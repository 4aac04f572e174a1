"""Checks of arguments. Each returns the value as a plain Python one, or raises with the remedy."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import TypeVar

from recsys_emb.errors import SettingError

T = TypeVar("T")
MAX_DIM = 4096
MAX_K = 10**9  # more than any catalogue, so that it can stand for all of one


def whole_number(name: str, value: object, least: int = 1, most: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise SettingError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    if most is not None and int(value) > most:
        raise SettingError(f"{name} must be at most {most:,}, not {value!r}.")
    return int(value)


def list_length(k: object) -> int:
    return whole_number("k", k, most=MAX_K)


def finite_number(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise SettingError(f"{name} must be a finite number, not {value!r}.")
    return float(value)


def positive_number(name: str, value: object) -> float:
    number = finite_number(name, value)
    if number <= 0:
        raise SettingError(f"{name} must be above zero, not {value!r}.")
    return number


def non_negative_number(name: str, value: object) -> float:
    number = finite_number(name, value)
    if number < 0:
        raise SettingError(f"{name} must be at least zero, not {value!r}.")
    return number


def vector_width(name: str, value: object) -> int:
    return whole_number(name, value, most=MAX_DIM)


def flag(name: str, value: object) -> bool:
    if value not in (True, False):
        raise SettingError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def fraction(name: str, value: object) -> float:
    number = finite_number(name, value)
    if not 0 <= number < 1:
        raise SettingError(f"{name} must be at least 0 and below 1, not {value!r}.")
    return number


def from_0_to_1(name: str, value: object) -> float:
    number = finite_number(name, value)
    if not 0 <= number <= 1:
        raise SettingError(f"{name} must be from 0 to 1, not {value!r}.")
    return number


def freeze_setting(value: object) -> bool | int:
    """How long pretrained rows stay frozen: True for always, False for never, or a number of epochs."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        return whole_number("freeze", value, least=0) or False
    if value not in (True, False):
        raise SettingError(f"freeze must be True, False or a number of epochs, not {value!r}.")
    return bool(value)


def one_of(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise SettingError(f"Unknown {name} {value!r}. Choose from: {', '.join(choices)}.")
    return value


def seed_number(value: object) -> int:
    return whole_number("seed", value, least=0, most=2**63 - 1)


def random_state_seed(name: str, value: object) -> int:
    """A seed that scikit-learn can take as its `random_state`."""
    return whole_number(name, value, least=0, most=2**32 - 1)


def fitted(owner: object, state: T | None) -> T:
    """Return `state`, which `owner.fit` sets, or raise `NotFittedError` if it is still None."""
    if state is None:
        from recsys_emb.not_fitted import NotFittedError

        raise NotFittedError(f"This {type(owner).__name__} is not fitted yet. Call fit first.")
    return state
