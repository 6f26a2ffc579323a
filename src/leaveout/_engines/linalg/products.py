"""Products of tall matrices with few columns.

BLAS copies a large matrix into a layout of its own, which with few columns takes a quarter of its
time. With AVX-512, OpenBLAS reads a small one where it lies, so there the rows go in short runs.
"""

import numpy as np

from leaveout._data.arrays import beside, by_column, sum_over_rows
from leaveout._threads import has_small_products
from leaveout._types import Array, Floats

# OpenBLAS counts a product as small up to this many multiplications.
_SMALL = 10**6
_LEAST_RUN, _MOST_RUN = 64, 256


def _runs(rows: Array, width: int) -> tuple[int, int]:
    """How many runs of how many rows suit a product with `width` columns; none if none gains."""
    if type(rows) is not np.ndarray or by_column(rows) or len(rows) < 4 * _MOST_RUN or width < 3:
        return 0, 0
    size = min(_SMALL // (rows.shape[1] * width) // 16 * 16, _MOST_RUN)
    return (len(rows) // size, size) if size >= _LEAST_RUN and has_small_products() else (0, 0)


def times(rows: Array, matrix: Floats, by_row: bool = False) -> Array:
    """`rows @ matrix` on the rows' device, in whichever memory order is quicker, or `by_row`."""
    count, size = _runs(rows, matrix.shape[1])
    if not count:
        return rows @ beside(matrix, rows) if by_row else (beside(matrix.T, rows) @ rows.T).T
    product, end = np.empty((len(rows), matrix.shape[1])), count * size
    np.matmul(rows[:end].reshape(count, size, -1), matrix, product[:end].reshape(count, size, -1))
    product[end:] = rows[end:] @ matrix
    return product


def crossed(left: Array, rows: Array) -> Floats:
    """`left.T @ rows`, on the host."""
    count, size = _runs(rows, left.shape[1])
    if not count:
        return sum_over_rows(left, rows)
    first, second = (part[: count * size].reshape(count, size, -1) for part in (left, rows))
    return (first.mT @ second).sum(axis=0) + left[count * size :].T @ rows[count * size :]


def write_gram(rows: Array, out: Floats) -> None:
    """Put `rows.T @ rows` in the host array `out`."""
    half = rows.shape[1] // 2
    if _runs(rows, half)[0]:
        out[half:] = crossed(rows[:, half:], rows)
        # With one more column, NumPy does not take the symmetric product, which has no small form.
        out[:half, : half + 1] = crossed(rows[:, :half], rows[:, : half + 1])
        out[:half, half:] = out[half:, :half].T
    elif type(rows) is np.ndarray and half > 16:
        np.matmul(rows.T, rows, out=out)
    else:
        out[:] = sum_over_rows(rows, rows)
