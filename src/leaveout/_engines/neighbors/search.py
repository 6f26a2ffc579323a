"""Chooses how candidates are searched for: by a tree, a compiled join or plain tiles."""

import sys
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from leaveout._data.arrays import on_device
from leaveout._engines.neighbors.coordinates import Coordinates
from leaveout._engines.neighbors.tiles import Candidates, Skipped, Tiles
from leaveout._types import Array

if TYPE_CHECKING:
    from leaveout._engines.neighbors.compiled.join import Join
    from leaveout._engines.neighbors.compiled.tree import Tree

# Degrees of care: products of 16-bit integers, of float32 or of float64; float64 differences.
INTEGERS, SINGLE, DOUBLE, DIFFERENCES = range(4)
# In NumPy's nanoseconds for all pairs: a search that gains nothing from numba, and numba's loading.
_SMALL, _LOADING = 4e6, 3e8
_LEAST_SAMPLE = 512
_spent = 0.0


def _repays_loading(nanoseconds: float) -> bool:
    """NumPy serves until the searches of this process add up to the time that numba would take."""
    global _spent
    _spent += nanoseconds
    return _spent > _LOADING or "numba" in sys.modules


class Search:
    """Searches among embedded `points`, on the device of the array `like`."""

    def __init__(self, points: Coordinates, power: int, like: Array, threads: int) -> None:
        self.points, self.power, self.like, self.threads = points, power, like, threads
        self._per_pair = 1 + points.dense.shape[1] * (1.0 if power == 1 else 0.02)
        self.large = (nanoseconds := len(points) ** 2 * self._per_pair) > _SMALL
        self.worth_compiling = self.large and _repays_loading(nanoseconds)
        self._compiled = self.worth_compiling and points.sparse is None and not on_device(like)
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
            probe = Tree(self.points[::step], self.power, 1)
            if probe.leaves_visited() > 0.6 * probe.n_leaves:
                return False
        # Nanoseconds for each query.
        per_column = 0.04 if self.power == 1 else 0.008 if self._has_integers else 0.024
        join = n_points / 2 * (0.15 + n_columns * per_column)
        return self._tree.leaves_visited() * (10 + 3 * n_columns) < join + 500

    @property
    def cares(self) -> range:
        """The degrees of care worth trying, quickest first."""
        if self.by_tree:
            return range(SINGLE, DOUBLE)
        first = INTEGERS if self._has_integers else SINGLE
        exact = self._compiled and self._join(first).rounded.exact
        return range(first, (first if exact else DIFFERENCES) + 1)

    def nearest(self, queries: Coordinates, width: int, labels: Skipped, care: int) -> Candidates:
        """If the `queries` are the very `points`, a pair may be visited once for both."""
        return self._searcher(width, care).nearest(queries, width, labels)

    def _searcher(self, width: int, care: int) -> "Tree | Join | Tiles":
        # The kernels insert into sorted lists, which for long ones costs more than selecting.
        short = 1.5 * width * (width - 100) < len(self.points) * self._per_pair
        if care <= SINGLE and self._compiled and short:
            return self._tree if self.by_tree else self._join(care)
        if care > SINGLE and (self.by_tree or (self._compiled and self.power == 1)):
            return self._tree
        if care >= DIFFERENCES and self.large and self.points.sparse is None:
            return self._tree
        single = care <= SINGLE and self.points.sparse is None
        if on_device(self.like):
            single = single and self._tiles_of(np.float32).is_accurate()
        else:
            single = single and self.power == 2
        return self._tiles_of(np.float32 if single else np.float64)

    @cached_property
    def _tree(self) -> "Tree":
        from leaveout._engines.neighbors.compiled.tree import Tree

        return Tree(self.points, self.power, self.threads)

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
