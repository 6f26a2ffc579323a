"""Imports point down the layers, and heavy libraries load only when they are used."""

import ast
import pkgutil
import subprocess
import sys
from collections import Counter
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType

import pytest
from sklearn.base import BaseEstimator

import leaveout

PACKAGE = Path(leaveout.__file__).parent
# From the top. The package's own namespace offers everything from `_tables` down.
LAYERS = [
    {"__main__"},
    {"_cli"},
    {"_report"},
    {"__init__"},
    {"_tables"},
    {"_estimators", "_migration"},
    {"_certify"},
    {"_api"},
    {"_plots"},
    {"_driver"},
    {"predictors"},
    {"_dispatch"},
    {"_stored"},
    {"_engines"},
    {"_inference", "bounds"},
    {"_losses"},
    {"_steps"},
    {"_data"},
    {"_errors", "_notes", "_progress", "_text", "_threads", "_types"},
]
DEPTH = {part: depth for depth, layer in enumerate(LAYERS) for part in layer}


def imported_names(node, package):
    """Each dotted name that is imported at run time, at any depth of `node`."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        module = resolve_name("." * node.level + (node.module or ""), package)
        yield from (f"{module}.{alias.name}" for alias in node.names)
    typing_only = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    for child in node.orelse if typing_only else ast.iter_child_nodes(node):
        yield from imported_names(child, package)


def imports_of(part):
    """(file, dotted name) for each import in a top-level module or package."""
    files = sorted((PACKAGE / part).rglob("*.py")) or [PACKAGE / f"{part}.py"]
    for file in files:
        relative = file.relative_to(PACKAGE.parent)
        tree = ast.parse(file.read_text("utf-8"))
        for name in imported_names(tree, ".".join(relative.parent.parts)):
            yield relative.as_posix(), name


def part_of(name):
    """The part of leaveout that holds a dotted name, or None for another library."""
    library, part, *_ = [*name.split("."), None]
    if library != "leaveout":
        return None
    return part if part in DEPTH else "__init__"


def offers_estimators(value):
    members = vars(value).values() if isinstance(value, ModuleType) else [value]
    return any(isinstance(member, type) and issubclass(member, BaseEstimator) for member in members)


def test_relative_and_late_imports_are_seen():
    source = """
from .. import _api
if TYPE_CHECKING:
    import pandas
def late():
    from .blocks import Block
    import leaveout
"""
    names = list(imported_names(ast.parse(source), "leaveout._data"))
    assert [part_of(name) for name in names] == ["_api", "_data", "__init__"]


def test_every_part_has_a_layer():
    parts = {file.relative_to(PACKAGE).with_suffix("").parts[0] for file in PACKAGE.rglob("*.py")}
    assert parts == set(DEPTH)


@pytest.mark.parametrize("part", sorted(DEPTH))
def test_imports_point_down(part):
    own = [(file, name) for file, name in imports_of(part) if part_of(name)]
    assert [(file, name) for file, name in own if DEPTH[part_of(name)] < DEPTH[part]] == []


def test_no_modules_import_each_other():
    files = {
        ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts): file
        for file in PACKAGE.rglob("*.py")
    }

    def module_of(name):
        parent = name.rpartition(".")[0]
        return next(
            m for m in (name, f"{name}.__init__", parent, f"{parent}.__init__") if m in files
        )

    graph = {}
    # Imports for annotations count too. The package's own namespace loads its names late.
    for module, file in files.items():
        tree = ast.parse(file.read_text("utf-8").replace("if TYPE_CHECKING:", "if True:"))
        names = imported_names(tree, module.rpartition(".")[0])
        graph[module] = {module_of(name) for name in names if part_of(name)}
    graph["leaveout.__init__"] = set()
    assert set(TopologicalSorter(graph).static_order()) == set(files)


def test_no_public_class_name_is_defined_twice():
    names = Counter(
        node.name
        for file in PACKAGE.rglob("*.py")
        for node in ast.parse(file.read_text("utf-8")).body
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
    )
    assert [name for name, count in names.items() if count > 1] == []


def test_engines_know_no_losses_or_intervals():
    barred = {"_losses", "_inference"}
    assert [(file, name) for file, name in imports_of("_engines") if part_of(name) in barred] == []


def test_engines_see_no_estimators():
    found = [
        (file, name)
        for file, name in imports_of("_engines")
        if name == "sklearn"
        or (name.startswith("sklearn.") and offers_estimators(pkgutil.resolve_name(name)))
    ]
    assert found == []


def test_importing_the_package_loads_no_scikit_learn():
    code = "import sys, leaveout; print(*sys.modules)"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "leaveout" in run.stdout.split()
    assert "sklearn" not in run.stdout.split()
