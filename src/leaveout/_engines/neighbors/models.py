"""The neighbour model without each of several sets of rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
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
from leaveout._types import Array, Floats, Ints

_MOST_NEIGHBOURS = 2**22
_MOST_OUTPUTS = 2**25


class Finder(Protocol):
    """Exact neighbours, each query without the rows of its set in `owners`."""

    def of_rows(self, rows: Ints, owners: Ints, removal: Removal, k: int) -> Neighbours:
        """For rows of the data, each of which its set holds."""

    def of_new(self, X: Array, which: Ints, owners: Ints, removal: Removal, k: int) -> Neighbours:
        """For the host rows `X[which]`."""


@dataclass(frozen=True, eq=False)
class _Request:
    """Queries, and the method of a `Finder` that answers them."""

    ask: Callable[[Ints, Ints, Removal, int], Neighbours]
    which: Ints
    owners: Ints
    removal: Removal


@dataclass(frozen=True, eq=False)
class NeighborsModels:
    """The models for one k. They pickle whole if the data are in memory."""

    grid: "GridModels"
    k: int

    def held_out(self) -> Floats:
        return self.grid.held_out(self.k)

    def predict(self, X: Array) -> Floats:
        return self.grid.predict(X, self.k)


@dataclass(eq=False)
class GridModels:
    """The models without some sets of rows, for each of the rising `ks`.

    `refits` is None where no step learns anything.
    """

    finder: Finder
    space: Space
    ballot: Ballot
    ks: Sequence[int]
    removal: Removal
    refits: Refits | None
    threads: int
    _asked: set[int] = field(default_factory=set)
    _outputs: dict[int, Floats] = field(default_factory=dict)

    def held_out(self, k: int) -> Floats:
        """Asked for a second k, it ranks once for all that remain."""
        if k not in self._outputs:
            ks = [other for other in self.ks if other == k or other not in self._asked]
            size = len(ks) * len(self.removal.sets.rows) * self.ballot.n_outputs
            ks = ks if self._asked and size <= _MOST_OUTPUTS else [k]
            self._outputs = dict(zip(ks, self._held_out(ks), strict=True))
        self._asked.add(k)
        return self._outputs.pop(k)

    def predict(self, X: Array, k: int) -> Floats:
        X = X.tocsr() if issparse(X) else to_host(X)
        removal, n_sets, n_points = self.removal, len(self.removal.sets), X.shape[0]
        gaps = np.zeros(X.shape[1], bool)
        gaps[X.indices[np.isnan(X.data)] if issparse(X) else np.isnan(X).any(axis=0)] = True
        if self.refits is not None and gaps.any():
            removal = replace(removal, fits=partial(self.refits.of, gaps | self.space.base.filled))
        owners, which = np.divmod(np.arange(n_sets * n_points), max(n_points, 1))
        request = _Request(partial(self.finder.of_new, X), which, owners, removal)
        if n_sets > 1 and n_points and self._often_unchanged(removal, k):
            nothing = Removal(RowSets.nothing(), removal.n_rows)
            usual = request.ask(which[:n_points], owners[:n_points], nothing, k + 1)
            outputs = self._from_usual(request, usual, which, [k])
        else:
            outputs = self._ranked(request, [k])
        return outputs.reshape(n_sets, n_points, self.ballot.n_outputs)

    def _held_out(self, ks: Sequence[int]) -> Floats:
        removal, sets = self.removal, self.removal.sets
        request = _Request(self.finder.of_rows, sets.rows, sets.owners, removal)
        asked = np.bincount(sets.rows) > 0
        rows = np.flatnonzero(asked)
        if len(sets.rows) <= 1.5 * len(rows) or not self._often_unchanged(removal, ks[0]):
            return self._ranked(request, ks)
        alone = Removal(RowSets.singles(rows), removal.n_rows)
        usual = request.ask(rows, np.arange(len(rows)), alone, ks[-1] + 1)
        return self._from_usual(request, usual, (np.cumsum(asked) - 1).take(sets.rows), ks)

    def _ranked(self, request: _Request, ks: Sequence[int]) -> Floats:
        """The (ks, queries, outputs) outputs, with every query's candidates ranked afresh."""
        removal, n_queries = request.removal, len(request.which)
        outputs = np.empty((len(ks), n_queries, self.ballot.n_outputs))
        for part in slices(n_queries, max(removal.n_rows, _MOST_NEIGHBOURS // ks[-1])):
            nearest = request.ask(request.which[part], request.owners[part], removal, ks[-1])
            outputs[:, part] = self.ballot.outputs(nearest.rows, nearest.distances, ks)
        return outputs

    def _often_unchanged(self, removal: Removal, k: int) -> bool:
        """Whether most sets leave most outputs as they are under the steps of the full fit."""
        if removal.most * k > removal.n_rows:
            return False
        return removal.fits is None or (not self.ballot.power and self.space.metric != "cosine")

    def _from_usual(
        self, request: _Request, usual: Neighbours, places: Ints, ks: Sequence[int]
    ) -> Floats:
        """Query i has the `usual[places[i]]` neighbours unless its set removes or reorders them."""
        removal, sizes = request.removal, np.array(ks)
        outputs = self.ballot.outputs(usual.rows, usual.distances, ks).take(places, axis=1)
        last, following = usual.distances[:, sizes - 1], usual.distances[:, sizes]
        margins = None if removal.fits is None else self._margins(removal)

        def depths(part: slice) -> Ints:
            """How many of the ks each query must be ranked afresh for."""
            sets, some = request.owners[part, None], places[part]
            removed = removal.holds(sets, usual.rows.take(some, axis=0)[:, :-1]).any(axis=1)
            if margins is None:
                return np.where(removed, len(ks), 0)
            stretch, shift = margins.take(sets, axis=1)
            steady = stretch * (last[some] + shift) < following[some] - shift
            doubted = (~steady * np.arange(1, len(ks) + 1)).max(axis=1)
            return np.where(removed, len(ks), doubted)

        parts = slices(len(places), batch_size(ks[-1]))
        depth = np.concatenate(list(spread(depths, parts, self.threads)))
        # The deepest first: its search then serves the others.
        for count in np.flatnonzero(np.bincount(depth)[1:])[::-1] + 1:
            redo = np.flatnonzero(depth == count)
            again = replace(request, which=request.which[redo], owners=request.owners[redo])
            outputs[:count, redo] = self._ranked(again, ks[:count])
        return outputs

    def _margins(self, removal: Removal) -> Floats:
        """How far each set's steps can stretch one distance against another, and shift it."""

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
