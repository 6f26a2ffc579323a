"""Compiling with numba. Only engines that need it import this module."""

import ast
import hashlib
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba


def compiler(*, cached: bool = True, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Compile on first use, to run without the GIL; cache on disk if any place is writable."""
    options = {"nogil": True, "error_model": "numpy", **options}

    def compile_lazily(function: Callable[..., Any]) -> Any:
        try:
            # numba watches only a function's own file, yet builds in callees and constants from
            # others. It files the result under this name.
            function.__qualname__ += f"_{_source_digest(function.__module__)}"
            return numba.njit(cache=cached, **options)(function)
        except (OSError, RuntimeError):
            return numba.njit(**options)(function)

    return compile_lazily


@cache
def _source_digest(module: str) -> str:
    """A hash of `module`, and of all that it imports from its package, however indirectly."""
    package = module.partition(".")[0]
    sources, todo = {}, {module}
    while todo := {name for name in todo if name in sys.modules} - sources.keys():
        name = todo.pop()
        sources[name] = Path(str(sys.modules[name].__file__)).read_bytes()
        for node in ast.parse(sources[name]).body:
            if isinstance(node, ast.ImportFrom) and str(node.module).split(".")[0] == package:
                todo |= {str(node.module), *(f"{node.module}.{a.name}" for a in node.names)}
    return hashlib.sha256(repr(sorted(sources.items())).encode()).hexdigest()[:12]
