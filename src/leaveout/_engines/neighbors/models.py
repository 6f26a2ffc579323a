"""The neighbour model without each of several sets of rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np
from scipy.sparse import issparse

from leaveout._data.arrays import to_host
from leaveout._data.blocks import batch_size, slices
from leaveout._data.row_sets import RowSets
from leaveout._engines.neighbors.ranking import TIE, Neighbours
from leaveout._engines.neighbors.removal import Refits, Removal
from leaveout._engines.neighbors.space import Space
from leaveout._engines.neighbors.votes import Ballot
from leaveout._threads import spread
from leaveout._types import Array, Floats, Ints, Mask

_MOST_NEIGHBOURS = 2**22

# From (which, owners, removal, k), as the methods of a `Finder` take them.
Ask = Callable[[Ints, Ints, Removal, int], Neighbours]


class Finder(Protocol):
    """Exact neighbours, each query without the rows of its set in `owners`."""

    def of_rows(self, rows: Ints, owners: Ints, removal: Removal, k: int) -> Neighbours:
        """For rows of the data, each of which its set holds."""

    def of_new(self, X: Array, which: Ints, owners: Ints, removal: Removal, k: int) -> Neighbours:
        """For the host rows `X[which]`."""


@dataclass(frozen=True, eq=False)
class NeighborsModels:
    """Pickles whole if the data are in memory. `refits` is None where no step learns anything."""

    finder: Finder
    space: Space
    ballot: Ballot
    k: int
    removal: Removal
    refits: Refits | None
    threads: int

    def held_out(self) -> Floats:
        removal, sets = self.removal, self.removal.sets
        rows = np.flatnonzero(np.bincount(sets.rows))
        if len(sets.rows) < 2 * len(rows) or not self._often_unchanged(removal):
            return self._exact(self.finder.of_rows, sets.rows, sets.owners, removal)
        alone = Removal(RowSets.singles(rows), removal.n_rows)
        usual = self.finder.of_rows(rows, np.arange(len(rows)), alone, self.k + 1)
        places = np.empty(removal.n_rows, np.intp)
        places[rows] = np.arange(len(rows))
        places = places.take(sets.rows)
        return self._from_usual(self.finder.of_rows, usual, places, sets.rows, sets.owners, removal)

    def predict(self, X: Array) -> Floats:
        X = X if issparse(X) else to_host(X)
        removal, n_sets, n_points = self.removal, len(self.removal.sets), X.shape[0]
        gaps = np.zeros(X.shape[1], bool)
        gaps[X.indices[np.isnan(X.data)] if issparse(X) else np.isnan(X).any(axis=0)] = True
        if self.refits is not None and gaps.any():
            removal = replace(removal, fits=partial(self.refits.of, gaps | self.space.base.filled))
        ask = partial(self.finder.of_new, X)
        owners, which = np.divmod(np.arange(n_sets * n_points), max(n_points, 1))
        if n_sets > 1 and n_points and self._often_unchanged(removal):
            nothing = Removal(RowSets.nothing(), removal.n_rows)
            usual = ask(which[:n_points], owners[:n_points], nothing, self.k + 1)
            outputs = self._from_usual(ask, usual, which, which, owners, removal)
        else:
            outputs = self._exact(ask, which, owners, removal)
        return outputs.reshape(n_sets, n_points, self.ballot.n_outputs)

    def _exact(self, ask: Ask, which: Ints, owners: Ints, removal: Removal) -> Floats:
        outputs = np.empty((len(which), self.ballot.n_outputs))
        for part in slices(len(which), max(removal.n_rows, _MOST_NEIGHBOURS // self.k)):
            nearest = ask(which[part], owners[part], removal, self.k)
            outputs[part] = self.ballot.outputs(nearest.rows, nearest.distances, [self.k])[0]
        return outputs

    def _often_unchanged(self, removal: Removal) -> bool:
        """Whether most sets leave most outputs as they are under the steps of the full fit."""
        if removal.most * self.k > removal.n_rows:
            return False
        return removal.fits is None or (not self.ballot.power and self.space.metric != "cosine")

    def _from_usual(
        self, ask: Ask, usual: Neighbours, places: Ints, which: Ints, owners: Ints, removal: Removal
    ) -> Floats:
        """Query i has the `usual[places[i]]` neighbours unless its set removes or reorders them."""
        k = self.k
        outputs = self.ballot.outputs(usual.rows, usual.distances, [k])[0].take(places, axis=0)
        rows, edge = np.ascontiguousarray(usual.rows[:, :k]), usual.distances[:, k - 1 :].T.copy()
        margins = None if removal.fits is None else self._margins(removal)

        def changed(part: slice) -> Mask:
            sets, some = owners[part], places[part]
            changes = removal.holds(sets[:, None], rows.take(some, axis=0)).any(axis=1)
            if margins is not None:
                (stretch, shift), (last, following) = margins.take(sets, 1), edge.take(some, 1)
                changes |= ~(stretch * (last + shift) < following - shift)
            return changes

        parts = slices(len(which), batch_size(k))
        redo = np.flatnonzero(np.concatenate(list(spread(changed, parts, self.threads))))
        outputs[redo] = self._exact(ask, which[redo], owners[redo], removal)
        return outputs

    def _margins(self, removal: Removal) -> Floats:
        """For each set, how far its steps can stretch one distance against another, and shift it."""

        def some(part: slice) -> Floats:
            assert removal.fits is not None
            fits = removal.fits(np.arange(part.start, part.stop))
            limits = self.space.distortion(fits)
            loses = ((fits.weight == 0) & (self.space.base.weight > 0)).any(axis=1)
            with np.errstate(invalid="ignore"):
                stretch = np.where(loses, np.nan, limits.high / limits.low * (1 + 4 * TIE))
            return np.stack([stretch, limits.shift])

        parts = slices(len(removal.sets), batch_size(self.space.base.weight.size))
        return np.hstack(list(spread(some, parts, self.threads)))
