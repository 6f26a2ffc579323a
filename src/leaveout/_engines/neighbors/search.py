"""Chooses how candidates are searched for: by a tree, a self-join or plain tiles."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from leaveout._data.arrays import on_device
from leaveout._engines.neighbors.coordinates import Coordinates
from leaveout._engines.neighbors.tiles import Candidates, Skipped, Tiles
from leaveout._types import Array, Ints

if TYPE_CHECKING:
    from leaveout._engines.neighbors.compiled.join import Join
    from leaveout._engines.neighbors.compiled.tree import Tree

# Degrees of care: products of 16-bit integers, of float32 or of float64; float64 differences.
INTEGERS, SINGLE, DOUBLE, DIFFERENCES = range(4)
# Below this many nanoseconds for all pairs, NumPy does the work and numba is never imported.
_SMALL = 4e6
_LEAST_SAMPLE = 512


class Search:
    """Searches among embedded `points`, on the device of the array `like`."""

    def __init__(self, points: Coordinates, power: int, like: Array, threads: int) -> None:
        self.points, self.power, self.like, self.threads = points, power, like, threads
        self._per_pair = 1 + points.dense.shape[1] * (1.0 if power == 1 else 0.02)
        self.large = len(points) ** 2 * self._per_pair > _SMALL
        self._compiled = self.large and points.sparse is None and not on_device(like)
        self._tiles: dict[type, Tiles] = {}
        self._joins: dict[bool, Join] = {}

    @cached_property
    def by_tree(self) -> bool:
        """Whether a tree is quicker than visiting every pair."""
        if not self._compiled:
            return False
        from leaveout._engines.neighbors.compiled.tree import Tree

        n_points, n_columns = self.points.dense.shape
        if n_columns > np.log2(n_points):
            # A tree then helps only if the points fill few dimensions, which a sample shows.
            if n_points < 4 * _LEAST_SAMPLE:
                return False
            step = min(8 + n_columns // 32, n_points // _LEAST_SAMPLE)
            probe = Tree(self.points.dense[::step].copy(), self.power, 1)
            if probe.leaves_visited() > 0.6 * probe.n_leaves:
                return False
        # Nanoseconds for each query.
        per_column = 0.04 if self.power == 1 else 0.012 if self._has_integers else 0.024
        join = n_points / 2 * (0.15 + n_columns * per_column)
        return self._tree.leaves_visited() * (10 + 3 * n_columns) < join + 500

    @property
    def cares(self) -> range:
        """The degrees of care worth trying, quickest first."""
        if self.by_tree:
            return range(SINGLE, DOUBLE)
        first = INTEGERS if self._has_integers else SINGLE
        exact = self._compiled and self._join(first).points.exact
        return range(first, (first if exact else DIFFERENCES) + 1)

    def nearest(self, queries: Coordinates, width: int, labels: Skipped, care: int) -> Candidates:
        if self._takes_tree(width, care):
            return self._tree.nearest(queries.dense, width, labels)
        if self._keeps_lists(width) and care <= SINGLE:
            return self._join(care).nearest(queries, width, labels)
        single = care <= SINGLE and self.points.sparse is None
        if on_device(self.like):
            single = single and self._tiles_of(np.float32).is_accurate()
        else:
            single = single and self.power == 2
        tiles = self._tiles_of(np.float32 if single else np.float64)
        return tiles.nearest(queries, width, labels)

    def among_themselves(self, width: int, labels: Ints, care: int) -> Candidates:
        """With every point as a query, which lets each pair be visited once."""
        if self._takes_tree(width, care):
            return self._tree.among_themselves(width, labels)
        if self._keeps_lists(width) and care <= SINGLE:
            return self._join(care).among_themselves(width, labels)
        return self.nearest(self.points, width, (labels, labels), care)

    @cached_property
    def _tree(self) -> "Tree":
        from leaveout._engines.neighbors.compiled.tree import Tree

        return Tree(self.points.dense, self.power, self.threads)

    def _keeps_lists(self, width: int) -> bool:
        """The kernels insert into sorted lists, which for long ones costs more than selecting."""
        return self._compiled and 1.5 * width * (width - 100) < len(self.points) * self._per_pair

    def _takes_tree(self, width: int, care: int) -> bool:
        # Manhattan has no products to make float64 tiles quick.
        if (
            care > (DOUBLE if self.power == 2 or not self._compiled else SINGLE)
            and self.large
            and self.points.sparse is None
        ):
            return True
        return self.by_tree and (care > SINGLE or self._keeps_lists(width))

    @cached_property
    def _has_integers(self) -> bool:
        if not self._compiled or self.power == 1:
            return False
        from leaveout._engines.neighbors.compiled.rounding import MOST_INTEGER_COLUMNS

        return self.points.dense.shape[1] < MOST_INTEGER_COLUMNS

    def _join(self, care: int) -> "Join":
        from leaveout._engines.neighbors.compiled.join import Join

        if (integers := care <= INTEGERS and self._has_integers) not in self._joins:
            self._joins[integers] = Join(self._tiles_of(np.float32), integers)
        return self._joins[integers]

    def _tiles_of(self, dtype: type) -> Tiles:
        if dtype not in self._tiles:
            self._tiles[dtype] = Tiles(self.points, self.power, dtype, self.like, self.threads)
        return self._tiles[dtype]
