"""Rows as float64 coordinates: the well-filled columns dense, the others sparse."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from leaveout._types import Array, Floats, Ints


@dataclass(frozen=True, eq=False)
class Coordinates:
    """`dense` is C-ordered. `sparse` is CSR with sorted indices, or None."""

    dense: Floats
    sparse: Array = None

    def __len__(self) -> int:
        return len(self.dense)

    def __getitem__(self, rows: slice | Ints) -> "Coordinates":
        """It may be a view: consecutive rows are not copied."""
        if not isinstance(rows, slice) and len(rows) and (rows[1:] - rows[:-1] == 1).all():
            rows = slice(rows[0], rows[-1] + 1)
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
