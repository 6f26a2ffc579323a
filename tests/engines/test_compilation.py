"""Compiled code is cached for as long as all the source that went into it stays the same."""

import importlib
import sys

KERNEL = """
from leaveout._engines.compilation import compiler
from cached_example.middle import FACTOR, inner

@compiler()
def outer():
    return FACTOR * inner()
"""
MIDDLE = "from cached_example.far import FACTOR, inner\n"
FAR = """
import numba
FACTOR = {}

@numba.njit(inline="always")
def inner():
    return {}
"""


def test_a_change_in_a_file_that_is_built_in(tmp_path, monkeypatch):
    from leaveout._engines import compilation

    (package := tmp_path / "cached_example").mkdir()
    for name, source in {"__init__": "", "kernel": KERNEL, "middle": MIDDLE}.items():
        (package / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def fresh_run(factor, value):
        (package / "far.py").write_text(FAR.format(factor, value))
        compilation._read.cache_clear()
        outer = importlib.import_module("cached_example.kernel").outer
        result = outer(), bool(outer.stats.cache_hits)
        for name in [name for name in sys.modules if name.startswith("cached_example")]:
            del sys.modules[name]
        return result

    assert fresh_run(1, 2) == (2, False)
    assert fresh_run(1, 2) == (2, True)
    assert fresh_run(1, 3) == (3, False)
    assert fresh_run(5, 3) == (15, False)
