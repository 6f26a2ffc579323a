"""One machine without each of many sets of rows, resumed from its optimum on all rows."""

from typing import NamedTuple

import numpy as np
from numpy import uintp

from leaveout._engines.active_factor import compiled, dot, from_python
from leaveout._engines.svm.active_set import Dual, factorise, hold, optimal_intercept, solve
from leaveout._engines.svm.kernel_rows import KernelRows, fill_tile, keep, place, subtract_rows
from leaveout._types import Floats, Ints

# Rotating more rows than this out of a factor costs more than a new one.
_MOST_ROTATED = 16


class Optimum(NamedTuple):
    """A `Dual` on all rows. `pulls` is K coef over the negative, then the positive coefficients."""

    target: Floats
    low: Floats
    high: Floats
    ridge: Floats
    coef: Floats
    pulls: Floats
    side: Floats
    free: Ints
    factor: Floats


class Removals(NamedTuple):
    """For each set: its rows in the machine (-1 for others), and what its fold learns.

    `ratios` are the fold's class weights over those of all rows, for the two signs.
    """

    rows: Ints
    ratios: Floats
    fits: Floats
    gammas: Floats


@from_python(_nrt=False)
def resume(
    dual: Dual,
    kernel: KernelRows,
    full: Optimum,
    sets: Removals,
    shared: bool,
    table: Floats,
    points: Ints,
    out: Floats,
) -> None:
    """Write each fold's decisions at its `points` in `table`. All folds' kernel may be `shared`."""
    for index in range(len(out)):
        removed, ratios = sets.rows[index], sets.ratios[index]
        kernel.gamma[0] = sets.gammas[index]
        for c in range(len(kernel.values)):
            for part in range(3):
                kernel.fit[part, c] = sets.fits[index, part, c]
        if np.isnan(ratios[0] + ratios[1] + kernel.gamma[0]) or not (shared or place(kernel)):
            continue
        _start(dual, kernel, full, removed, ratios, shared)
        intercept = optimal_intercept(dual)
        if np.isnan(intercept):
            same = shared and (ratios[0] == ratios[1] == 1 or not full.ridge[0])
            count = _free_rows(dual, kernel, full, same and len(removed) <= _MOST_ROTATED)
            intercept = solve(dual, kernel, count)[0]
        for first in range(0, points.shape[1], len(kernel.tile)):
            which = points[index, first : first + len(kernel.tile)]
            fill_tile(kernel, table, which)
            for a in range(len(which)):
                out[index, first + a] = dot(kernel.tile[a], dual.coef) + intercept


@compiled
def _start(
    dual: Dual, kernel: KernelRows, full: Optimum, removed: Ints, ratios: Floats, shared: bool
) -> None:
    """The fold's bounds, and the old coefficients within those, with their residuals."""
    coef, residual, (down, up) = dual.coef, dual.residual, (ratios[0], ratios[1])
    for t in range(len(coef)):
        ratio = up if full.high[t] > 0 else down
        dual.low[t], dual.high[t] = full.low[t] * down, full.high[t] * up
        coef[t], dual.ridge[t] = full.coef[t] * ratio, full.ridge[t] / ratio
    for t in range(len(coef)):
        pull = down * full.pulls[0, t] + up * full.pulls[1, t] if shared else 0.0
        residual[t], dual.side[t] = full.target[t] - dual.ridge[t] * coef[t] - pull, full.side[t]
    for row in removed:
        if row >= 0:
            for t in range(len(coef) if shared and coef[row] else 0):
                residual[t] += coef[row] * kernel.matrix[row, t]
            coef[row] = dual.low[row] = dual.high[row] = dual.side[row] = 0.0
    if shared:
        return
    own, weights, count = dual.free, dual.work[0], 0
    for t in range(len(coef)):
        own[count], weights[count] = kernel.rows[t], coef[t]
        count += coef[t] != 0 or dual.side[t] != 0
    t = 0
    for first in range(0, count, len(kernel.tile)):
        which = own[first : min(first + len(kernel.tile), count)]
        fill_tile(kernel, kernel.table, which)
        slots = dual.positions[: len(which)]
        subtract_rows(residual, kernel.tile, slots, weights[first:], np.intp(0))
        for a in slots:
            while kernel.rows[t] != which[a]:
                t += 1
            if dual.side[t]:
                keep(kernel, a, t)


@compiled
def _free_rows(dual: Dual, kernel: KernelRows, full: Optimum, reuse: bool) -> int:
    """List and factorise the free rows that the fold keeps, and count them."""
    count: int = np.intp(0)  # type: ignore[assignment]  # A literal would compile twice.
    for row in full.free:
        dual.free[count] = row
        count += reuse or dual.side[row] != 0
    if not reuse:
        factorise(dual, kernel, count)
        return count
    for a in range(count):
        for t in range(uintp(a), uintp(count)):
            dual.factor[a, t] = full.factor[a, t]
    for a in range(count - 1, -1, -1):
        if not dual.side[dual.free[a]]:
            count = hold(dual, count, a)
    return count
