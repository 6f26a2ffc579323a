"""Quantiles and extremes of columns without a set of rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import issparse

from leaveout._types import Array, Floats, Ints


@dataclass(frozen=True, eq=False)
class ColumnOrder:
    """For some columns, the sorted values that are neither NaN nor zero, and the count of zeros.

    Counting the zeros keeps a sparse matrix sparse.
    """

    n_rows: int
    values: dict[int, Floats]
    zeros: dict[int, int]

    @classmethod
    def of(cls, X: Array, columns: Ints) -> "ColumnOrder":
        X = X.tocsc() if issparse(X) else X
        values, zeros = {}, {}
        for j in map(int, columns):
            stored = X.data[X.indptr[j] : X.indptr[j + 1]] if issparse(X) else X[:, j]
            nonzero = stored[stored != 0].astype(float)
            values[j] = np.sort(nonzero[~np.isnan(nonzero)])
            zeros[j] = X.shape[0] - len(nonzero)
        return cls(X.shape[0], values, zeros)

    def only(self, columns: Ints) -> "ColumnOrder":
        kept = [(new, old) for new, old in enumerate(columns.tolist()) if old in self.values]
        values = {new: self.values[old] for new, old in kept}
        return ColumnOrder(self.n_rows, values, {new: self.zeros[old] for new, old in kept})

    def quantiles(
        self, removed: Floats, fraction: float, columns: Ints, fill: Floats | None = None
    ) -> Floats:
        """(sets, columns) quantiles without each set of (sets, size, all columns) rows.

        Gaps are passed over, or count as each set's `fill`, which is (sets, all columns).
        """
        found = np.empty((len(removed), len(columns)))
        for slot, j in enumerate(columns.tolist()):
            gone, known = removed[:, :, j], self._left(removed[:, :, j], j)
            filled = 0 if fill is None else self.n_rows - gone.shape[1] - known
            rank = fraction * (known + filled - 1)
            ranks = np.stack([np.floor(rank), np.ceil(rank)]).astype(np.intp)
            ends = self._at(gone, j, ranks)
            if fill is not None and np.any(filled):
                below = np.where(ranks < filled, -np.inf, self._at(gone, j, ranks - filled))
                ends = np.clip(fill[:, j], below, np.where(ranks < known, ends, np.inf))
            found[:, slot] = ends[0] + (rank % 1) * (ends[1] - ends[0])
        return found

    def extremes(self, removed: Floats, columns: Ints) -> Floats:
        """The (2, sets, columns) least and greatest values without each set."""
        limits, copies = self._limits[:, :, columns]
        found = np.repeat(limits[:, None], len(removed), axis=1)
        # Only a set that removes every copy of an extreme value changes it.
        hits = (removed[:, :, columns] == limits[:, None, None]).sum(axis=2)
        changed = (hits >= copies[:, None]).any(axis=0)
        for slot in np.flatnonzero(changed.any(axis=0)):
            j, sets = int(columns[slot]), np.flatnonzero(changed[:, slot])
            gone = removed[sets, :, j]
            left = self._left(gone, j)
            found[:, sets, slot] = self._at(gone, j, np.stack([np.zeros_like(left), left - 1]))
        return found

    @cached_property
    def _limits(self) -> Floats:
        """Each column's least and greatest value, and how often those occur."""
        table = np.zeros((2, 2, max(self.values, default=0) + 1))
        for j, values in self.values.items():
            ends = [*values[:1], *values[-1:], *[0.0] * bool(self.zeros[j])] or [0.0]
            for side, end in enumerate((min(ends), max(ends))):
                table[:, side, j] = end, (values == end).sum() if end else self.zeros[j]
        return table

    def _left(self, removed: Floats, j: int) -> Ints:
        return len(self.values[j]) + self.zeros[j] - (~np.isnan(removed)).sum(axis=1)

    def _at(self, removed: Floats, j: int, ranks: Ints) -> Floats:
        values, zeros = self.values[j], self.zeros[j]
        gone = np.sort(removed, axis=1)
        smaller = np.searchsorted(values, gone) + zeros * ~(gone <= 0)
        # How many remaining values precede each removed one; ties are removed from the left.
        preceding = np.maximum.accumulate(smaller - np.arange(gone.shape[1]), axis=1)
        ranks = ranks + ((preceding <= ranks[..., None]) & ~np.isnan(gone)).sum(axis=-1)
        negatives = np.searchsorted(values, 0)
        is_zero = (negatives <= ranks) & (ranks < negatives + zeros)
        if not len(values):
            return np.zeros(ranks.shape)
        stored = values.take(np.where(ranks < negatives, ranks, ranks - zeros), mode="clip")
        return np.where(is_zero, 0.0, stored)
