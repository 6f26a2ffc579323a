"""Chooses how candidates are searched for: by a tree, a self-join or plain tiles."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from leaveout._data.arrays import on_device
from leaveout._engines.neighbors.coordinates import Coordinates
from leaveout._engines.neighbors.tiles import Candidates, Skipped, Tiles
from leaveout._types import Array, Ints

if TYPE_CHECKING:
    from leaveout._engines.neighbors.compiled.tree import Tree

# Degrees of care: products of 16-bit integers, of float32 or of float64; float64 differences.
INTEGERS, SINGLE, DOUBLE, DIFFERENCES = range(4)
# Below this many nanoseconds for all pairs, NumPy does the work and numba is never imported.
_SMALL = 4e6
_SAMPLE_POINTS = 2048
_SAMPLE_FLOATS = 2**18
_FEW_COLUMNS = 32


class Search:
    """Searches among embedded `points`, on the device of the array `like`."""

    def __init__(self, points: Coordinates, power: int, like: Array, threads: int) -> None:
        self.points, self.power, self.like, self.threads = points, power, like, threads
        self._per_pair = 1 + points.dense.shape[1] * (1.0 if power == 1 else 0.02)
        self.large = len(points) ** 2 * self._per_pair > _SMALL
        self._compiled = self.large and points.sparse is None and not on_device(like)
        self._tiles: dict[tuple[type, float], Tiles] = {}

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
            size = np.clip(_SAMPLE_FLOATS // n_columns, _SAMPLE_POINTS // 4, _SAMPLE_POINTS)
            sample = self.points.dense[:: max(8, n_points // size)].copy()
            probe = Tree(sample, self.power, 1)
            if probe.leaves_visited() > 0.6 * probe.n_leaves:
                return False
        # Nanoseconds for each query.
        per_column = 0.04 if self.power == 1 else 0.016 if self._integer_rounding else 0.024
        join = n_points / 2 * (0.15 + n_columns * per_column)
        return self._tree.leaves_visited() * (10 + 3 * n_columns) < join + 500

    @property
    def cares(self) -> range:
        """The degrees of care worth trying, quickest first."""
        if self.by_tree:
            return range(SINGLE, DOUBLE)
        return range(SINGLE if self._integer_rounding is None else INTEGERS, DIFFERENCES + 1)

    def nearest(self, queries: Coordinates, width: int, labels: Skipped, care: int) -> Candidates:
        if self._takes_tree(width, care) or (self._keeps_lists(width) and self.power == 1):
            return self._tree.nearest(queries.dense, width, labels)
        single = care <= SINGLE and self.points.sparse is None
        if on_device(self.like):
            single = single and self._tiles_of(np.float32, care).is_accurate()
        else:
            single = single and self.power == 2
        tiles = self._tiles_of(np.float32 if single else np.float64, care)
        return tiles.nearest(queries, width, labels)

    def among_themselves(self, width: int, labels: Ints, care: int) -> Candidates:
        """With every point as a query, which lets each pair be visited once."""
        if self._takes_tree(width, care):
            return self._tree.among_themselves(width, labels)
        if self._keeps_lists(width) and care <= SINGLE:
            from leaveout._engines.neighbors.compiled.join import self_join

            return self_join(self._tiles_of(np.float32, care), width, labels)
        return self.nearest(self.points, width, (labels, labels), care)

    @cached_property
    def _tree(self) -> "Tree":
        from leaveout._engines.neighbors.compiled.tree import Tree

        return Tree(self.points.dense, self.power, self.threads)

    def _keeps_lists(self, width: int) -> bool:
        """The kernels insert into sorted lists, which for long ones costs more than selecting."""
        return self._compiled and 1.5 * width * (width - 100) < len(self.points) * self._per_pair

    def _takes_tree(self, width: int, care: int) -> bool:
        if care >= DIFFERENCES and self.large and self.points.sparse is None:
            return True
        return self.by_tree and (care > SINGLE or self._keeps_lists(width))

    @cached_property
    def _integer_rounding(self) -> float | None:
        if not self._compiled or self.power == 1:
            return None
        from leaveout._engines.neighbors.compiled.integers import typical_rounding

        return typical_rounding(self.points.dense.shape[1])

    def _tiles_of(self, dtype: type, care: int) -> Tiles:
        """Only the self-join has integers. Other searches at that care are as loose, to try it."""
        key = dtype, (self._integer_rounding or 0.0) if care == INTEGERS else 0.0
        if key not in self._tiles:
            self._tiles[key] = Tiles(self.points, self.power, *key, self.like, self.threads)
        return self._tiles[key]
