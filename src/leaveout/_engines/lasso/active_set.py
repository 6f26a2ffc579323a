"""An exact solver for  ½ θᵀ G θ - cᵀ θ + Σ bound × |θ|,  from any start.

It keeps the Cholesky factor of G on the active set, whose columns stay linearly independent, so it
also copes with duplicate columns and with an active set as large as the rank.
"""

from typing import Any

import numpy as np

from leaveout._engines.active_factor import backward, compiled, drop, extend, forward, from_python
from leaveout._types import Floats, Ints, Mask

# A column is dependent if less than this share of its squared length is its own.
_DEPENDENT = 1e-12

# The factor, the active columns, and (2, columns) scratch.
Room = tuple[Floats, Ints, Floats]


@from_python()
def solve_paths(
    grams: Floats,
    targets: Floats,
    slacks: Floats,
    bounds: Floats,
    ridges: Floats,
    coef: Floats,
    positive: bool,
) -> Mask:
    """Solve several problems along paths of penalties, and say which were solved throughout.

    `bounds` and `coef` are (problems, steps, columns), and a path starts from its first `coef`. The
    (problems, steps) `ridges` are added to the diagonals of `grams` meanwhile.
    """
    width, solved = targets.shape[1], np.empty(len(grams), np.bool_)
    room = np.empty((width, width)), np.empty(width, np.intp), np.empty((2, width))
    diagonal = np.empty(width)
    for problem in range(len(grams)):
        gram, target, slack, size = grams[problem], targets[problem], slacks[problem], np.intp(0)
        for k in range(width):
            diagonal[k] = gram[k, k]
        for step in range(coef.shape[1]):
            own, ridge = coef[problem, step], ridges[problem, step]
            for k in range(width):
                gram[k, k], own[k] = diagonal[k] + ridge, coef[problem, max(step - 1, 0), k]
            if step == 0 or ridge != ridges[problem, step - 1]:
                size = factorise(gram, own, room)
            size = descend(gram, target, bounds[problem, step], slack, own, positive, room, size)
            if size < 0:
                break
        solved[problem] = size >= 0
        for k in range(width):
            gram[k, k] = diagonal[k]
    return solved


@compiled
def excess(correlation: float, bound: float, slack: float, positive: bool) -> float:
    """How far a correlation passes its bound, and the `slack` for its rounding error."""
    return (correlation if positive else abs(correlation)) - bound - slack


@compiled
def factorise(gram: Floats, coef: Floats, room: Room) -> Any:
    """Make the independent part of the support of `coef` active, and return its size."""
    size = np.intp(0)
    for k in range(len(coef)):
        if coef[k] != 0 and _append(gram, room, size, k):
            size += 1
        else:
            coef[k] = 0
    return size


@compiled
def descend(
    gram: Floats,
    target: Floats,
    bound: Floats,
    slack: Floats,
    coef: Floats,
    positive: bool,
    room: Room,
    size: Any,
) -> Any:
    """Solve from and into `coef`. Return the new `size` of the active set, or -1 on failure."""
    width, (factor, active, scratch) = len(coef), room
    work, sign = scratch[0], scratch[1]
    for k in range(width):
        sign[k] = (coef[k] > 0) - (coef[k] < 0)
    entering: Any = np.intp(-1)
    for _ in range(1000 + 50 * width):
        if entering >= 0 and _append(gram, room, size, entering):
            size, entering = size + 1, -1
        if entering >= 0:
            # The column is a combination of the active ones: trade it for one of them.
            for j in range(size):
                work[j] = -sign[entering] * factor[j, size]
            backward(factor, work[:size])
            length = np.inf
        else:
            for j in range(size):
                work[j] = target[active[j]] - sign[active[j]] * bound[active[j]]
            forward(factor, work[:size])
            backward(factor, work[:size])
            for j in range(size):
                work[j] -= coef[active[j]]
            length = 1.0

        leaving: Any = np.intp(-1)
        for j in range(size):
            if work[j] * sign[active[j]] < 0 and -coef[active[j]] / work[j] < length:
                leaving, length = j, -coef[active[j]] / work[j]
        if length == np.inf:
            break
        for j in range(size):
            coef[active[j]] += length * work[j]
        if entering >= 0:
            coef[entering] += length * sign[entering]
        if leaving >= 0:
            coef[active[leaving]] = sign[active[leaving]] = 0
            drop(factor, size, leaving, work)
            size -= 1
            for j in range(leaving, size):
                active[j] = active[j + 1]
            continue

        for k in range(width):
            work[k] = target[k]
        for j in range(size):
            row, value = gram[active[j]], coef[active[j]]
            for k in range(width):
                work[k] -= value * row[k]
        worst = 0.0
        for k in range(width):
            over = excess(work[k], bound[k], slack[k], positive)
            if sign[k] == 0 and over > 0 and over * over > worst * gram[k, k] >= 0:
                entering, worst = k, over * over / gram[k, k]
        if entering < 0:
            return size
        sign[entering] = 1 if work[entering] > 0 else -1
    return -1


@compiled
def _append(gram: Floats, room: Room, size: int, k: int) -> bool:
    """Extend the factor by column k, unless it is dependent. Either way, write its column."""
    factor, active, column = room[0], room[1], room[2][0, :size]
    for j in range(size):
        column[j] = gram[k, active[j]]
    own = gram[k, k] - extend(factor, column)
    if not own > _DEPENDENT * abs(gram[k, k]):
        return False
    factor[size, size], active[size] = np.sqrt(own), k
    return True
