"""Neighbours among rows that stay in their blocks, on disk or on a cluster's workers.

Each block of references is indexed and searched like data in memory, and the lists are merged.
"""

from dataclasses import asdict, dataclass, replace
from functools import partial

import numpy as np

from leaveout._data.arrays import to_host
from leaveout._data.blocks import Block, slices
from leaveout._data.hashing import row_hashes
from leaveout._data.memory import at_once
from leaveout._data.row_sets import RowSets
from leaveout._engines.neighbors.fits import Fits
from leaveout._engines.neighbors.geometry import Geometry
from leaveout._engines.neighbors.index import Index
from leaveout._engines.neighbors.queries import Queries, Removal
from leaveout._engines.neighbors.ranking import Members, Neighbours, Ranking
from leaveout._steps.columns import Steps
from leaveout._steps.design import Design
from leaveout._types import Ints


@dataclass(frozen=True, eq=False)
class Scattered:
    """Stands in for an `Index` of a design that is not resident. Each row is its own point."""

    design: Design
    members: Members
    geometry: Geometry

    def nearest(self, queries: Queries, k: int) -> Neighbours:
        design, removal, tags = self.design, queries.removal, self.members.tags
        among = partial(_among, tags, self.geometry, k)
        merge = Ranking(Members(tags.view), k, self.geometry.floor).merge
        if queries.source is not None:
            return design.blocks.reduce(partial(among, _packed(queries)), merge, 1)
        nearest, todo = Neighbours.blank(len(queries), k), np.arange(len(queries))
        steps = design.steps if removal.fits is not None and removal.most == 1 else None
        sendable = removal.fits is None or steps or len(removal.sets) <= at_once(design.n_columns)
        is_partition = len(queries) == design.n_rows and removal.set_of is not None
        if is_partition and sendable and hasattr(design.blocks, "cross"):
            sent = replace(removal, fits=None) if steps else _packed(queries).removal
            between = partial(_between, among, sent, steps)
            arrays = design.blocks.cross(between, merge, lambda _, found: asdict(found))
            nearest = Neighbours(*(np.asarray(arrays[name]) for name in ("rows", "distances")))
            nearest = nearest[queries.which]
            todo = np.flatnonzero(nearest.rows[:, 0] < 0)
        for some in (todo[part] for part in slices(len(todo), at_once(max(design.n_columns, k)))):
            distinct, which = np.unique(queries.which[some], return_inverse=True)
            X = design.blocks.take(distinct).X
            nearest[some] = self.nearest(replace(queries[some], source=X, which=which), k)
        return nearest


def _packed(queries: Queries) -> Queries:
    """The queries with no more than their own sets, and with those sets' steps worked out."""
    removal, (sets, owners) = queries.removal, np.unique(queries.owners, return_inverse=True)
    fits = removal.fits and removal.fits(sets).__getitem__
    removal = Removal(removal.sets.select(sets), removal.n_rows, fits)
    return replace(queries, owners=owners, removal=removal)


def _among(tags: Ints, geometry: Geometry, k: int, queries: Queries, block: Block) -> Neighbours:
    first, sets = int(block.positions[0]), queries.removal.sets
    inside = (first <= sets.rows) & (sets.rows < first + len(block))
    sets = RowSets(sets.rows - first, sets.bounds).where(inside)
    queries = replace(queries, removal=Removal(sets, len(block), queries.removal.fits))
    members = Members(lambda: tags[block.rows].argsort().argsort(), row_hashes(block.X))
    nearest = Index(*geometry.holding(members.distinct(block.X)), members).nearest(queries, k)
    return Neighbours(np.where(nearest.rows < 0, -1, nearest.rows + first), nearest.distances)


def _between(
    among: partial[Neighbours], removal: Removal, steps: Steps | None, own: Block, references: Block
) -> Neighbours:
    """For the rows of `own`. If given, the `steps` are refitted here without each single row."""
    assert removal.set_of is not None
    queries = _packed(Queries(own.X, np.arange(len(own)), removal.set_of[own.rows], removal))
    if steps is None:
        return among(queries, references)
    affine = steps.without(to_host(own.X).astype(float)[np.argsort(queries.owners), None])
    fits = Fits.of(replace(affine, scale=np.nan_to_num(affine.scale, nan=1.0)), steps, steps.gaps)
    removal = replace(queries.removal, fits=fits.__getitem__)
    nearest = among(replace(queries, removal=removal), references)
    # A row that holds nearly all of a column's spread needs a pass of its own, so it gets none.
    unsure = np.isnan(affine.scale[queries.owners]).any(axis=1)
    nearest.rows[unsure], nearest.distances[unsure] = -1, np.inf
    return nearest
