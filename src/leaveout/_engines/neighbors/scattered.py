"""Neighbours among rows that stay in their blocks, on disk or on a cluster's workers.

Each block of references is indexed and searched like data in memory, and the lists are merged.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from leaveout._data.arrays import to_host
from leaveout._data.blocks import Block, slices
from leaveout._data.hashing import row_hashes
from leaveout._data.row_sets import RowSets
from leaveout._engines.neighbors.index import Index
from leaveout._engines.neighbors.ranking import Members, Neighbours, Ranking
from leaveout._engines.neighbors.removal import Removal
from leaveout._engines.neighbors.space import Fits, Space
from leaveout._steps.columns import Steps
from leaveout._steps.design import Design
from leaveout._types import Array, Ints

_MOST_SENT = 2**22


@dataclass(frozen=True, eq=False)
class Scattered:
    """A `Finder` for a design that is not resident. `members` has one point for each row."""

    design: Design
    members: Members
    space: Space

    def of_rows(self, rows: Ints, owners: Ints, removal: Removal, k: int) -> Neighbours:
        design = self.design
        nearest, todo = Neighbours.blank(len(rows), k), np.arange(len(rows))
        sendable = removal.fits is None or removal.most == 1
        sendable = sendable or len(removal.sets) * design.n_columns <= _MOST_SENT
        is_partition = len(rows) == design.n_rows and removal.set_of is not None
        if is_partition and sendable and hasattr(design.blocks, "cross"):
            nearest = self._crossed(design.blocks.cross, removal, k)[rows]
            todo = np.flatnonzero(np.isnan(nearest.distances[:, 0]))
        for part in slices(len(todo), max(1, _MOST_SENT // max(design.n_columns, k))):
            distinct, which = np.unique(rows[todo[part]], return_inverse=True)
            X = design.blocks.take(distinct).X
            nearest[todo[part]] = self.of_new(X, which, owners[todo[part]], removal, k)
        return nearest

    def of_new(self, X: Array, which: Ints, owners: Ints, removal: Removal, k: int) -> Neighbours:
        distinct, owners = np.unique(owners, return_inverse=True)
        fits = None if removal.fits is None else removal.fits(distinct)
        search = _Search(self.members.tags, self.space, k)
        work = partial(search.among, X, which, owners, removal.sets.select(distinct), fits)
        return self.design.blocks.reduce(work, self._merge(k), 1)

    def _crossed(self, cross: Any, removal: Removal, k: int) -> Neighbours:
        steps: Steps | Fits | None = None
        if removal.fits is not None:
            every_set = np.arange(len(removal.sets))
            steps = self.design.steps if removal.most == 1 else removal.fits(every_set)
        search = _Search(self.members.tags, self.space, k)
        work = partial(search.between, replace(removal, fits=None), steps)
        arrays = cross(work, self._merge(k), partial(_as_arrays, steps))
        return Neighbours(np.asarray(arrays["rows"]), np.asarray(arrays["distances"]))

    def _merge(self, k: int) -> Any:
        return Ranking(Members(self.members.tags.view), k, self.space.floor).merge


@dataclass(frozen=True, eq=False)
class _Search:
    """What goes to the blocks."""

    tags: Ints
    space: Space
    k: int

    def between(
        self, removal: Removal, steps: Steps | Fits | None, queries: Block, references: Block
    ) -> Neighbours:
        """`steps` holds every fold's fit, or else refits itself without each single query."""
        assert removal.set_of is not None
        folds, owners = np.unique(removal.set_of[queries.rows], return_inverse=True)
        if isinstance(steps, Steps):
            affine = steps.without(to_host(queries.X).astype(float)[np.argsort(owners), None])
            scale = np.nan_to_num(affine.scale, nan=1.0)
            fits: Fits | None = Fits.of(replace(affine, scale=scale), steps)
        else:
            fits = None if steps is None else steps[folds]
        which = np.arange(len(queries))
        return self.among(queries.X, which, owners, removal.sets.select(folds), fits, references)

    def among(
        self, X: Array, which: Ints, owners: Ints, sets: RowSets, fits: Fits | None, block: Block
    ) -> Neighbours:
        first = int(block.positions[0])
        inside = (first <= sets.rows) & (sets.rows < first + len(block))
        sets = RowSets(sets.rows[inside] - first, np.r_[0, np.cumsum(inside)][sets.bounds])
        removal = Removal(sets, len(block), None if fits is None else fits.__getitem__)
        members = Members(lambda: self.tags[block.rows].argsort().argsort(), row_hashes(block.X))
        nearest = Index(block.X, members, self.space).of_new(X, which, owners, removal, self.k)
        return Neighbours(np.where(nearest.rows < 0, -1, nearest.rows + first), nearest.distances)


def _as_arrays(steps: Steps | Fits | None, queries: Block, nearest: Neighbours) -> dict[str, Array]:
    """A row that holds nearly all of a column's spread needs a pass of its own: NaN marks it."""
    distances = nearest.distances.copy()
    if isinstance(steps, Steps):
        scale = steps.without(to_host(queries.X).astype(float)[:, None]).scale
        distances[np.isnan(scale).any(axis=1)] = np.nan
    return {"rows": nearest.rows, "distances": distances}
