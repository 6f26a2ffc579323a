"""Sets of left-out rows as a search sees them: who is absent, and how the steps are refitted."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from leaveout._data.blocks import batch_size, slices
from leaveout._data.row_sets import RowSets
from leaveout._engines.neighbors.space import Fits
from leaveout._steps.design import Design
from leaveout._types import Ints, Mask

_FEW_ROWS = 2
_MOST_KEPT = 2**21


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

    @cached_property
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

    def only(self, index: int) -> "Removal":
        """One of the sets, for a search under its own steps."""
        return Removal(self.sets.select(np.array([index])), self.n_rows)

    @cached_property
    def _ends(self) -> Ints:
        sets = self.sets
        ends = sets.rows.take(np.stack([sets.bounds[:-1], sets.bounds[1:] - 1]), mode="clip")
        return np.where(sets.sizes > 0, ends, -1)

    @cached_property
    def _codes(self) -> Ints:
        return np.sort(self.sets.owners * self.n_rows + self.sets.rows)


class Refits:
    """The steps fitted without each of `sets`; kept for all of them if that takes little room."""

    def __init__(self, design: Design, sets: RowSets) -> None:
        self._design, self._sets = design, sets
        self._small = len(sets) == 1 or len(sets) * design.n_columns <= _MOST_KEPT

    def __getstate__(self) -> dict[str, Any]:
        return {"_small": True, "_all": self._all} if self._small else self.__dict__

    def of(self, filled: Mask, which: Ints) -> Fits:
        """One fit for each of the sets `which`, among which there may be repeats."""
        if self._small:
            return replace(self._all[which], filled=filled)
        distinct, places = np.unique(which, return_inverse=True)
        return replace(self._fit(self._sets.select(distinct))[places], filled=filled)

    @cached_property
    def _all(self) -> Fits:
        return self._fit(self._sets)

    def _fit(self, sets: RowSets) -> Fits:
        design = self._design
        fill, center, weight = np.empty((3, len(sets), design.n_columns))
        for same_size, slots in sets.by_size():
            for part in slices(len(slots), batch_size(slots.shape[1] * design.n_columns, least=1)):
                fits = Fits.of(design.affine(sets.rows[slots[part]]), design.steps)
                places = same_size[part]
                fill[places], center[places], weight[places] = fits.fill, fits.center, fits.weight
        return Fits(fill, center, weight, fits.filled)
