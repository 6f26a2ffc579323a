"""The nearest-neighbour engine: ranked neighbours, once for the largest k, and votes on them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from leaveout._data.arrays import beside
from leaveout._data.blocks import Block
from leaveout._data.row_sets import RowSets
from leaveout._engines.base import Deferred, Engine, HeldOut, Pass
from leaveout._engines.neighbors.fits import refits
from leaveout._engines.neighbors.geometry import RIGHT_ANGLE, Geometry, Metric
from leaveout._engines.neighbors.models import GridModels, Voters
from leaveout._engines.neighbors.queries import Removal
from leaveout._engines.neighbors.ranking import Members, Neighbours, Ranking
from leaveout._engines.neighbors.votes import Ballot
from leaveout._types import Array, Floats, Ints


@dataclass(frozen=True)
class NeighborsSpec:
    """`by_distance` weights each vote by the inverse of its distance."""

    metric: Metric = "euclidean"
    by_distance: bool = False


class NeighborsEngine(Engine):
    """k nearest neighbours; each candidate's value is its k. Row weights play no part in a fit."""

    spec: NeighborsSpec
    # Candidates that are asked for in turn without the same sets share their work.
    _latest: GridModels | None = None

    def without(self, row_sets: RowSets, candidate: int) -> Deferred:
        grid, k = self._grid(row_sets, row_sets, candidate), self.values[candidate]
        return Deferred(partial(grid.held_out, k), partial(grid.predict, k=k))

    def outputs_at(self, row_sets: RowSets, scored: RowSets, candidate: int) -> Floats:
        return self._grid(row_sets, scored, candidate).held_out(self.values[candidate])

    def passes(self, folds: RowSets | None, candidates: Sequence[int]) -> Iterator[Pass]:
        ks, voters = [self.values[candidate] for candidate in candidates], self._voters
        self._check_rows_left(max(ks), 1 if folds is None else folds.sizes.max())
        nearest = self._held_out_neighbours(folds, max(ks))
        # A worker cannot ask the full fit about its own block: that needs all the other blocks.
        fits = len(ks) == 1 and (folds is None or not self.design.blocks.resident)
        others = voters.among_others(ks[0]) if fits else None
        votes = _Votes(voters.ballot, voters.geometry, voters.members, ks, nearest, others)
        # Ranking holds several arrays of that width at once.
        width = 4 * max(max(ks), len(ks) * voters.ballot.n_outputs)
        yield Pass("exact", candidates, votes, width)

    def neighbour_pairs(self, candidate: int) -> Callable[[Block], tuple[Ints, Floats]]:
        k = self.values[candidate]
        self._check_rows_left(k, 2)

        def pairs(block: Block) -> tuple[Ints, Floats]:
            nearest = self._voters.among_others(k + 1)[block.rows]
            return nearest.rows[:, :k], self._voters.ballot.outputs_without_each(nearest)

        return pairs

    def relabelled(self, targets: Array, candidate: int, classes_only: bool) -> Floats:
        """The neighbours stay, and with them the tags that broke their ties."""
        k, ballot = self.values[candidate], self._voters.ballot
        nearest = self._held_out_neighbours(None, k)
        return np.concatenate([replace(ballot, y=y).outputs(nearest, [k]) for y in targets])

    @property
    def pairs_are_exact(self) -> bool:
        return not self._steps_vary(2)

    def pass_cost(self, n_sets: int, size: int) -> float:
        n_rows = self.design.n_rows
        per_column = 3e-11 if self.spec.metric == "manhattan" else 8e-12
        per_pair = 5e-10 + per_column * self.design.n_columns
        search = n_rows * min(n_rows, n_sets * size) * per_pair
        return search + n_sets * self.set_cost(size)

    def set_cost(self, size: int) -> float:
        k, n_columns = max(self.values), self.design.n_columns
        if not self._steps_vary(size):
            return size * (1e-7 + 5e-9 * k)
        return 5e-8 * n_columns + size * (k + 8) * (3e-8 + 5e-10 * min(n_columns, 256))

    @cached_property
    def _voters(self) -> Voters:
        return Voters(self.design, self.spec.metric, self.spec.by_distance, self.seed)

    def _held_out_neighbours(self, folds: RowSets | None, k: int) -> Neighbours:
        if folds is None and not self._steps_vary(1):
            return self._voters.among_others(k)
        return self._voters.outside_fold(folds, k, self._removal)

    def _grid(self, sets: RowSets, scored: RowSets, candidate: int) -> GridModels:
        self._check_rows_left(self.values[candidate], sets.sizes.max(initial=0))
        grid = self._latest
        if grid is None or not (grid.removal.sets.equals(sets) and grid.scored.equals(scored)):
            grid = self._latest = GridModels(self._voters, self._removal(sets), scored, self.values)
        return grid

    def _removal(self, sets: RowSets) -> Removal:
        design, vary = self.design, self._steps_vary(sets.sizes.max(initial=0))
        fits = refits(design, sets, design.steps.gaps) if vary else None
        return Removal(sets, design.n_rows, fits)

    def _steps_vary(self, size: int) -> bool:
        """Whether leaving out `size` rows can change the steps in a way that the model feels."""
        steps = self.design.steps
        if not size or steps.moments is None:
            return False
        # A lost level adds the same to every distance, which plain votes on those do not notice.
        if steps.refitted or not (self.spec.by_distance or self.spec.metric == "cosine"):
            return steps.refitted
        counts = steps.moments.mean[steps.where(lambda column: column.level)] * self.design.n_rows
        return bool((counts < size + 0.5).any())

    def _check_rows_left(self, k: int, size: int) -> None:
        n_rows = self.design.n_rows
        if k > n_rows - size:
            raise ValueError(
                f"n_neighbors={k} is more than the {n_rows - size} rows left to fit on when {size} "
                f"of {n_rows} are left out. Choose a smaller n_neighbors."
            )


@dataclass(frozen=True, eq=False)
class _Votes:
    """The pass. Each row's neighbours among the `others`, if given, lead to the full fit's."""

    ballot: Ballot
    geometry: Geometry
    members: Members
    ks: Sequence[int]
    nearest: Neighbours
    others: Neighbours | None

    def __call__(self, block: Block) -> HeldOut:
        outputs = beside(self.ballot.outputs(self.nearest[block.rows], self.ks), block.X)
        if self.others is None:
            return HeldOut(outputs)
        others, k = self.others[block.rows], self.ks[0]
        own = Neighbours(block.positions[:, None], np.zeros((len(block), 1)))
        # A row with no direction is at a right angle to all, itself included.
        if self.geometry.metric == "cosine" and (others.distances[:, 0] > 1).any():
            geometry, rows = self.geometry.holding(block.to_host().X)
            own.distances[geometry.embed(rows).powers(2) == 0] = RIGHT_ANGLE
        nearest = own.joined(others.first(k - 1))
        if len(tied := np.flatnonzero((others.distances[:, 0] == 0) | (own.distances[:, 0] > 0))):
            ranking = Ranking(self.members, k, self.geometry.floor)
            nearest[tied] = ranking.merge(own[tied], others[tied])
        return HeldOut(outputs, fitted=beside(self.ballot.outputs(nearest, [k])[0], block.X))
