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


def _source_digest(module: str) -> str:
    """A hash of `module`, and of all that it imports from its package, however indirectly."""
    digests: dict[str, str] = {}
    todo = {module}
    while todo := todo - digests.keys():
        name = todo.pop()
        digests[name], imported = _read(name)
        todo |= imported
    return hashlib.sha256(repr(sorted(digests.items())).encode()).hexdigest()[:12]


@cache
def _read(module: str) -> tuple[str, set[str]]:
    """The hash of a module's source, and the modules of its package that it imports from."""
    source = Path(str(sys.modules[module].__file__)).read_bytes()
    names = set()
    for node in ast.parse(source).body:
        if isinstance(node, ast.ImportFrom) and str(node.module).startswith(module.split(".")[0]):
            names |= {str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names)}
    return hashlib.sha256(source).hexdigest(), {name for name in names if name in sys.modules}
