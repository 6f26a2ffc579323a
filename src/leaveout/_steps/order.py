"""Quantiles and extremes of columns without a set of rows."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import issparse

from leaveout._data.blocks import batch_size, slices
from leaveout._data.memory import at_once
from leaveout._types import Array, Floats, Ints


@dataclass(frozen=True, eq=False)
class ColumnOrder:
    """The sorted `values` of some columns, end to end, after one 0 that stands for all their zeros.

    That keeps a sparse matrix sparse. `counts` has four rows: where each column of X
    starts in `values`, and how many of its values are negative, zero, and known.
    """

    n_rows: int
    values: Floats
    counts: Ints

    @classmethod
    def of(cls, X: Array, columns: Ints) -> "ColumnOrder":
        n_rows, parts, counts = X.shape[0], [np.zeros(1)], np.zeros((4, X.shape[1]), np.intp)
        X = X.tocsc() if issparse(X) else X
        depths = np.diff(X.indptr) if issparse(X) else np.full(X.shape[1], n_rows)
        # Columns of like length are sorted together.
        scales = np.frexp(depths[columns])[1]
        batches = (
            alike[part]
            for alike in (columns[scales == scale] for scale in np.unique(scales))
            for part in slices(len(alike), at_once(4 * depths[alike].max()))
        )
        end = 1
        for own in batches:
            table = _stored(X[:, own]) if issparse(X) else X.T[own].astype(float, order="C")
            table.sort()
            known = n_rows - np.isnan(table).sum(axis=1)
            kept = abs(table) > 0
            lengths = kept.sum(axis=1)
            starts = end + lengths.cumsum() - lengths
            counts[:, own] = starts, (table < 0).sum(axis=1), known - lengths, known
            parts.append(table[kept])
            end += lengths.sum()
        return cls(n_rows, np.concatenate(parts), counts)

    def only(self, columns: Ints) -> "ColumnOrder":
        return replace(self, counts=self.counts[:, columns])

    def quantiles(
        self, removed: Floats, fraction: float, columns: Ints, fill: Floats | None = None
    ) -> Floats:
        """(sets, columns) quantiles without each set of (sets, size, all columns) rows.

        Gaps are passed over, or count as each set's `fill`, which is (sets, all columns).
        """
        parts = slices(len(columns), batch_size(4 * removed[:, :, :1].size, least=1))
        return np.hstack([self._quantiles(removed, fraction, columns[p], fill) for p in parts])

    def _quantiles(
        self, removed: Floats, fraction: float, columns: Ints, fill: Floats | None
    ) -> Floats:
        gone = np.sort(removed[:, :, columns].transpose(1, 0, 2), axis=0)
        known = self._left(gone, columns)
        filled = 0 if fill is None else self.n_rows - len(gone) - known
        rank = fraction * (known + filled - 1)
        ranks = np.stack([np.floor(rank), np.ceil(rank)]).astype(np.intp)
        ends = self._without(gone, columns, ranks)
        if fill is not None and np.any(filled):
            below = np.where(ranks < filled, -np.inf, self._without(gone, columns, ranks - filled))
            ends = np.clip(fill[:, columns], below, np.where(ranks < known, ends, np.inf))
        return ends[0] + (rank % 1) * (ends[1] - ends[0])

    def extremes(self, removed: Floats, columns: Ints) -> Floats:
        """The (2, sets, columns) least and greatest values without each set."""
        size, last = removed.shape[1], self.counts[3, columns] - 1
        limits = self._at(columns, np.stack([0 * last, last]))
        found = np.repeat(limits[:, None], len(removed), axis=1)
        # Only a set that may remove every copy of an extreme value changes it.
        rare = (limits != self._at(columns, np.stack([0 * last + size, last - size]))) | (
            last < size
        )
        hit = (removed[:, :, columns] == np.where(rare, limits, np.nan)[:, None, None]).any(axis=2)
        sets, slots = np.nonzero(hit.any(axis=0))
        gone = np.sort(removed[sets, :, columns[slots]].T, axis=0)
        left = self._left(gone, columns[slots])
        found[:, sets, slots] = self._without(gone, columns[slots], np.stack([0 * left, left - 1]))
        return found

    def _left(self, gone: Floats, columns: Ints) -> Ints:
        return self.counts[3, columns] - (~np.isnan(gone)).sum(axis=0)

    def _without(self, gone: Floats, columns: Ints, ranks: Ints) -> Floats:
        """The values of (2, ..., columns) ranks, once the ascending (size, ..., columns) are gone.

        Each value that goes from at or below the one sought moves that up by one place.
        """
        steps = np.arange(len(gone)).reshape(-1, *[1] * ranks.ndim)
        below = gone[:, None] <= self._at(columns, ranks + steps)
        return self._at(columns, ranks + np.logical_and.accumulate(below).sum(axis=0))

    def _at(self, columns: Ints, ranks: Ints) -> Floats:
        """The values of (..., columns) ranks, which are clipped; 0 in a column with none."""
        start, negatives, zeros, known = self.counts[:, columns]
        ranks = np.minimum(ranks, known - 1).clip(0)
        places = start + np.where(ranks < negatives, ranks, ranks - zeros)
        is_zero = (negatives <= ranks) & (ranks < negatives + zeros) | (known == 0)
        return self.values[np.where(is_zero, 0, places)]


def _stored(X: Array) -> Floats:
    """The stored values of each column of a CSC matrix, padded with zeros."""
    depths = np.diff(X.indptr)
    table = np.zeros((len(depths), depths.max()))
    table[np.arange(depths.max()) < depths[:, None]] = X.data
    return table
