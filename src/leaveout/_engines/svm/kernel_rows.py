"""Rows of one fold's kernel matrix, made only when they are needed."""

from typing import NamedTuple

import numpy as np
from numpy import uintp

from leaveout._engines.active_factor import compiled, dot
from leaveout._engines.compilation import compiler
from leaveout._types import Floats, Ints, Mask

RBF = -1
# Past this, gamma |x|² leaves the expanded square of a distance with too few digits.
MOST_EXPANDED = 1e4


class KernelRows(NamedTuple):
    """The kernel exp(2 gamma p) if `degree` is `RBF`, and else (gamma p + offset) ** degree.

    The product p of two rows is -|x - y|² / 2 in the first case, and x·y in the second.

    Attributes
    ----------
    table : (all rows, all rows) products, or (all rows, columns) values ahead of the steps
    rows : the machine's own rows in `table`
    values : (columns, rows) values of those; no columns if `table` holds products
    fit : the fold's (3, columns) fill, centre and inverse scale
    gamma : the fold's, as its one entry
    left, right : (tile, columns + 2) and (columns + 2, rows) factors of the products
    matrix, loaded : the kernel among `rows`, and which rows of it are there
    """

    table: Floats
    rows: Ints
    values: Floats
    fit: Floats
    gamma: Floats
    offset: float
    degree: int
    left: Floats
    right: Floats
    tile: Floats
    matrix: Floats
    loaded: Mask


@compiled
def place(kernel: KernelRows) -> bool:
    """Apply the fold's steps to the machine's rows, and say whether the result is finite."""
    values, right, rbf = kernel.values, kernel.right, 1.0 * (kernel.degree == RBF)
    width, size = values.shape
    for t in range(size):
        right[width, t], right[width + 1, t], kernel.loaded[t] = rbf, 0.0, False
    for c in range(width):
        fill, center, unit = kernel.fit[0, c], kernel.fit[1, c], kernel.fit[2, c]
        for t in range(size):
            right[c, t] = z = ((fill if np.isnan(values[c, t]) else values[c, t]) - center) * unit
            right[width + 1, t] -= 0.5 * rbf * z * z
    return np.isfinite(dot(right[width + 1], right[width + 1]))


@compiled
def fill_tile(kernel: KernelRows, table: Floats, which: Ints) -> None:
    """The kernel between rows `which` of a table like the kernel's own, and the machine's rows."""
    tile, left, fit, (width, size) = kernel.tile, kernel.left, kernel.fit, kernel.values.shape
    for a in range(len(which)):
        row, square = table[which[a]], 0.0
        if width:
            for c in range(width):
                value = fit[0, c] if np.isnan(row[c]) else row[c]
                left[a, c] = z = (value - fit[1, c]) * fit[2, c]
                square += z * z
            left[a, width], left[a, width + 1] = -0.5 * square, 1.0
        elif size == len(row):
            for t in range(size):
                tile[a, t] = row[t]
        else:
            for t in range(size):
                tile[a, t] = row[uintp(kernel.rows[t])]
    if width:
        _multiply(left[: len(which)], kernel.right, tile[: len(which)])
    gamma, offset = kernel.gamma[0], kernel.offset
    for a in range(len(which)):
        if kernel.degree == RBF:
            if width and -gamma * left[a, width] > MOST_EXPANDED:
                _from_differences(left[a, :width], kernel.right, tile[a])
            for t in range(size):
                tile[a, t] = _exp(2 * gamma * tile[a, t])
        elif kernel.degree <= 3:
            for t in range(size):
                p = gamma * tile[a, t] + offset
                tile[a, t] = (
                    p * (p if kernel.degree > 1 else 1.0) * (p if kernel.degree > 2 else 1.0)
                )
        else:
            for t in range(size):
                tile[a, t] = (gamma * tile[a, t] + offset) ** kernel.degree


@compiled
def _from_differences(point: Floats, columns: Floats, out: Floats) -> None:
    """-|x - y|² / 2 for a point x so far out that the expanded square would lose its digits."""
    for t in range(len(out)):
        out[t] = 0.0
    for c in range(len(point)):
        for t in range(len(out)):
            out[t] -= 0.5 * (point[c] - columns[c, t]) ** 2


@compiler(_nrt=True)
def _multiply(left: Floats, right: Floats, out: Floats) -> None:
    np.dot(left, right, out)


@compiled
def _exp(x: float) -> float:
    """exp(x) for x <= 0, within 2e-14, as the 64th power of a series. libm's is not vectorised."""
    u = (x if x > -64.0 else -64.0) * (1 / 64)
    p = 1 / 24 + u * (1 / 120 + u * (1 / 720 + u * (1 / 5040 + u * (1 / 40320))))
    p = 1 + u * (1 + u * (1 / 2 + u * (1 / 6 + u * p)))
    for _ in range(6):
        p *= p
    return p


@compiled
def keep(kernel: KernelRows, slot: int, row: int) -> None:
    """Copy a row of the tile to the matrix."""
    for t in range(len(kernel.rows)):
        kernel.matrix[row, t] = kernel.tile[slot, t]
    kernel.loaded[row] = True


@compiled
def load(kernel: KernelRows, row: int) -> None:
    if not kernel.loaded[row]:
        fill_tile(kernel, kernel.table, kernel.rows[row : row + 1])
        keep(kernel, np.intp(0), row)


@compiled
def subtract_rows(total: Floats, matrix: Floats, rows: Ints, weights: Floats, start: int) -> None:
    """`total -= weights @ matrix[rows]`, from column `start` on. Four at once save on stores."""
    whole = len(rows) - len(rows) % 4
    for a in range(0, whole, 4):
        p, q, r, s = matrix[rows[a]], matrix[rows[a + 1]], matrix[rows[a + 2]], matrix[rows[a + 3]]
        u, v, w, x = weights[a], weights[a + 1], weights[a + 2], weights[a + 3]
        for t in range(uintp(start), uintp(len(total))):
            total[t] -= u * p[t] + v * q[t] + w * r[t] + x * s[t]
    for a in range(whole, len(rows)):
        p, u = matrix[rows[a]], weights[a]
        for t in range(uintp(start), uintp(len(total))):
            total[t] -= u * p[t]
