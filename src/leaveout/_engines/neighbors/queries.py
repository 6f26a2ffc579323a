"""What a search is asked: where each query stands, who is absent, and under which steps."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from leaveout._data.row_sets import RowSets
from leaveout._engines.neighbors.fits import Fits
from leaveout._types import Array, Ints, Mask

_FEW_ROWS = 2


@dataclass(frozen=True, eq=False)
class Removal:
    """`fits` gives the steps of some sets, or is None where all share those of the full fit."""

    sets: RowSets
    n_rows: int
    fits: Callable[[Ints], Fits] | None = None

    @cached_property
    def most(self) -> int:
        """The size of the largest set."""
        return int(self.sets.sizes.max(initial=0))

    @cached_property
    def set_of(self) -> Ints | None:
        """The set of each row (-1: none), or None if the sets overlap."""
        if len(self.sets.rows) > self.n_rows:
            return None
        owners = np.full(self.n_rows, -1)
        owners[self.sets.rows] = self.sets.owners
        return owners if (owners >= 0).sum() == len(self.sets.rows) else None

    @property
    def grouped(self) -> bool:
        """Whether the sets are folds, which a search had better skip than return."""
        return self.most > _FEW_ROWS and self.set_of is not None

    def holds(self, sets: Ints, rows: Ints) -> Mask:
        """Whether each of `sets` holds the matching one of `rows`; the two broadcast."""
        if self.set_of is not None:
            return self.set_of.take(rows) == sets
        if self.most <= _FEW_ROWS:
            return (self._ends[0].take(sets) == rows) | (self._ends[1].take(sets) == rows)
        codes = sets * self.n_rows + rows
        return self._codes.take(np.searchsorted(self._codes, codes), mode="clip") == codes

    @cached_property
    def _ends(self) -> Ints:
        sets = self.sets
        ends = sets.rows.take(np.stack([sets.bounds[:-1], sets.bounds[1:] - 1]), mode="clip")
        return np.where(sets.sizes > 0, ends, -1)

    @cached_property
    def _codes(self) -> Ints:
        return np.sort(self.sets.owners * self.n_rows + self.sets.rows)


@dataclass(frozen=True, eq=False)
class Queries:
    """Query i stands at `source[which[i]]`, and must do without the set `owners[i]`.

    With no source, `which` counts the rows of the data, each of which its set holds.
    """

    source: Array
    which: Ints
    owners: Ints
    removal: Removal

    def __len__(self) -> int:
        return len(self.which)

    def __getitem__(self, some: slice | Ints) -> "Queries":
        return replace(self, which=self.which[some], owners=self.owners[some])

    def lacks(self, queries: Ints, rows: Ints) -> Mask:
        """Whether each of these `queries` must do without the matching one of `rows`."""
        return self.removal.holds(self.owners.take(queries), rows)

    def without(self, sets: RowSets) -> "Queries":
        """The same places without one set, under the steps of the full fit."""
        return replace(self, owners=0 * self.which, removal=Removal(sets, self.removal.n_rows))
