"""How numba compiles and caches the kernels. This is imported only once one of them runs."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.extending import intrinsic

# Sums may be reordered so that they vectorise. Infinities keep their meaning: they mark filtered items.
# So no loop may both sum floats and write an array. LLVM vectorises such a loop only if the arrays lie far enough apart
# in memory, and the order of the sum would change from one call to the next.
_OPTIONS: dict[str, Any] = {"fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy"}
_OPTIONS |= {
    "no_cfunc_wrapper": True,
    "no_rewrites": True,
}  # these only spare the compiler work that kernels do not need


def compile_lazily(kind: str, function: Callable[..., Any]) -> Any:
    """numba's form of a `kernel`, `helper`, `inline` helper or `intrinsic`."""
    if kind == "intrinsic":
        return intrinsic(function)
    if kind == "inline":
        return numba.njit(inline="always", **_OPTIONS)(function)
    if kind == "helper":  # which takes no memory, and so needs no counting of references
        return numba.njit(no_cpython_wrapper=True, _nrt=False, **_OPTIONS)(function)
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # there is nowhere to write the cache
        compiled._cache = _OptionalCache(function)  # as `cache=True` would
    return compiled


class _OptionalCache(FunctionCache):  # type: ignore[misc]
    """numba's cache of compiled kernels, which only saves time. So a damaged entry or a full disk is just a miss."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # a damaged pickle can raise anything
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, compiled)
