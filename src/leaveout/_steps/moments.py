"""Counts, means and sums of squares of columns with gaps, which can be merged and subtracted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter

import numpy as np
from scipy.sparse import issparse

from leaveout._data.arrays import (
    as_float64,
    beside,
    by_column,
    dots,
    less_pivot,
    namespace,
    on_device,
    sum_over_rows,
    sums_by,
    take_rows,
    to_host,
)
from leaveout._types import Array, Floats, Ints

# Subtracting all but this share of a sum of squares still leaves twelve digits.
_LEAST_SHARE_LEFT = 1e-4


@dataclass(frozen=True, eq=False)
class ColumnMoments:
    """Unweighted statistics of the values that are not NaN. Arrays end in the column axis.

    `offset` is the mean minus `pivot`, a typical value: large means then cost no digits.
    `stored` counts the nonzeros of a sparse matrix, which tells when only zeros are left.
    """

    n_rows: int
    pivot: Floats
    count: Floats
    offset: Floats
    squares: Floats
    stored: Ints | None = None

    @property
    def mean(self) -> Floats:
        return self.pivot + self.offset

    @classmethod
    def of(cls, X: Array, pivot: Floats, sums: Floats | None = None) -> "ColumnMoments":
        """`sums` may give each column's count, and its sums of x - pivot and of the square."""
        n_rows = X.shape[0]
        count = np.full(len(pivot), float(n_rows))
        if issparse(X) and not pivot.any() and np.isfinite(X.data).all():
            mean = np.bincount(X.indices, X.data, len(pivot)) / max(n_rows, 1)
            indices, values = X.indices[X.data != 0], X.data[X.data != 0]
            stored = np.bincount(indices, minlength=len(pivot))
            squares = sums_by(indices, (values - mean[indices]) ** 2, len(pivot))
            return cls(n_rows, pivot, count, mean, squares + (n_rows - stored) * mean**2, stored)
        with np.errstate(invalid="ignore", over="ignore"):
            count, total, squares = (
                (count, *_sums(less_pivot(as_float64(X), pivot))) if sums is None else sums
            )
            offset = total / np.maximum(count, 1)
            left = squares - total * offset
            # A gap makes these NaN, and a pivot far from the rows leaves too few digits.
            again = np.flatnonzero(~(left >= _LEAST_SHARE_LEFT * squares))
            if len(again):
                some = take_rows(X.T, again).T if on_device(X) else X[:, again]
                some = less_pivot(as_float64(some), pivot[again])
                count[again], offset[again], left[again] = _in_two_sweeps(some)
        return cls(n_rows, pivot, count, offset, left)

    def only(self, columns: Ints) -> "ColumnMoments":
        arrays = (self.pivot, self.count, self.offset, self.squares)
        pivot, count, offset, squares = (array[columns] for array in arrays)
        stored = None if self.stored is None else self.stored[columns]
        return ColumnMoments(self.n_rows, pivot, count, offset, squares, stored)

    def __add__(self, other: "ColumnMoments") -> "ColumnMoments":
        count = self.count + other.count
        with np.errstate(invalid="ignore", over="ignore"):
            step = other.offset - self.offset
            share = other.count / np.maximum(count, 1)
            squares = self.squares + other.squares + step**2 * self.count * share
            offset = self.offset + step * share
        stored = None if self.stored is None or other.stored is None else self.stored + other.stored
        return ColumnMoments(self.n_rows + other.n_rows, self.pivot, count, offset, squares, stored)

    def minus(self, removed: Floats) -> "ColumnMoments":
        """The moments without each of (sets, size, columns) rows; `squares` is NaN if unsure."""
        size = removed.shape[1]
        add_up = (
            itemgetter(np.s_[:, 0]) if size == 1 else partial(np.einsum, "sic->sc", dtype=float)
        )
        rest = self.less(size, *self._shares(removed, size, add_up))
        if self.stored is not None:
            emptied = np.count_nonzero(removed, axis=1) == self.stored
            rest.offset[emptied] = rest.squares[emptied] = 0
        return rest

    def less(self, size: int, count: Array, total: Floats, own: Floats) -> "ColumnMoments":
        """Without `size` rows, given the count, sum and sum of squares of their deviations."""
        count = self.count - count
        step = total / np.maximum(count, 1)
        squares = self.squares - own - total * step
        squares[squares < _LEAST_SHARE_LEFT * self.squares] = np.nan
        return ColumnMoments(self.n_rows - size, self.pivot, count, self.offset - step, squares)

    def deviation_sums(self, X: Floats, starts: Sequence[int]) -> Floats:
        """The (runs, 3, columns) sums that `less` takes, for the runs of dense rows at `starts`."""
        sizes = np.diff([*starts, len(X)])[:, None]
        shares = self._shares(X, sizes, partial(np.add.reduceat, indices=starts, dtype=float))
        return np.stack(np.broadcast_arrays(*shares), axis=1)

    def _shares(
        self, X: Floats, sizes: Array, add_up: Callable[[Array], Floats]
    ) -> tuple[Array, Floats, Floats]:
        """The deviations' count, sum and sum of squares, over the rows that `add_up` joins."""
        deviations = X - self.pivot
        deviations -= self.offset
        if (self.count < self.n_rows).any():
            gaps = np.isnan(deviations)
            deviations[gaps] = 0
            sizes = sizes - add_up(gaps)
        total = add_up(deviations).copy()
        deviations *= deviations
        return sizes, total, add_up(deviations)


def _sums(values: Array) -> tuple[Floats, Floats]:
    """Each column's sum, and its sum of squares."""
    xp = namespace(values)
    if xp is np and not by_column(values):
        squares = np.einsum("ij,ij->j", values, values)
    else:
        squares = dots(values.T, values.T)
    return sum_over_rows(beside(np.ones((values.shape[0], 1)), values), values)[0], to_host(squares)


def _in_two_sweeps(values: Array) -> tuple[Floats, Floats, Floats]:
    """The count, the mean and the squares about it, for columns that may have gaps."""
    xp = namespace(values)
    gaps = xp.isnan(values)
    count = values.shape[0] - to_host(xp.count_nonzero(gaps, axis=0))
    mean = _sums(xp.where(gaps, 0.0, values))[0] / np.maximum(count, 1)
    total, squares = _sums(xp.where(gaps, 0.0, values - beside(mean, values)))
    step = total / np.maximum(count, 1)
    return count, mean + step, np.maximum(squares - total * step, 0)
