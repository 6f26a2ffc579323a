"""The nearest-neighbour engine: ranked neighbours, once for the largest k, and votes on them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from leaveout._data.arrays import beside, on_device
from leaveout._data.blocks import Block
from leaveout._data.hashing import Hashes, row_hashes
from leaveout._data.row_sets import RowSets
from leaveout._engines.base import Engine, HeldOut, Pass
from leaveout._engines.neighbors.geometry import RIGHT_ANGLE, Geometry
from leaveout._engines.neighbors.index import Index
from leaveout._engines.neighbors.models import Finder, GridModels, NeighborsModels
from leaveout._engines.neighbors.ranking import Members, Neighbours, Ranking
from leaveout._engines.neighbors.removal import Refits, Removal
from leaveout._engines.neighbors.scattered import Scattered
from leaveout._engines.neighbors.space import Metric, Space
from leaveout._engines.neighbors.tags import draw_tags
from leaveout._engines.neighbors.votes import Ballot
from leaveout._types import Array, Floats, Ints


@dataclass(frozen=True)
class NeighborsSpec:
    """`by_distance` weights each vote by the inverse of its distance."""

    metric: Metric = "euclidean"
    by_distance: bool = False


@dataclass(frozen=True, eq=False)
class _Rows:
    """What ranking and voting need of every row. `tags` draws them when first called."""

    hashes: Hashes
    y: Array
    weight: Floats | None
    seed: int

    @cached_property
    def _tags(self) -> Ints:
        return draw_tags(self.hashes, self.y, self.weight, self.seed)

    def tags(self) -> Ints:
        return self._tags


class NeighborsEngine(Engine):
    """k nearest neighbours; each candidate's value is its k. Row weights play no part in a fit."""

    spec: NeighborsSpec
    # Candidates that are asked for in turn without the same sets share their work.
    _latest: GridModels | None = None
    _latest_pass: tuple[RowSets | None, Neighbours] | None = None
    _all_kept: Neighbours | None = None

    def without(self, row_sets: RowSets, candidate: int) -> NeighborsModels:
        k, grid, design = self.values[candidate], self._latest, self.design
        if grid is None or not _same(grid.removal.sets, row_sets):
            removal, refits = self._removal(row_sets, k)
            ks = sorted({other for other in self.values if other + removal.most <= design.n_rows})
            parts = self._finder, self._space, self._ballot
            grid = self._latest = GridModels(*parts, ks, removal, refits, design.blocks.threads)
        self._check_rows_left(k, grid.removal.most)
        return NeighborsModels(grid, k)

    def passes(self, folds: RowSets | None, candidates: Sequence[int]) -> Iterator[Pass]:
        ks = [self.values[candidate] for candidate in candidates]
        nearest = self._held_out_neighbours(folds, max(ks))
        fitted = None
        # A worker cannot ask the full fit about its own block: that needs all the other blocks.
        if len(ks) == 1 and (folds is None or not self.design.blocks.resident):
            fitted = partial(_with_self, self._space, self._each_row, self._kept(ks[0]))
        # Ranking holds several arrays of that width at once.
        width = 4 * max(max(ks), len(ks) * self._ballot.n_outputs)
        yield Pass("exact", candidates, partial(_voted, self._ballot, ks, nearest, fitted), width)

    def neighbour_pairs(self, candidate: int) -> Callable[[Block], tuple[Ints, Floats]]:
        k = self.values[candidate]
        self._check_rows_left(k, 2)

        def pairs(block: Block) -> tuple[Ints, Floats]:
            nearest = self._kept(k + 1, block.positions)
            outputs = self._ballot.outputs_without_each(nearest.rows, nearest.distances)
            return nearest.rows[:, :k], outputs

        return pairs

    @property
    def pairs_are_exact(self) -> bool:
        return not self._steps_vary(2)

    def pass_cost(self, n_sets: int, size: int) -> float:
        search = 3e-11 * self.design.n_rows**2 * (self.design.n_columns + 16)
        return search + n_sets * self.set_cost(size)

    def set_cost(self, size: int) -> float:
        k, n_columns = max(self.values), self.design.n_columns
        if not self._steps_vary(size):
            return size * (1e-7 + 5e-9 * k)
        return 5e-8 * n_columns + size * (k + 8) * (3e-8 + 5e-10 * min(n_columns, 256))

    @cached_property
    def _space(self) -> Space:
        return Space.of(self.spec.metric, self.design.steps)

    @cached_property
    def _rows(self) -> _Rows:
        blocks = self.design.blocks
        if blocks.resident:
            parts = _describe(self.design.whole, blocks.threads)
        else:
            self.design.check_finite()
            parts = blocks.gather(_describe, self.design.n_columns)
        own = {name: np.array(part) for name, part in parts.items()}
        return _Rows(own["hashes"], own["y"], own.get("weight"), self.seed)

    @cached_property
    def _each_row(self) -> Members:
        return Members(self._rows.tags)

    @cached_property
    def _ballot(self) -> Ballot:
        power = 2 if self.spec.metric == "cosine" else 1
        return Ballot(self._rows.y, self.design.n_classes, -power * self.spec.by_distance)

    @cached_property
    def _finder(self) -> Finder:
        design = self.design
        if not design.blocks.resident:
            return Scattered(design, self._each_row, self._space)
        X = design.resident.X
        members = Members(self._rows.tags, self._rows.hashes)
        like = X if on_device(X) else None
        return Index(design.whole.X, members, self._space, like, design.blocks.threads)

    def _held_out_neighbours(self, folds: RowSets | None, k: int) -> Neighbours:
        """Kept, since the candidates of a grid are asked for again one by one."""
        if self._latest_pass is not None:
            same_folds, known = self._latest_pass
            if same_folds is folds and known.rows.shape[1] >= k:
                return known.first(k)
        rows = np.arange(self.design.n_rows)
        removal, _ = self._removal(RowSets.singles(rows) if folds is None else folds, k)
        if folds is None and removal.fits is None:
            return self._kept(k)
        owners = rows if folds is None else removal.set_of
        assert owners is not None
        self._latest_pass = folds, self._finder.of_rows(rows, owners, removal, k)
        return self._latest_pass[1]

    def _kept(self, k: int, rows: Ints | None = None) -> Neighbours:
        """Neighbours among the other rows, with the steps kept as fitted on all. None: of all."""
        n_rows, known = self.design.n_rows, self._all_kept
        if known is not None and known.rows.shape[1] >= k:
            return known.first(k) if rows is None else known.first(k)[rows]
        asked = np.arange(n_rows) if rows is None else rows
        queries = asked, np.arange(len(asked)), Removal(RowSets.singles(asked), n_rows)
        if rows is not None:
            return self._finder.of_rows(*queries, k)
        # Leave-two-out follows, and needs one more neighbour than the deepest pass.
        depth = k if self._latest_pass is None else max(k, self._latest_pass[1].rows.shape[1])
        known = self._all_kept = self._finder.of_rows(*queries, min(depth + 1, n_rows - 1))
        return known.first(k)

    def _removal(self, sets: RowSets, k: int) -> tuple[Removal, Refits | None]:
        design, most = self.design, int(sets.sizes.max(initial=0))
        self._check_rows_left(k, most)
        if not design.needs_survey:
            return Removal(sets, design.n_rows), None
        refits = Refits(design, sets)
        fits = partial(refits.of, self._space.base.filled) if self._steps_vary(most) else None
        return Removal(sets, design.n_rows, fits), refits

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


def _same(first: RowSets, second: RowSets) -> bool:
    return np.array_equal(first.bounds, second.bounds) and np.array_equal(first.rows, second.rows)


def _describe(block: Block, threads: int = 1) -> dict[str, Array]:
    parts = {"hashes": row_hashes(block.X, threads), "y": block.y}
    return parts if block.weight is None else parts | {"weight": block.weight}


def _voted(
    ballot: Ballot,
    ks: Sequence[int],
    nearest: Neighbours,
    with_self: Callable[[Block], Neighbours] | None,
    block: Block,
) -> HeldOut:
    some = nearest[block.rows]
    outputs = beside(ballot.outputs(some.rows, some.distances, ks), block.X)
    if with_self is None:
        return HeldOut(outputs)
    some = with_self(block)
    return HeldOut(
        outputs, fitted=beside(ballot.outputs(some.rows, some.distances, ks)[0], block.X)
    )


def _with_self(space: Space, members: Members, others: Neighbours, block: Block) -> Neighbours:
    """The neighbours of a block's rows in the full fit, from their neighbours among the others."""
    others = others[block.rows]
    own = Neighbours(block.positions[:, None], np.zeros((len(block), 1)))
    # A row with no direction is at a right angle to all, itself included.
    if space.metric == "cosine" and (others.distances[:, 0] > 1).any():
        geometry, rows = Geometry.of(space, block.to_host().X)
        own.distances[geometry.embed(rows).powers(2) == 0] = RIGHT_ANGLE
    nearest = Neighbours(
        np.hstack([own.rows, others.rows[:, :-1]]),
        np.hstack([own.distances, others.distances[:, :-1]]),
    )
    tied = np.flatnonzero((others.distances[:, 0] == 0) | (own.distances[:, 0] > 0))
    if len(tied):
        ranking = Ranking(members, others.rows.shape[1], space.floor)
        nearest[tied] = ranking.merge(own[tied], others[tied])
    return nearest
