"""An active-set solver for the dual of any support vector machine.

It minimises a'(K + ridge)a / 2 - target·a + tube |a| over low <= a <= high, with sum(a) = 0 if
there is an intercept. Unlike SMO it gets there in a few steps from a nearby optimum, however K
is conditioned. The factor only proposes steps: the answer is judged by the true residuals.
"""

from typing import NamedTuple

import numpy as np
from numpy import uintp

from leaveout._engines.active_factor import (
    backward,
    compiled,
    dot,
    drop,
    extend,
    forward,
    from_python,
)
from leaveout._engines.svm.kernel_rows import KernelRows, load, subtract_rows
from leaveout._types import Floats, Ints

# A row that depends on the free ones gets this pivot, so its step runs on to the nearest bound.
_LEAST_PIVOT = 1e-13
# Rounding, as a share of the sum of the coefficients, and of the terms of a residual.
_ROUNDED_SUM, _ROUNDED_RESIDUAL = 1e-13, 2e-15


class Dual(NamedTuple):
    """One problem, and the state of its solution. Arrays follow the machine's rows.

    Attributes
    ----------
    tie : a typical entry of K if there is an intercept, and else 0
    tolerance : how far a residual may be from its optimal range, besides rounding
    lengths : about the root of K's diagonal, which says how much rounding to allow
    residual : target - (K + ridge) coef
    side : the sign of a free coefficient; 0 for one that is held at 0 or at a bound
    free, factor : the free rows, and upper R with R'R = K + ridge + tie on those
    rise, fall : the least and the greatest intercept at which each row is optimal
    work, positions : (3, rows) scratch, and 0, 1, ...
    """

    tube: float
    tie: float
    tolerance: float
    lengths: Floats
    low: Floats
    high: Floats
    ridge: Floats
    coef: Floats
    residual: Floats
    side: Floats
    free: Ints
    factor: Floats
    rise: Floats
    fall: Floats
    work: Floats
    positions: Ints


@from_python(_nrt=False)
def optimal_intercept(dual: Dual) -> float:
    """NaN unless the coefficients are optimal. As in libsvm, it is the middle of its range."""
    coef, total, mass, reach = dual.coef, 0.0, 0.0, 0.0
    for t in range(len(coef)):
        total += coef[t]
        mass += abs(coef[t])
        reach += abs(coef[t]) * dual.lengths[t]
    tiny, tube, least, most = _ROUNDED_SUM * mass, dual.tube, -np.inf, np.inf
    for t in range(len(coef)):
        noise = dual.tolerance + _ROUNDED_RESIDUAL * reach * dual.lengths[t]
        rise = dual.residual[t] - (tube if coef[t] >= -tiny else -tube) - noise
        fall = dual.residual[t] - (tube if coef[t] > tiny else -tube) + noise
        dual.rise[t] = rise if coef[t] < dual.high[t] - tiny else -np.inf
        dual.fall[t] = fall if coef[t] > dual.low[t] + tiny else np.inf
    for t in range(len(coef)):
        least = dual.rise[t] if dual.rise[t] > least else least
        most = dual.fall[t] if dual.fall[t] < most else most
    if not np.isfinite(reach):
        return np.nan
    if not dual.tie:
        return 0.0 if least <= 0 <= most else np.nan
    return (least + most) / 2 if least <= most and abs(total) <= tiny / 2 else np.nan


@from_python(_nrt=False)
def solve(dual: Dual, kernel: KernelRows, count: int) -> tuple[float, int]:
    """The intercept, or NaN, and the new `count` of free rows. `rise` and `fall` must be fresh."""
    for _ in range(100 + 5 * len(dual.coef)):
        excess = mass = 0.0
        for value in dual.coef:
            excess, mass = excess + value, mass + abs(value)
        if not np.isfinite(mass):
            break
        excess *= dual.tie > 0 and abs(excess) > _ROUNDED_SUM / 4 * mass
        if dual.tie and not count:
            # So far out, only rows that can take up the excess are violators.
            far = np.inf if excess > 0 else -np.inf
            count = _admit(dual, kernel, count, far, count + 1)
        level, count = _descend(dual, kernel, count, excess)
        intercept = optimal_intercept(dual)
        if not np.isnan(intercept):
            return intercept, count
        if count or not dual.tie:
            count = _admit(dual, kernel, count, level, 4 + count // 4)
    return np.nan, count


@compiled
def _admit(dual: Dual, kernel: KernelRows, count: int, level: float, most: int) -> int:
    """Free the rows that are furthest from optimal at the intercept `level`."""
    gaps, rows, found = dual.work[1], dual.free[count:], 0
    origin = level if np.isfinite(level) else 0.0
    for t in range(len(dual.coef)):
        if (dual.rise[t] > level or dual.fall[t] < level) and not dual.side[t]:
            gaps[found] = dual.rise[t] - origin if dual.rise[t] > level else origin - dual.fall[t]
            rows[found] = t
            found += 1
    for a in range(min(found, most)):
        worst = a
        for b in range(a, found):
            worst = b if gaps[b] > gaps[worst] else worst
        row = rows[worst]
        rows[worst], gaps[worst], rows[a] = rows[a], gaps[a], row
        dual.side[row] = 1.0 if dual.coef[row] > 0 or dual.rise[row] > level else -1.0
        dual.side[row] = -1.0 if dual.coef[row] < 0 else dual.side[row]
        load(kernel, row)
        column = dual.work[0, :count]
        for b in range(count):
            column[b] = kernel.matrix[row, dual.free[b]] + dual.tie
        entry = kernel.matrix[row, row] + dual.ridge[row] + dual.tie
        dual.factor[count, count] = _root(entry - extend(dual.factor, column), entry)
        count += 1
    return count


@compiled
def _descend(dual: Dual, kernel: KernelRows, count: int, excess: float) -> tuple[float, int]:
    """Go to the optimum over the free rows, holding each that meets a bound on the way."""
    free, coef, factor = dual.free, dual.coef, dual.factor
    gradient, start, listed, level = dual.rise, dual.fall, count, 0.0
    if count and dual.tie:
        level = dual.residual[free[0]] - dual.tube * dual.side[free[0]]
    for row in free[:count]:
        gradient[row] = dual.residual[row] - dual.tube * dual.side[row] - level
        start[row] = coef[row]
    while count:
        step, ones = dual.work[0, :count], dual.work[1, :count]
        for a in range(count):
            step[a], ones[a] = gradient[free[a]], 1.0
        forward(factor, step)
        shift = drift = 0.0
        if dual.tie:
            forward(factor, ones)
            shift = (dot(ones, step) + excess) / dot(ones, ones)
            drift = excess
        for a in range(count):
            step[a] -= shift * ones[a]
        backward(factor, step)
        for a in range(count):
            drift += step[a]
        shift, share, blocker, stop = shift - dual.tie * excess, 1.0, -1, 0.0
        for a in range(count):
            row = free[a]
            step[a] -= drift / count if dual.tie else 0.0
            end = dual.high[row] if dual.side[row] > 0 else dual.low[row]
            end = end if step[a] * dual.side[row] > 0 else 0.0
            # Of rows that cannot move at all the newest goes first, or the steps could cycle.
            if step[a] and abs(end - coef[row]) <= share * abs(step[a]):
                share, blocker, stop = abs((end - coef[row]) / step[a]), a, end
        for a in range(count):
            coef[free[a]] += share * step[a]
            gradient[free[a]] = (1 - share) * (gradient[free[a]] - shift)
        level, excess = level + shift, (1 - share) * excess
        if blocker < 0:
            break
        coef[free[blocker]] = stop
        count = hold(dual, count, blocker)
    moves = dual.work[0]
    for a in range(listed):
        moves[a] = coef[free[a]] - start[free[a]]
        dual.residual[free[a]] -= dual.ridge[free[a]] * moves[a]
    subtract_rows(dual.residual, kernel.matrix, free[:listed], moves, np.intp(0))
    return level, count


@compiled
def hold(dual: Dual, count: int, slot: int) -> int:
    """Take a free row out of the factor, and list it just after the free ones."""
    row = dual.free[slot]
    drop(dual.factor, count, slot, dual.work[2])
    for a in range(slot, count - 1):
        dual.free[a] = dual.free[a + 1]
    dual.free[count - 1], dual.side[row] = row, 0.0
    return count - 1


@compiled
def factorise(dual: Dual, kernel: KernelRows, count: int) -> None:
    factor, above = dual.factor, dual.work[0]
    for a in range(count):
        row, line = dual.free[a], factor[a, :count]
        for b in range(uintp(a), uintp(count)):
            line[b] = kernel.matrix[row, uintp(dual.free[b])] + dual.tie
        line[a] = entry = line[a] + dual.ridge[row]
        for b in range(a):
            above[b] = factor[b, a]
        subtract_rows(line, factor, dual.positions[:a], above, a)
        root = _root(line[a], entry)
        for b in range(uintp(a), uintp(count)):
            line[b] *= 1 / root
        line[a] = root


@compiled
def _root(pivot: float, entry: float) -> float:
    # A pivot below 0 shows the size of the rounding, which any smaller pivot would blow up.
    return np.sqrt(max(abs(pivot), _LEAST_PIVOT * entry, 1e-100))
