"""Compiling with numba. Only engines that need it import this module."""

from collections.abc import Callable
from typing import Any

import numba


def compiler(*, cached: bool = True, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Compile on first use, to run without the GIL; cache on disk if any place is writable."""
    options = {"nogil": True, "error_model": "numpy", **options}

    def compile_lazily(function: Callable[..., Any]) -> Any:
        try:
            return numba.njit(cache=cached, **options)(function)
        except RuntimeError:
            return numba.njit(**options)(function)

    return compile_lazily
