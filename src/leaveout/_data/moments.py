"""Counts, means and sums of squares of columns with gaps, which can be merged and subtracted."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import issparse

from leaveout._data.arrays import as_float64, beside, namespace, sum_over_rows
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
    def of(cls, X: Array, pivot: Floats) -> "ColumnMoments":
        n_rows = X.shape[0]
        count = np.full(len(pivot), float(n_rows))
        if issparse(X) and not pivot.any() and np.isfinite(X.data).all():
            mean = np.bincount(X.indices, X.data, len(pivot)) / max(n_rows, 1)
            indices, values = X.indices[X.data != 0], X.data[X.data != 0]
            stored = np.bincount(indices, minlength=len(pivot))
            squares = np.bincount(indices, (values - mean[indices]) ** 2, len(pivot))
            return cls(n_rows, pivot, count, mean, squares + (n_rows - stored) * mean**2, stored)
        X = as_float64(X)
        xp = namespace(X)
        ones = beside(np.ones((n_rows, 1)), X)
        with np.errstate(invalid="ignore", over="ignore"):
            values = X - beside(pivot, X)
            total = sum_over_rows(ones, values)[0]
            if np.isnan(total).any():
                gaps = xp.isnan(values)
                values = xp.where(gaps, xp.zeros_like(values), values)
                count -= sum_over_rows(ones, xp.astype(gaps, xp.float64))[0]
                total = sum_over_rows(ones, values)[0]
            offset = total / np.maximum(count, 1)
            values *= values
            # The pivot lies within a few standard deviations of the mean: little cancels.
            squares = np.maximum(sum_over_rows(ones, values)[0] - total * offset, 0)
        return cls(n_rows, pivot, count, offset, squares)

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
        deviations = removed - self.pivot
        deviations -= self.offset
        count = self.count - size
        if (self.count < self.n_rows).any():
            gaps = np.isnan(deviations)
            deviations[gaps] = 0
            count = count + gaps.sum(axis=1)
        total = deviations[:, 0] if size == 1 else deviations.sum(axis=1)
        step = total / np.maximum(count, 1)
        own = total**2 if size == 1 else np.einsum("sip,sip->sp", deviations, deviations)
        squares = self.squares - own - total * step
        squares[squares < _LEAST_SHARE_LEFT * self.squares] = np.nan
        offset = self.offset - step
        if self.stored is not None:
            emptied = np.count_nonzero(removed, axis=1) == self.stored
            offset[emptied] = squares[emptied] = 0
        return ColumnMoments(self.n_rows - size, self.pivot, count, offset, squares)
