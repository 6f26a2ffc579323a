"""A call described once, which can be both made and written out as Python.

The report's code is written from the very recipes that ran, so the two cannot drift apart.
"""

import importlib
import math
import os
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_WIDTH = 88
_INDENT = "    "


@dataclass(frozen=True)
class Named:
    """A value that the code refers to by a name, such as `table.numbers`."""

    name: str
    value: Any

    def attribute(self, name: str) -> "Named":
        return Named(f"{self.name}.{name}", getattr(self.value, name))

    def method(self, name: str, /, *args: Any, **kwargs: Any) -> "Named":
        value = getattr(self.value, name)(*make(args), **make(kwargs))
        return Named(f"{self.name}.{_one_line(Call(name, *args, **kwargs))}", value)


class Call:
    """A call of the class or function at a dotted path. Arguments may be recipes themselves."""

    def __init__(self, path: str, /, *args: Any, **kwargs: Any) -> None:
        self.module, _, self.name = path.rpartition(".")
        self.args, self.kwargs = args, kwargs


def without_home(file: str) -> str:
    """Return a path with ~ for the home folder: a report need not show the user's account."""
    home = f"{Path.home()}{os.sep}"
    return f"~{os.sep}{file.removeprefix(home)}" if file.startswith(home) else file


def make(recipe: Any) -> Any:
    """Return the object that a recipe describes."""
    if isinstance(recipe, Call):
        function = getattr(importlib.import_module(recipe.module), recipe.name)
        return function(*make(recipe.args), **make(recipe.kwargs))
    if isinstance(recipe, Named):
        return recipe.value
    if isinstance(recipe, dict):
        return {key: make(value) for key, value in recipe.items()}
    if isinstance(recipe, list | tuple):
        return type(recipe)(map(make, recipe))
    return recipe


def write(recipe: Any, lead: str = "", depth: int = 0) -> str:
    """Return a recipe as a Python expression after `lead`, over several lines if it is long."""
    parts = _parts(recipe)
    line = lead + _one_line(recipe)
    if parts is None or len(_INDENT * depth + line) < _WIDTH:
        return line
    opening, items, closing = parts
    inside = _INDENT * (depth + 1)
    body = ", ".join(label + _one_line(item) for label, item in items)
    if len(inside + body) >= _WIDTH:
        body = f",\n{inside}".join(write(item, label, depth + 1) for label, item in items)
    return f"{lead}{opening}\n{inside}{body},\n{_INDENT * depth}{closing}"


def _parts(recipe: Any) -> tuple[str, list[tuple[str, Any]], str] | None:
    if isinstance(recipe, Call):
        items = [("", value) for value in recipe.args]
        items += [(f"{key}=", value) for key, value in recipe.kwargs.items()]
        return f"{'lo.' * (recipe.module == 'leaveout')}{recipe.name}(", items, ")"
    if isinstance(recipe, dict):
        return "{", [(f"{_one_line(key)}: ", value) for key, value in recipe.items()], "}"
    if isinstance(recipe, list | tuple):
        opening, closing = "[]" if isinstance(recipe, list) else "()"
        return opening, [("", value) for value in recipe], closing
    return None


def _one_line(recipe: Any) -> str:
    if (parts := _parts(recipe)) is not None:
        opening, items, closing = parts
        lone = "," if isinstance(recipe, tuple) and len(items) == 1 else ""
        body = ", ".join(label + _one_line(item) for label, item in items)
        return opening + body + lone + closing
    if isinstance(recipe, Named):
        return recipe.name
    if isinstance(recipe, float) and not math.isfinite(recipe):
        return f'float("{recipe}")'
    if isinstance(recipe, str) and not {'"', "'"} & set(recipe):
        return f'"{repr(recipe)[1:-1]}"'
    return repr(recipe)


class Script:
    """Runs recipes one by one, and keeps the Python that would do the same."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._imports: defaultdict[str, set[str]] = defaultdict(set)

    def assign(self, name: str, recipe: Any) -> Named:
        self._import(recipe)
        value = make(recipe)
        self._lines.append(write(recipe, f"{name} = "))
        return Named(name, value)

    def add(self, *lines: str) -> None:
        """Add lines that compute nothing: blank ones, comments and printing."""
        self._lines.extend(lines)

    def _import(self, recipe: Any) -> None:
        if isinstance(recipe, Call) and recipe.module != "leaveout":
            self._imports[recipe.module].add(recipe.name)
        for _, item in (_parts(recipe) or ("", [], ""))[1]:
            self._import(item)

    def __str__(self) -> str:
        imports = [
            f"from {module} import {', '.join(sorted(names))}"
            for module, names in sorted(self._imports.items())
        ]
        return "\n".join(["import leaveout as lo", *imports, "", *self._lines, ""])
