"""An exact solver for  ½ θᵀ G θ - cᵀ θ + Σ bound × |θ|,  from any start.

It keeps the Cholesky factor of G on the active set, whose columns stay linearly independent, so it
also copes with duplicate columns and with an active set as large as the rank.
"""

from typing import Any

import numpy as np

from leaveout._engines.compilation import compiler
from leaveout._types import Floats, Ints

# A column is dependent if less than this share of its squared length is its own.
_DEPENDENT = 1e-12

_ARITHMETIC = {"reassoc", "contract"}
compiled = compiler(fastmath=_ARITHMETIC, no_cfunc_wrapper=True)
# Functions that only compiled code calls build sooner without a way in from Python.
internal = compiler(
    cached=False, fastmath=_ARITHMETIC, no_cfunc_wrapper=True, no_cpython_wrapper=True
)


@compiled
def solve(
    gram: Floats, target: Floats, bound: Floats, slack: Floats, coef: Floats, positive: bool
) -> bool:
    """Solve from and into `coef`, if possible. A correlation may pass its bound by its slack."""
    width = len(coef)
    lower = np.empty((width, width))
    active, size = np.empty(width, np.intp), np.intp(0)
    sign, work = np.empty(width), np.empty(width)
    for k in range(width):
        if coef[k] != 0 and _append(gram, lower, active, size, k):
            size += 1
        else:
            coef[k] = 0
        sign[k] = (coef[k] > 0) - (coef[k] < 0)

    entering: Any = np.intp(-1)
    for _ in range(1000 + 50 * width):
        if entering >= 0 and _append(gram, lower, active, size, entering):
            size, entering = size + 1, -1
        if entering >= 0:
            # The column is a combination of the active ones: trade it for one of them.
            for j in range(size):
                work[j] = -sign[entering] * lower[size, j]
            _backward(lower, size, work)
            length = np.inf
        else:
            for j in range(size):
                work[j] = target[active[j]] - sign[active[j]] * bound[active[j]]
            _forward(lower, size, work)
            _backward(lower, size, work)
            for j in range(size):
                work[j] -= coef[active[j]]
            length = 1.0

        leaving: Any = np.intp(-1)
        for j in range(size):
            if work[j] * sign[active[j]] < 0 and -coef[active[j]] / work[j] < length:
                leaving, length = j, -coef[active[j]] / work[j]
        if length == np.inf:
            return False
        for j in range(size):
            coef[active[j]] += length * work[j]
        if entering >= 0:
            coef[entering] += length * sign[entering]
        if leaving >= 0:
            coef[active[leaving]] = sign[active[leaving]] = 0
            _remove(lower, active, size, leaving)
            size -= 1
            continue

        for k in range(width):
            work[k] = target[k]
        for j in range(size):
            row, value = gram[active[j]], coef[active[j]]
            for k in range(width):
                work[k] -= value * row[k]
        worst = 0.0
        for k in range(width):
            excess = (work[k] if positive else abs(work[k])) - bound[k] - slack[k]
            if sign[k] == 0 and excess > 0 and excess * excess > worst * gram[k, k] >= 0:
                entering, worst = k, excess * excess / gram[k, k]
        if entering < 0:
            return True
        sign[entering] = 1 if work[entering] > 0 else -1
    return False


@internal
def _append(gram: Floats, lower: Floats, active: Ints, size: int, k: int) -> bool:
    """Extend the factor by column k, unless it is dependent. Either way, write its row."""
    row = lower[size]
    for j in range(size):
        row[j] = gram[k, active[j]]
    _forward(lower, size, row)
    own = gram[k, k]
    for j in range(size):
        own -= row[j] * row[j]
    if not own > _DEPENDENT * abs(gram[k, k]):
        return False
    row[size], active[size] = np.sqrt(own), k
    return True


@internal
def _remove(lower: Floats, active: Ints, size: int, leaving: int) -> None:
    """Delete a row of the factor, and rotate the rest back into a triangle."""
    for i in range(leaving, size - 1):
        active[i] = active[i + 1]
        for j in range(i + 2):
            lower[i, j] = lower[i + 1, j]
    for j in range(leaving, size - 1):
        length = np.sqrt(lower[j, j] ** 2 + lower[j, j + 1] ** 2)
        cos, sin = lower[j, j] / length, lower[j, j + 1] / length
        for i in range(j, size - 1):
            left, right = lower[i, j], lower[i, j + 1]
            lower[i, j], lower[i, j + 1] = cos * left + sin * right, cos * right - sin * left


@internal
def _forward(lower: Floats, size: int, vector: Floats) -> None:
    for i in range(size):
        row, value = lower[i], vector[i]
        for j in range(i):
            value -= row[j] * vector[j]
        vector[i] = value / row[i]


@internal
def _backward(lower: Floats, size: int, vector: Floats) -> None:
    for i in range(size - 1, -1, -1):
        row = lower[i]
        value = vector[i] = vector[i] / row[i]
        for j in range(i):
            vector[j] -= row[j] * value
