"""Chooses how candidates are searched for: by a tree, a self-join or plain tiles."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from leaveout._data.arrays import on_device
from leaveout._engines.neighbors.coordinates import Coordinates
from leaveout._engines.neighbors.tiles import Candidates, Labels, Tiles
from leaveout._types import Array, Ints

if TYPE_CHECKING:
    from leaveout._engines.neighbors.compiled.tree import Tree

# Care: float32 products, float64 products, or float64 differences, which nothing can fool.
MOST_CARE = 2
# Below this many nanoseconds for all pairs, NumPy does the work and numba is never imported.
_SMALL = 4e6
_SAMPLE_POINTS = 2048
_FEW_COLUMNS = 32


class Search:
    """Searches among embedded `points`, on the device of the array `like`."""

    def __init__(self, points: Coordinates, power: int, like: Array, threads: int) -> None:
        self.points, self.power, self.like, self.threads = points, power, like, threads
        self._per_pair = 1 + points.dense.shape[1] * (1.0 if power == 1 else 0.02)
        self.large = len(points) ** 2 * self._per_pair > _SMALL
        self._compiled = self.large and points.sparse is None and not on_device(like)
        self._tiles: dict[type, Tiles] = {}

    @cached_property
    def by_tree(self) -> bool:
        """Whether a tree is quicker than visiting every pair."""
        if not self._compiled:
            return False
        from leaveout._engines.neighbors.compiled.tree import Tree

        n_points, n_columns = self.points.dense.shape
        if n_columns > _FEW_COLUMNS:
            if n_points < _SAMPLE_POINTS:
                return False
            sample = self.points.dense[:: max(8, n_points // _SAMPLE_POINTS)].copy()
            probe = Tree(sample, self.power, 1)
            if probe.leaves_visited() > 0.6 * probe.n_leaves:
                return False
        # Nanoseconds for each query.
        join = n_points / 2 * (0.15 + n_columns * (0.04 if self.power == 1 else 0.024))
        return self._tree.leaves_visited() * (10 + 3 * n_columns) < join + 500

    def nearest(
        self, queries: Coordinates, width: int, labels: Labels | None, care: int
    ) -> Candidates:
        if self._takes_tree(width, care) or (self._keeps_lists(width) and self.power == 1):
            return self._tree.nearest(queries.dense, width, labels)
        return self._tiles_for(care).nearest(queries, width, labels)

    def among_themselves(self, width: int, labels: Ints, care: int) -> Candidates:
        """With every point as a query, which lets each pair be visited once."""
        if self._takes_tree(width, care):
            return self._tree.among_themselves(width, labels)
        if self._keeps_lists(width) and not care:
            from leaveout._engines.neighbors.compiled.join import self_join

            return self_join(self._tiles_of(np.float32), width, labels)
        return self.nearest(self.points, width, Labels(labels, labels), care)

    @cached_property
    def _tree(self) -> "Tree":
        from leaveout._engines.neighbors.compiled.tree import Tree

        return Tree(self.points.dense, self.power, self.threads)

    def _keeps_lists(self, width: int) -> bool:
        """The kernels insert into sorted lists, which for long ones costs more than selecting."""
        return self._compiled and 1.5 * width * (width - 100) < len(self.points) * self._per_pair

    def _takes_tree(self, width: int, care: int) -> bool:
        if care >= MOST_CARE and self.large and self.points.sparse is None:
            return True
        return self.by_tree and (care > 0 or self._keeps_lists(width))

    def _tiles_for(self, care: int) -> Tiles:
        if on_device(self.like):
            coarse = not care and self._tiles_of(np.float32).is_accurate()
        else:
            coarse = not care and self.power == 2 and self.points.sparse is None
        return self._tiles_of(np.float32 if coarse else np.float64)

    def _tiles_of(self, dtype: type) -> Tiles:
        if dtype not in self._tiles:
            self._tiles[dtype] = Tiles(self.points, self.power, dtype, self.like, self.threads)
        return self._tiles[dtype]
