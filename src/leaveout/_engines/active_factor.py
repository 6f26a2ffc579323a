"""The Cholesky factor of an active-set solver: upper R, with RᵀR the matrix on the active set.

Loops count in unsigned integers, since a test for negative indices would keep them from SIMD.
"""

from functools import partial

import numpy as np
from numpy import uintp

from leaveout._engines.compilation import compiler
from leaveout._types import Floats

from_python = partial(compiler, fastmath={"contract", "reassoc"}, no_cfunc_wrapper=True)
# Functions that only compiled code calls build in half the time without a way in from Python.
from_compiled = partial(from_python, cached=False, no_cpython_wrapper=True)
# What allocates nothing need not count references.
compiled = from_compiled(_nrt=False)


@compiled
def dot(first: Floats, second: Floats) -> float:
    total = 0.0
    for t in range(len(first)):
        total += first[t] * second[t]
    return total


@compiled
def forward(factor: Floats, values: Floats) -> None:
    """Solve Rᵀx = values in place."""
    for a in range(len(values)):
        values[a] = value = values[a] / factor[a, a]
        for t in range(uintp(a + 1), uintp(len(values))):
            values[t] -= value * factor[a, t]


@compiled
def backward(factor: Floats, values: Floats) -> None:
    """Solve R x = values in place."""
    for a in range(len(values) - 1, -1, -1):
        rest = dot(factor[a, a + 1 : len(values)], values[a + 1 :])
        values[a] = (values[a] - rest) / factor[a, a]


@compiled
def extend(factor: Floats, column: Floats) -> float:
    """Write a new column but for its diagonal, and return how much of that the others explain."""
    forward(factor, column)
    for a in range(len(column)):
        factor[a, len(column)] = column[a]
    return dot(column, column)


@compiled
def drop(factor: Floats, count: int, slot: int, spare: Floats) -> None:
    """Delete one of `count` columns, and rotate the rest back into a triangle."""
    one = uintp(1)
    for t in range(uintp(slot), uintp(count)):
        spare[t] = factor[slot, t]
    for a in range(slot):
        for t in range(uintp(slot), uintp(count - 1)):
            factor[a, t] = factor[a, t + one]
    for a in range(slot, count - 1):
        length = np.sqrt(spare[a + 1] ** 2 + factor[a + 1, a + 1] ** 2)
        cos, sin = factor[a + 1, a + 1] / length, spare[a + 1] / length
        for t in range(uintp(a + 1), uintp(count)):
            below, carried = factor[a + 1, t], spare[t]
            factor[a, t - one], spare[t] = cos * below + sin * carried, cos * carried - sin * below
