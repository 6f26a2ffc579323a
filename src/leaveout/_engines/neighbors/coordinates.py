"""Rows as float64 coordinates: the well-filled columns dense, the others sparse."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from leaveout._types import Array, Floats, Ints, Mask

# Dense arithmetic wins on columns fuller than this, and on a few columns however empty.
_DENSE_SHARE = 0.1
_FEW_COLUMNS = 128
_FEW_ENTRIES = 2**18


@dataclass(frozen=True, eq=False)
class Coordinates:
    """`dense` is C-ordered. `sparse` is CSR with sorted indices, or None."""

    dense: Floats
    sparse: Any = None

    def __len__(self) -> int:
        return len(self.dense)

    def __getitem__(self, rows: slice | Ints) -> "Coordinates":
        dense = self.dense[rows] if isinstance(rows, slice) else self.dense.take(rows, axis=0)
        return Coordinates(dense, None if self.sparse is None else self.sparse[rows])

    def powers(self, power: int) -> Floats:
        """Each row's sum of absolute values (1) or of squares (2)."""
        dense = self.dense
        sums = np.einsum("ij,ij->i", dense, dense) if power == 2 else np.abs(dense).sum(axis=1)
        if self.sparse is not None:
            sums += np.bincount(self.entry_rows(), np.abs(self.sparse.data) ** power, len(self))
        return sums

    def entry_rows(self) -> Ints:
        """The row of each stored entry of the sparse part."""
        return np.repeat(np.arange(len(self)), np.diff(self.sparse.indptr))

    def with_entries(self, dense: Floats, entries: Floats) -> "Coordinates":
        """Other values in the same places."""
        old = self.sparse
        return Coordinates(dense, csr_array((entries, old.indices, old.indptr), shape=old.shape))

    def times(self, factors: Floats) -> "Coordinates":
        """Each row multiplied by its factor."""
        dense = self.dense * factors[:, None]
        if self.sparse is None:
            return Coordinates(dense)
        return self.with_entries(dense, self.sparse.data * factors[self.entry_rows()])


@dataclass(frozen=True, eq=False)
class Layout:
    """Which columns are held dense, and which sparse (None: all are dense)."""

    dense: Ints | slice
    sparse: Ints | None

    @classmethod
    def of(cls, X: Array, must_be_dense: Mask) -> "Layout":
        if issparse(X) and X.shape[0] * X.shape[1] > _FEW_ENTRIES:
            stored = np.bincount(X.indices, minlength=X.shape[1])
            dense = must_be_dense | (stored > _DENSE_SHARE * X.shape[0])
            if (~dense).sum() > _FEW_COLUMNS:
                return cls(np.flatnonzero(dense), np.flatnonzero(~dense))
        return cls(slice(None), None)

    def split(self, X: Array) -> Coordinates:
        """A copy of host rows, dense or sparse."""
        if self.sparse is None:
            return Coordinates(np.array(X.toarray() if issparse(X) else X, float, order="C"))
        X = csr_array(X, dtype=float)
        sparse = X[:, self.sparse]
        sparse.sum_duplicates()
        return Coordinates(X[:, self.dense].toarray(order="C"), sparse)
